//! The blocking collectives, on borrowed slices.

use super::launch::Task;
use crate::api::Communicator;
use crate::base::{Element, Rank, Result};
use crate::collective::{Layout, Neighbours, Spec};
use crate::op::Reduce;
use crate::wire::Kind;

/// # Blocking collectives
///
/// These match the non-blocking forms on other ranks.
impl Communicator {
    /// Combines one value from each rank, or one array, where it lies on the stack. Blocks.
    pub fn allreduce_scalar<T: Element>(&self, mut value: T, op: impl Reduce<T>) -> Result<T> {
        let task = Task::reducing(Spec::of::<T>(Kind::Allreduce), op.reduction());
        self.run(&task, None, std::slice::from_mut(&mut value)).map(|()| value)
    }

    /// The blocking form of [`broadcast`](Self::broadcast).
    pub fn broadcast_slice<T: Element>(&self, root: Rank, data: &mut [T]) -> Result<()> {
        self.run(&Task::new(Spec::of::<T>(Kind::Broadcast).root(root)), None, data)
    }

    /// The blocking form of [`reduce`](Self::reduce), from one slice into another.
    pub fn reduce_slice<T: Element>(
        &self,
        root: Rank,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task = Task::reducing(Spec::of::<T>(Kind::Reduce).root(root), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`allreduce`](Self::allreduce), from one slice into another.
    pub fn allreduce_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task = Task::reducing(Spec::of::<T>(Kind::Allreduce), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`scan`](Self::scan), from one slice into another.
    pub fn scan_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task = Task::reducing(Spec::of::<T>(Kind::Scan), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`exclusive_scan`](Self::exclusive_scan), from one slice into another.
    pub fn exclusive_scan_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task = Task::reducing(Spec::of::<T>(Kind::ExclusiveScan), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`reduce_scatter`](Self::reduce_scatter).
    pub fn reduce_scatter_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task = Task::reducing(Spec::of::<T>(Kind::ReduceScatter), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`reduce_scatterv`](Self::reduce_scatterv).
    pub fn reduce_scatterv_slice<T: Element>(
        &self,
        input: &[T],
        layout: &Layout,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        let task =
            Task::reducing(Spec::of::<T>(Kind::ReduceScatterv).input(layout), op.reduction());
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`gather`](Self::gather).
    pub fn gather_slice<T: Element>(
        &self,
        root: Rank,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Gather).root(root));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`gatherv`](Self::gatherv).
    pub fn gatherv_slice<T: Element>(
        &self,
        root: Rank,
        input: &[T],
        output: &mut [T],
        layout: &Layout,
    ) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Gatherv).root(root).output(layout));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`scatter`](Self::scatter).
    pub fn scatter_slice<T: Element>(
        &self,
        root: Rank,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Scatter).root(root));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`scatterv`](Self::scatterv).
    pub fn scatterv_slice<T: Element>(
        &self,
        root: Rank,
        input: &[T],
        layout: &Layout,
        output: &mut [T],
    ) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Scatterv).root(root).input(layout));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`allgather`](Self::allgather).
    pub fn allgather_slice<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Allgather));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`allgatherv`](Self::allgatherv).
    pub fn allgatherv_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        layout: &Layout,
    ) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Allgatherv).output(layout));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`alltoall`](Self::alltoall).
    pub fn alltoall_slice<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let task = Task::new(Spec::of::<T>(Kind::Alltoall));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`alltoallv`](Self::alltoallv).
    pub fn alltoallv_slice<T: Element>(
        &self,
        input: &[T],
        input_layout: &Layout,
        output: &mut [T],
        output_layout: &Layout,
    ) -> Result<()> {
        let task =
            Task::new(Spec::of::<T>(Kind::Alltoallv).input(input_layout).output(output_layout));
        self.run(&task, Some(input), output)
    }

    /// The blocking form of [`exchange`](Self::exchange).
    pub fn exchange_slice<T: Element>(
        &self,
        neighbours: &Neighbours,
        input: &[T],
        input_layout: &Layout,
        output: &mut [T],
        output_layout: &Layout,
    ) -> Result<()> {
        let task = Task::new(
            Spec::of::<T>(Kind::Exchange)
                .neighbours(neighbours)
                .input(input_layout)
                .output(output_layout),
        );
        self.run(&task, Some(input), output)
    }
}
