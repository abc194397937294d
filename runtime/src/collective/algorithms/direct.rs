//! Every message posted at once: one hop, and `p - 1` messages each way, paced by the receivers'
//! grants.

use crate::Rank;
use crate::collective::place::Area;
use crate::collective::{Builder, Place};

/// Sends and receives the listed blocks. Those that this rank sends itself fit their places.
pub(in crate::collective) fn exchange(
    builder: &mut Builder,
    sent: &[(Rank, Place)],
    received: &[(Rank, Place)],
) {
    let (rank, size) = (builder.rank(), builder.size());
    let mut own = sent.iter().filter(|&&(to, _)| to == rank);
    for &(from, into) in received {
        match (from == rank).then(|| own.next()).flatten() {
            Some(&(_, block)) if !matches!(into.area, Area::Found(_)) => builder.copy(block, into),
            looped => {
                looped.map(|&(_, block)| builder.send(rank, block));
                builder.receive(from, into);
            }
        }
    }
    // Each rank starts with another, so that they don't all send to the same one.
    let mut rest: Vec<_> = sent.iter().filter(|&&(to, _)| to != rank).chain(own).collect();
    rest.sort_by_key(|&&(to, _)| (to + size - rank) % size);
    for &(to, block) in rest {
        builder.send(to, block);
    }
}

pub(super) fn alltoall(builder: &mut Builder, sent: &[Place], received: &[Place]) {
    for distance in 1..builder.size() {
        let (to, from) = builder.ahead_and_behind(distance);
        builder.receive(from, received[from]);
        builder.send(to, sent[to]);
    }
    builder.copy(sent[builder.rank()], received[builder.rank()]);
}

/// Operands stay in rank order.
pub(super) fn reduce_scatter(builder: &mut Builder, blocks: &[Place], own: Place) {
    let (rank, size) = (builder.rank(), builder.size());
    for distance in 1..size {
        let (to, _) = builder.ahead_and_behind(distance);
        builder.send(to, blocks[to]);
    }
    let mut ours = blocks[rank];
    for source in (0..rank).rev().chain(rank + 1..size) {
        builder.receive_reduced(source, ours, own, source < rank);
        ours = own;
    }
    builder.copy(ours, own);
}
