//! Persistent collectives.

use std::fmt;
use std::marker::PhantomData;

use super::launch::Task;
use crate::api::{Communicator, Request};
use crate::base::{Element, Rank, RecvData, Result, SendData};
use crate::collective::{Layout, Neighbours, Spec};
use crate::op::Reduce;
use crate::wire::Kind;

/// A collective on elements of `T` that can be started many times, on any buffers.
///
/// Making one is cheap, and involves no other rank. Its first start checks the arguments and builds
/// the schedule, unless the communicator remembers it, and later starts on buffers of the same
/// lengths do neither. Each start counts as one call of the collective, and matches any other form
/// of it on other ranks.
///
/// # In place
///
/// With one buffer for both input and output, a rank that holds all blocks finds or leaves its own
/// block where it lies among them. That is every rank in `allgather` and `reduce_scatter`, and the
/// root in `gather` and `scatter`, where the other ranks pass just their block. `alltoall` replaces
/// each block. An `exchange` copies nothing if what it sends doesn't overlap what it receives.
pub struct Plan<T> {
    communicator: Communicator,
    task: Task,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element> Plan<T> {
    /// Starts the collective from one buffer into another. In `select!`, it goes on.
    pub fn start<S, R>(&self, input: S, output: R) -> Request<(S, R)>
    where
        S: SendData<Element = T> + 'static,
        R: RecvData<Element = T> + 'static,
    {
        self.communicator.start_apart(&self.task, input, output)
    }

    /// Starts the collective [in place](Self#in-place). In `select!`, it goes on.
    pub fn start_in_place<B: RecvData<Element = T> + 'static>(&self, buffer: B) -> Request<B> {
        self.communicator.start_in_place(&self.task, buffer)
    }

    /// The blocking form of [`start`](Self::start).
    pub fn run(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.communicator.run(&self.task, Some(input), output)
    }

    /// The blocking form of [`start_in_place`](Self::start_in_place).
    pub fn run_in_place(&self, data: &mut [T]) -> Result<()> {
        self.communicator.run(&self.task, None, data)
    }

    /// For the MPI library only: the same collective between the ranks below `boundary` and the rest.
    /// Blocks are counted in the other group. Those beside a root name any other rank of theirs as it.
    #[doc(hidden)]
    pub fn between(mut self, boundary: Rank) -> Self {
        self.task.spec.boundary = Some(boundary);
        Self::new(&self.communicator, self.task)
    }

    /// For tests: this plan once with each algorithm that can run it, by name.
    #[doc(hidden)]
    pub fn with_each_algorithm(&self) -> Vec<(String, Self)> {
        let algorithms = self.task.spec.algorithms(self.communicator.team());
        let force = |algorithm| {
            let mut task = Task::new(self.task.spec.clone());
            (task.spec.forced, task.reduction) = (Some(algorithm), self.task.reduction.clone());
            (format!("{algorithm:?}"), Self::new(&self.communicator, task))
        };
        algorithms.into_iter().map(force).collect()
    }

    fn new(communicator: &Communicator, task: Task) -> Self {
        Self { communicator: communicator.clone(), task: task.persistent(), element: PhantomData }
    }
}

impl Plan<u8> {
    /// Plans [`Communicator::barrier`]. It leaves its buffers alone.
    pub fn barrier(communicator: &Communicator) -> Self {
        Self::new(communicator, Task::new(Spec::of::<u8>(Kind::Barrier)))
    }
}

impl<T: Element> Plan<T> {
    /// Plans [`Communicator::broadcast`].
    pub fn broadcast(communicator: &Communicator, root: Rank) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Broadcast).root(root)))
    }

    /// Plans [`Communicator::reduce`].
    pub fn reduce(communicator: &Communicator, root: Rank, op: impl Reduce<T>) -> Self {
        Self::new(
            communicator,
            Task::reducing(Spec::of::<T>(Kind::Reduce).root(root), op.reduction()),
        )
    }

    /// Plans [`Communicator::allreduce`].
    pub fn allreduce(communicator: &Communicator, op: impl Reduce<T>) -> Self {
        Self::new(communicator, Task::reducing(Spec::of::<T>(Kind::Allreduce), op.reduction()))
    }

    /// Plans [`Communicator::scan`].
    pub fn scan(communicator: &Communicator, op: impl Reduce<T>) -> Self {
        Self::new(communicator, Task::reducing(Spec::of::<T>(Kind::Scan), op.reduction()))
    }

    /// Plans [`Communicator::exclusive_scan`].
    pub fn exclusive_scan(communicator: &Communicator, op: impl Reduce<T>) -> Self {
        Self::new(communicator, Task::reducing(Spec::of::<T>(Kind::ExclusiveScan), op.reduction()))
    }

    /// Plans [`Communicator::reduce_scatter`].
    pub fn reduce_scatter(communicator: &Communicator, op: impl Reduce<T>) -> Self {
        Self::new(communicator, Task::reducing(Spec::of::<T>(Kind::ReduceScatter), op.reduction()))
    }

    /// Plans [`Communicator::reduce_scatterv`].
    pub fn reduce_scatterv(
        communicator: &Communicator,
        layout: &Layout,
        op: impl Reduce<T>,
    ) -> Self {
        Self::new(
            communicator,
            Task::reducing(Spec::of::<T>(Kind::ReduceScatterv).input(layout), op.reduction()),
        )
    }

    /// Plans [`Communicator::gather`].
    pub fn gather(communicator: &Communicator, root: Rank) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Gather).root(root)))
    }

    /// Plans [`Communicator::gatherv`].
    pub fn gatherv(communicator: &Communicator, root: Rank, layout: &Layout) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Gatherv).root(root).output(layout)))
    }

    /// Plans [`Communicator::scatter`].
    pub fn scatter(communicator: &Communicator, root: Rank) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Scatter).root(root)))
    }

    /// Plans [`Communicator::scatterv`].
    pub fn scatterv(communicator: &Communicator, root: Rank, layout: &Layout) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Scatterv).root(root).input(layout)))
    }

    /// Plans [`Communicator::allgather`].
    pub fn allgather(communicator: &Communicator) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Allgather)))
    }

    /// Plans [`Communicator::allgatherv`].
    pub fn allgatherv(communicator: &Communicator, layout: &Layout) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Allgatherv).output(layout)))
    }

    /// Plans [`Communicator::alltoall`].
    pub fn alltoall(communicator: &Communicator) -> Self {
        Self::new(communicator, Task::new(Spec::of::<T>(Kind::Alltoall)))
    }

    /// Plans [`Communicator::alltoallv`].
    pub fn alltoallv(
        communicator: &Communicator,
        input_layout: &Layout,
        output_layout: &Layout,
    ) -> Self {
        Self::new(
            communicator,
            Task::new(Spec::of::<T>(Kind::Alltoallv).input(input_layout).output(output_layout)),
        )
    }

    /// Plans [`Communicator::exchange`].
    pub fn exchange(
        communicator: &Communicator,
        neighbours: &Neighbours,
        input_layout: &Layout,
        output_layout: &Layout,
    ) -> Self {
        Self::new(
            communicator,
            Task::new(
                Spec::of::<T>(Kind::Exchange)
                    .neighbours(neighbours)
                    .input(input_layout)
                    .output(output_layout),
            ),
        )
    }
}

impl<T> fmt::Debug for Plan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.task.spec.kind.name()).finish()
    }
}
