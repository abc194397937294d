//! Collectives along a tree. A flat one costs one hop, and `p - 1` messages at the root. A binomial
//! one costs `ceil(log2 p)` hops of one message each.
//!
//! Every subtree is a range of ranks, whichever rank is the root. So operands stay in rank order,
//! and a subtree's blocks lie side by side.

use std::ops::Range;

use crate::base::Rank;
use crate::collective::{Builder, Place};
use crate::wire::Algorithm;

/// This rank's view of a tree.
pub(super) struct Tree {
    parent: Option<Rank>,
    span: Range<Rank>,
    /// With their spans. Each lies beside all that follow it and this rank.
    children: Vec<(Rank, Range<Rank>)>,
}

impl Tree {
    pub fn new(builder: &Builder, shape: Algorithm, root: Rank) -> Self {
        let (rank, size) = (builder.rank(), builder.size());
        let mut tree = Self { parent: None, span: 0..size, children: Vec::new() };
        let (mut holder, mut span) = (root, 0..size);
        while span.len() > 1 {
            let cut = match shape {
                Algorithm::Flat if holder > span.start => span.start + 1,
                Algorithm::Flat => span.end - 1,
                _ => span.start + span.len().div_ceil(2),
            };
            let (low, high) = (span.start..cut, cut..span.end);
            let (kept, given) = if holder < cut { (low, high) } else { (high, low) };
            span = kept;
            if rank == holder {
                tree.children.push((given.start, given));
            } else if given.contains(&rank) {
                (tree.parent, tree.span) = (Some(holder), given.clone());
                (holder, span) = (given.start, given);
            }
        }
        tree
    }

    /// The root runs `at_root` between hearing from all ranks and releasing them.
    pub fn barrier(&self, builder: &mut Builder, at_root: impl FnOnce(&mut Builder)) {
        self.children.iter().for_each(|&(child, _)| builder.expect_signal(child));
        match self.parent {
            Some(parent) => {
                builder.signal(parent);
                builder.expect_signal(parent);
            }
            None => at_root(builder),
        }
        self.children.iter().for_each(|&(child, _)| builder.signal(child));
    }

    pub fn broadcast(&self, builder: &mut Builder, data: Place) {
        if let Some(parent) = self.parent {
            builder.receive(parent, data);
        }
        for &(child, _) in &self.children {
            builder.send(child, data);
        }
    }

    /// The root needs an `output`. Other ranks work in theirs, if they have one.
    pub fn reduce(&self, builder: &mut Builder, input: Place, output: Option<Place>) {
        let (mut ours, mut sum) = (input, output);
        for &(child, _) in self.children.iter().rev() {
            let sum = *sum.get_or_insert_with(|| builder.scratch(input.len));
            builder.receive_reduced(child, ours, sum, child < builder.rank());
            ours = sum;
        }
        match self.parent {
            Some(parent) => _ = builder.send(parent, ours),
            None => builder.copy(ours, output.expect("the root has an output")),
        }
    }

    /// Places for this subtree's blocks, if all are as long as `own` and only the root has any.
    pub fn room(&self, builder: &mut Builder, own: Place, at_root: &[Place]) -> Vec<Place> {
        match self.parent {
            None => at_root.to_vec(),
            Some(_) if self.children.is_empty() => vec![own],
            Some(_) => builder.scratch_like(&vec![own; self.span.len()]),
        }
    }

    /// `blocks` are this subtree's, and those of each child lie side by side.
    pub fn gather(&self, builder: &mut Builder, own: Place, blocks: &[Place]) {
        for (child, span) in self.children.iter().rev() {
            builder.receive(*child, self.spanning(blocks, span));
        }
        builder.copy(own, blocks[builder.rank() - self.span.start]);
        if let Some(parent) = self.parent {
            builder.send(parent, self.spanning(blocks, &self.span));
        }
    }

    /// The mirror of [`Self::gather`].
    pub fn scatter(&self, builder: &mut Builder, blocks: &[Place], own: Place) {
        if let Some(parent) = self.parent {
            builder.receive(parent, self.spanning(blocks, &self.span));
        }
        for (child, span) in &self.children {
            builder.send(*child, self.spanning(blocks, span));
        }
        builder.copy(blocks[builder.rank() - self.span.start], own);
    }

    pub fn allgather(&self, builder: &mut Builder, own: Place, blocks: &[Place]) {
        side_by_side(builder, blocks, |builder, blocks, all| {
            self.gather(builder, own, &blocks[self.span.clone()]);
            self.broadcast(builder, all);
        });
    }

    pub fn reduce_scatter(&self, builder: &mut Builder, blocks: &[Place], own: Place) {
        let sums = builder.scratch_like(blocks);
        builder.copy_blocks(blocks, &sums);
        let all = Place::spanning(&sums).expect("scratch is contiguous");
        self.reduce(builder, all, Some(all));
        self.scatter(builder, &sums[self.span.clone()], own);
    }

    fn spanning(&self, blocks: &[Place], span: &Range<Rank>) -> Place {
        let blocks = &blocks[span.start - self.span.start..][..span.len()];
        Place::spanning(blocks).expect("a subtree's blocks lie side by side")
    }
}

/// Has `fill` fill blocks that lie side by side: these, or else scratch that is then copied out.
pub(super) fn side_by_side(
    builder: &mut Builder,
    blocks: &[Place],
    fill: impl FnOnce(&mut Builder, &[Place], Place),
) {
    if let Some(all) = Place::spanning(blocks) {
        return fill(builder, blocks, all);
    }
    let packed = builder.scratch_like(blocks);
    fill(builder, &packed, Place::spanning(&packed).expect("scratch is contiguous"));
    builder.copy_blocks(&packed, blocks);
}
