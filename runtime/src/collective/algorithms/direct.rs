//! Every message posted at once: one hop, and `p - 1` messages each way, paced by the receivers'
//! grants.

use crate::collective::{Builder, Place};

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
