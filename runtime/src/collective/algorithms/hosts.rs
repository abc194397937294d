//! Two levels: a step within each host, and the collective among one leader from each. Only the
//! leaders use the network, so it costs what it would with one rank a host, plus the local steps.
//!
//! Operands stay in rank order only if each host's ranks are consecutive.

use super::tree::{Tree, side_by_side};
use super::{Builder, Place};
use crate::base::Rank;
use crate::wire::Algorithm;

struct Levels {
    locals: Vec<Rank>,
    /// This host's leader, among the locals.
    leader: Rank,
    leaders: Vec<Rank>,
    /// The root, among the leaders.
    root: Rank,
}

impl Levels {
    fn new(builder: &Builder, root: Rank) -> Self {
        let (locals, leaders) = (builder.team.locals(), builder.team.leaders(root));
        let leader = locals.iter().position(|&rank| rank == root).unwrap_or(0);
        Self { locals, leader, leaders, root: builder.team.host(root) as Rank }
    }

    /// Reduces within the host. Returns where the leader then has the host's operand.
    fn reduce_locally(&self, builder: &mut Builder, input: Place, output: Option<Place>) -> Place {
        let sum = match self.locals[self.leader] == builder.rank() && self.locals.len() > 1 {
            true => output.unwrap_or_else(|| builder.scratch(input.len)),
            false => input,
        };
        builder
            .within(&self.locals, |builder| super::reduce(builder, None, self.leader, input, sum));
        sum
    }

    fn broadcast_locally(&self, builder: &mut Builder, data: Place) {
        builder.within(&self.locals, |builder| super::broadcast(builder, None, self.leader, data));
    }
}

pub(super) fn barrier(builder: &mut Builder) {
    let (Levels { locals, leaders, .. }, all) = (Levels::new(builder, 0), builder.team.clone());
    builder.within(&locals, |builder| {
        Tree::new(builder, Algorithm::Binomial, 0).barrier(builder, |builder| {
            let host = std::mem::replace(&mut builder.team, all);
            builder.within(&leaders, |builder| super::barrier(builder, None));
            builder.team = host;
        });
    });
}

pub(super) fn broadcast(builder: &mut Builder, root: Rank, data: Place) {
    let levels = Levels::new(builder, root);
    builder.within(&levels.leaders, |builder| super::broadcast(builder, None, levels.root, data));
    levels.broadcast_locally(builder, data);
}

pub(super) fn reduce(builder: &mut Builder, root: Rank, input: Place, output: Option<Place>) {
    let levels = Levels::new(builder, root);
    let sum = levels.reduce_locally(builder, input, output);
    let output = output.unwrap_or(Place::NOWHERE);
    builder
        .within(&levels.leaders, |builder| super::reduce(builder, None, levels.root, sum, output));
}

pub(super) fn allreduce(builder: &mut Builder, input: Place, output: Place) {
    let levels = Levels::new(builder, 0);
    let sum = levels.reduce_locally(builder, input, Some(output));
    builder.within(&levels.leaders, |builder| super::allreduce(builder, None, sum, output));
    levels.broadcast_locally(builder, output);
}

/// The team is ordered host by host.
pub(super) fn allgather(builder: &mut Builder, own: Place, blocks: &[Place]) {
    let levels = Levels::new(builder, 0);
    side_by_side(builder, blocks, |builder, blocks, all| {
        let local_blocks = &blocks[levels.locals[0]..][..levels.locals.len()];
        builder.within(&levels.locals, |builder| {
            super::gather(builder, None, 0, own, local_blocks, false);
        });
        let ends = levels.leaders[1..].iter().copied().chain([blocks.len()]);
        let hosts: Vec<_> = (levels.leaders.iter().zip(ends))
            .map(|(&start, end)| Place::spanning(&blocks[start..end]).expect("side by side"))
            .collect();
        builder.within(&levels.leaders, |builder| {
            super::allgather(builder, None, hosts[builder.rank()], &hosts);
        });
        levels.broadcast_locally(builder, all);
    });
}
