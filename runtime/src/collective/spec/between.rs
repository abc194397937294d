//! Collectives between the two groups of a team, as MPI's intercommunicators have them.

use super::{Spec, refuse};
use crate::base::{Fault, Rank};
use crate::collective::algorithms::{self, Groups};
use crate::collective::{Builder, Place};
use crate::wire::Kind::*;

impl Spec {
    /// Each group's outputs come from the other's inputs, with one block for each rank there.
    pub(super) fn build_between(
        &self,
        builder: &mut Builder,
        boundary: Rank,
        input: Place,
        output: Place,
    ) -> Result<(), Fault> {
        let Some(groups) = Groups::new(builder, boundary) else {
            return refuse(format_args!("a boundary at rank {boundary} leaves a group empty"));
        };
        let (rank, others) = (builder.rank(), groups.remote.len());
        let each = |blocks: Vec<Place>| Vec::from_iter(groups.remote.iter().copied().zip(blocks));
        let inputs = || self.inputs(input, others).map(each);
        let outputs = || self.outputs(output, others).map(each);
        match (self.kind, self.root) {
            (_, Some(root)) if root != rank && groups.local.contains(&root) => {}
            (Barrier, _) => algorithms::barrier(builder, None),
            (Broadcast, Some(root)) => groups.broadcast(builder, root, output),
            _ if input == output => {
                return refuse(format_args!("two groups can't exchange data in place"));
            }
            (Gather | Gatherv, Some(root)) if root == rank => {
                algorithms::exchange(builder, &[], &outputs()?)
            }
            (Gather | Gatherv, Some(root)) => algorithms::exchange(builder, &[(root, input)], &[]),
            (Scatter | Scatterv, Some(root)) if root == rank => {
                algorithms::exchange(builder, &inputs()?, &[])
            }
            (Scatter | Scatterv, Some(root)) => {
                algorithms::exchange(builder, &[], &[(root, output)])
            }
            (Allgather | Allgatherv, _) => {
                algorithms::exchange(builder, &each(vec![input; others]), &outputs()?)
            }
            (Alltoall | Alltoallv, _) => algorithms::exchange(builder, &inputs()?, &outputs()?),
            (Reduce, Some(root)) => groups.reduce(builder, root, input, output),
            (Allreduce, _) => {
                self.as_long(input, output)?;
                groups.allreduce(builder, input, output);
            }
            (ReduceScatter | ReduceScatterv, _) => {
                let result = builder.scratch(input.len);
                let blocks = self.inputs(result, groups.local.len())?;
                self.fills_block(output, blocks[rank - groups.local[0]], blocks.len())?;
                groups.reduce_scatter(builder, input, (result, &blocks), output);
            }
            _ => return refuse(format_args!("it is not defined between two groups")),
        }
        Ok(())
    }
}
