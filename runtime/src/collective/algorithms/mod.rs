//! The algorithms, one a file, and for each collective the ones that can run it.
//!
//! In the costs, `p` is the number of ranks and `n` the length of the message, or of one block.
//! Whether a rank works in place never changes what it sends, and an input is never written unless
//! it is also the output.

mod bruck;
mod cells;
mod chain;
mod cost;
mod direct;
mod dissemination;
mod doubling;
mod groups;
mod halving;
mod hosts;
mod pairwise;
mod ring;
mod tree;
mod widening;

use super::{Builder, Place};
use crate::base::Rank;
use crate::wire::Algorithm::*;
use crate::wire::{Algorithm, Kind};
pub(super) use cost::{available, suited_to};
pub(super) use groups::Groups;
pub(super) use pairwise::exchange;
use tree::Tree;

type Forced = Option<Algorithm>;

fn choose(builder: &Builder, forced: Forced, kind: Kind, len: usize) -> Algorithm {
    forced.unwrap_or_else(|| cost::cheapest(&builder.team, kind, builder.commutes(), len))
}

fn mean_len(blocks: &[Place]) -> usize {
    blocks.iter().map(|block| block.len).sum::<usize>().div_ceil(blocks.len())
}

/// Runs an algorithm with the ranks, and their blocks, ordered host by host.
fn by_host(builder: &mut Builder, blocks: &[Place], run: impl FnOnce(&mut Builder, &[Place])) {
    let ranks = builder.team.by_host();
    let blocks: Vec<_> = ranks.iter().map(|&rank| blocks[rank]).collect();
    builder.within(&ranks, |builder| run(builder, &blocks));
}

pub(super) fn barrier(builder: &mut Builder, forced: Forced) {
    match choose(builder, forced, Kind::Barrier, 0) {
        Dissemination => dissemination::barrier(builder),
        Hosts => hosts::barrier(builder),
        shape => Tree::new(builder, shape, 0).barrier(builder, |_| ()),
    }
}

pub(super) fn broadcast(builder: &mut Builder, forced: Forced, root: Rank, data: Place) {
    match choose(builder, forced, Kind::Broadcast, data.len) {
        Cells => cells::broadcast(builder, root, data),
        Chain => chain::broadcast(builder, root, data),
        Hosts => hosts::broadcast(builder, root, data),
        shape => Tree::new(builder, shape, root).broadcast(builder, data),
    }
}

/// Broadcasts a message whose length only the root knows.
pub(super) fn broadcast_finding(builder: &mut Builder, root: Rank, input: Place) {
    let found = builder.found();
    if builder.rank() == root {
        exchange(builder, &[(root, input)], &[(root, found)]);
    }
    let data = if builder.rank() == root { input } else { found };
    let ranks = builder.team.by_host_from(root);
    builder.within(&ranks, |builder| Tree::new(builder, Binomial, 0).broadcast(builder, data));
}

/// Only the root's `output` is used.
pub(super) fn reduce(
    builder: &mut Builder,
    forced: Forced,
    root: Rank,
    input: Place,
    output: Place,
) {
    let terms = (builder.rank() == root).then_some(builder.size());
    widening::around(builder, (&[input], output), terms, |builder, inputs, output| {
        let (input, output) = (inputs[0], terms.map(|_| output));
        match choose(builder, forced, Kind::Reduce, input.len) {
            Cells => cells::reduce(builder, Some(root), input, output),
            Chain => chain::reduce(builder, root, input, output),
            Hosts => hosts::reduce(builder, root, input, output),
            shape => Tree::new(builder, shape, root).reduce(builder, input, output),
        }
    });
}

pub(super) fn allreduce(builder: &mut Builder, forced: Forced, input: Place, output: Place) {
    if forced.is_none() && widening::suits_direct(builder, input.len) {
        let [inputs, outputs] = [input, output].map(|all| all.shares(builder.size(), builder.unit));
        let own = outputs[builder.rank()];
        widening::direct_reduce_scatter(builder, &inputs, own);
        return allgather(builder, None, own, &outputs);
    }
    let terms = Some(builder.size());
    widening::around(builder, (&[input], output), terms, |builder, inputs, output| {
        let input = inputs[0];
        match choose(builder, forced, Kind::Allreduce, input.len) {
            Cells => cells::reduce(builder, None, input, Some(output)),
            Doubling => doubling::allreduce(builder, input, output),
            Halving => halving::allreduce(builder, input, output),
            Hosts => hosts::allreduce(builder, input, output),
            Ring => {
                let ranks = builder.team.by_host();
                builder.within(&ranks, |builder| ring::allreduce(builder, input, output));
            }
            shape => {
                let tree = Tree::new(builder, shape, 0);
                tree.reduce(builder, input, Some(output));
                tree.broadcast(builder, output);
            }
        }
    });
}

pub(super) fn scan(
    builder: &mut Builder,
    forced: Forced,
    input: Place,
    output: Place,
    inclusive: bool,
) {
    let terms = builder.rank() + usize::from(inclusive);
    widening::around(builder, (&[input], output), Some(terms), |builder, inputs, output| {
        match choose(builder, forced, Kind::Scan, inputs[0].len) {
            Chain => chain::scan(builder, inputs[0], output, inclusive),
            _ => doubling::scan(builder, inputs[0], output, inclusive),
        }
        if terms == 0 {
            builder.identity(output);
        }
    });
}

pub(super) fn reduce_scatter(builder: &mut Builder, forced: Forced, blocks: &[Place], own: Place) {
    let terms = Some(builder.size());
    widening::around(builder, (blocks, own), terms, |builder, blocks, own| {
        match choose(builder, forced, Kind::ReduceScatter, mean_len(blocks)) {
            Direct => direct::reduce_scatter(builder, blocks, own),
            Ring => {
                by_host(builder, blocks, |builder, all| ring::reduce_scatter(builder, all, own))
            }
            shape => Tree::new(builder, shape, 0).reduce_scatter(builder, blocks, own),
        }
    });
}

/// Only the root has `blocks`. Unless all are `equal`, no other rank knows their lengths.
pub(super) fn gather(
    builder: &mut Builder,
    forced: Forced,
    root: Rank,
    own: Place,
    blocks: &[Place],
    equal: bool,
) {
    let shape = if equal { choose(builder, forced, Kind::Gather, own.len) } else { Flat };
    let tree = Tree::new(builder, shape, root);
    let blocks = tree.room(builder, own, blocks);
    tree.gather(builder, own, &blocks);
}

/// The mirror of [`gather`].
pub(super) fn scatter(
    builder: &mut Builder,
    forced: Forced,
    root: Rank,
    blocks: &[Place],
    own: Place,
    equal: bool,
) {
    let shape = if equal { choose(builder, forced, Kind::Scatter, own.len) } else { Flat };
    let tree = Tree::new(builder, shape, root);
    let blocks = tree.room(builder, own, blocks);
    tree.scatter(builder, &blocks, own);
}

pub(super) fn allgather(builder: &mut Builder, forced: Forced, own: Place, blocks: &[Place]) {
    match choose(builder, forced, Kind::Allgather, mean_len(blocks)) {
        Direct => direct::alltoall(builder, &vec![own; blocks.len()], blocks),
        Cells => cells::allgather(builder, own, blocks),
        Bruck => bruck::allgather(builder, own, blocks),
        Ring => by_host(builder, blocks, |builder, all| ring::allgather(builder, own, all)),
        Hosts => by_host(builder, blocks, |builder, all| hosts::allgather(builder, own, all)),
        shape => Tree::new(builder, shape, 0).allgather(builder, own, blocks),
    }
}

/// No block that is sent overlaps one that is received.
pub(super) fn alltoall(
    builder: &mut Builder,
    forced: Forced,
    sent: &[Place],
    received: &[Place],
    equal: bool,
) {
    let (kind, len) = if equal { (Kind::Alltoall, sent[0].len) } else { (Kind::Alltoallv, 0) };
    match choose(builder, forced, kind, len) {
        Direct => direct::alltoall(builder, sent, received),
        Bruck => bruck::alltoall(builder, sent, received),
        _ => pairwise::alltoall(builder, sent, received),
    }
}
