//! Bruck's algorithms: `ceil(log2 p)` exchanges for any `p`. An allgather moves `(p - 1) n` in all,
//! and an alltoall about `p n / 2` in each.

use super::doubling::distances;
use crate::collective::{Builder, Place};

fn starting_with(blocks: &[Place], first: usize) -> Vec<Place> {
    [&blocks[first..], &blocks[..first]].concat()
}

fn spanning(scratch: &[Place]) -> Place {
    Place::spanning(scratch).expect("scratch is contiguous")
}

pub(super) fn allgather(builder: &mut Builder, own: Place, blocks: &[Place]) {
    let (size, blocks) = (builder.size(), starting_with(blocks, builder.rank()));
    let known = builder.scratch_like(&blocks);
    builder.copy(own, known[0]);
    for distance in distances(size) {
        let (from, to) = builder.ahead_and_behind(distance);
        let count = distance.min(size - distance);
        builder.send(to, spanning(&known[..count]));
        builder.receive(from, spanning(&known[distance..][..count]));
    }
    builder.copy_blocks(&known, &blocks);
}

/// The block at index `i` has `i` ranks to travel, and makes one hop for each bit of `i`.
pub(super) fn alltoall(builder: &mut Builder, sent: &[Place], received: &[Place]) {
    let (rank, size) = (builder.rank(), builder.size());
    let held = builder.scratch_like(sent);
    let (leaving, arriving) =
        (builder.scratch_like(&sent[..size / 2]), builder.scratch_like(&sent[..size / 2]));
    builder.copy_blocks(&starting_with(sent, rank), &held);
    for distance in distances(size) {
        let (to, from) = builder.ahead_and_behind(distance);
        let moving: Vec<_> = (0..size).filter(|i| i & distance != 0).map(|i| held[i]).collect();
        builder.copy_blocks(&moving, &leaving);
        builder.send(to, spanning(&leaving[..moving.len()]));
        builder.receive(from, spanning(&arriving[..moving.len()]));
        builder.copy_blocks(&arriving, &moving);
    }
    for (distance, &block) in held.iter().enumerate() {
        builder.copy(block, received[builder.ahead_and_behind(distance).1]);
    }
}
