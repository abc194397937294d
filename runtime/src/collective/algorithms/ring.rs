//! A pipelined ring: `p - 1` hops of one block, so every link carries the least that it can. An
//! allreduce goes round twice with blocks of `n / p`.
//!
//! Each block is reduced on one rank and handed out from there, so all get the same bits. Operands
//! don't stay in rank order.

use crate::collective::{Builder, Place};

/// Large, since each segment costs an announcement and so a wake-up.
const SEGMENT: usize = 512 << 10;
const MAX_SEGMENTS: usize = 16;
/// From this length a block is cut at least in two, so that one half travels while the other is
/// reduced and announced.
const HALVED_FROM: usize = 128 << 10;

fn longest(blocks: &[Place]) -> usize {
    blocks.iter().map(|block| block.len).max().unwrap_or(0)
}

fn segments(blocks: &[Place]) -> usize {
    let len = longest(blocks);
    (len / SEGMENT).clamp(1 + usize::from(len >= HALVED_FROM), MAX_SEGMENTS)
}

pub(super) fn allreduce(builder: &mut Builder, input: Place, output: Place) {
    let (size, unit) = (builder.size(), builder.unit);
    let sums = output.shares(size, unit);
    let own = sums[builder.rank()];
    reduce_scatter(builder, &input.shares(size, unit), own);
    allgather(builder, own, &sums);
}

pub(super) fn reduce_scatter(builder: &mut Builder, blocks: &[Place], own: Place) {
    let (size, unit, count) = (builder.size(), builder.unit, segments(blocks));
    let (next, previous) = builder.ahead_and_behind(1);
    let stride = (longest(blocks) / unit).div_ceil(count) * unit;
    // One partial sum leaves while the next arrives.
    let spares: Vec<_> = (2..size.min(4)).map(|_| builder.scratch(stride * count)).collect();
    let mut leaving = blocks[previous].shares(count, unit);
    for hops in 2..=size {
        let ours = blocks[builder.ahead_and_behind(hops).1].shares(count, unit);
        for (segment, ours) in ours.into_iter().enumerate() {
            let sum = match hops == size {
                true => own.share(segment, count, unit),
                false => spares[hops % 2].part(segment * stride, ours.len),
            };
            builder.send(next, std::mem::replace(&mut leaving[segment], sum));
            builder.receive_reduced(previous, ours, sum, true);
        }
    }
    if size == 1 {
        builder.copy(blocks[0], own);
    }
}

pub(super) fn allgather(builder: &mut Builder, own: Place, blocks: &[Place]) {
    let (unit, count) = (builder.unit, segments(blocks));
    let (next, previous) = builder.ahead_and_behind(1);
    let mut leaving = own;
    for hops in 1..builder.size() {
        let arriving = blocks[builder.ahead_and_behind(hops).1];
        for segment in 0..count {
            builder.send(next, leaving.share(segment, count, unit));
            builder.receive(previous, arriving.share(segment, count, unit));
        }
        leaving = arriving;
    }
    builder.copy(own, blocks[builder.rank()]);
}
