//! The non-blocking collectives, on owned buffers.

use super::launch::Task;
use crate::api::{Communicator, Request};
use crate::base::{Nothing, Rank, RecvData, SendData};
use crate::collective::{Layout, Neighbours, Spec};
use crate::op::Reduce;
use crate::wire::Kind;

/// # Collectives
///
/// Every rank must call the same collectives in the same order. Several may be under way at once.
/// Ranks that disagree get an error that names the difference. In `select!`, a collective goes on.
/// A [`Plan`](crate::Plan) repeats one, and runs any of them in place.
impl Communicator {
    /// Completes once every rank has called it.
    pub fn barrier(&self) -> Request<()> {
        let task = Task::new(Spec::of::<u8>(Kind::Barrier));
        self.start_in_place_then(&task, Nothing, drop)
    }

    /// Copies the root's buffer into every other rank's, which must be as long.
    pub fn broadcast<B: RecvData + 'static>(&self, root: Rank, buffer: B) -> Request<B> {
        let task = Task::new(Spec::of::<B::Element>(Kind::Broadcast).root(root));
        self.start_in_place(&task, buffer)
    }

    /// Combines all ranks' buffers element by element, into the root's. The others are only read.
    pub fn reduce<B: RecvData + 'static>(
        &self,
        root: Rank,
        buffer: B,
        op: impl Reduce<B::Element>,
    ) -> Request<B> {
        let task = Task::reducing(Spec::of::<B::Element>(Kind::Reduce).root(root), op.reduction());
        self.start_in_place(&task, buffer)
    }

    /// Combines all ranks' buffers element by element, in place. Every rank gets the same bits.
    pub fn allreduce<B: RecvData + 'static>(
        &self,
        buffer: B,
        op: impl Reduce<B::Element>,
    ) -> Request<B> {
        let task = Task::reducing(Spec::of::<B::Element>(Kind::Allreduce), op.reduction());
        self.start_in_place(&task, buffer)
    }

    /// Replaces each rank's buffer with the combination of those of ranks 0 to itself.
    pub fn scan<B: RecvData + 'static>(
        &self,
        buffer: B,
        op: impl Reduce<B::Element>,
    ) -> Request<B> {
        let task = Task::reducing(Spec::of::<B::Element>(Kind::Scan), op.reduction());
        self.start_in_place(&task, buffer)
    }

    /// Replaces each rank's buffer with the combination of those of the ranks before it. Rank 0
    /// gets the operation's identity, such as zero for [`Sum`](crate::op::Sum). A
    /// [`Custom`](crate::op::Custom) one has none, and leaves rank 0's buffer as it is.
    pub fn exclusive_scan<B: RecvData + 'static>(
        &self,
        buffer: B,
        op: impl Reduce<B::Element>,
    ) -> Request<B> {
        let task = Task::reducing(Spec::of::<B::Element>(Kind::ExclusiveScan), op.reduction());
        self.start_in_place(&task, buffer)
    }

    /// Combines all ranks' inputs element by element, and cuts the result into one equal block for
    /// each rank's output.
    pub fn reduce_scatter<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        output: R,
        op: impl Reduce<S::Element>,
    ) -> Request<(S, R)> {
        let task = Task::reducing(Spec::of::<S::Element>(Kind::ReduceScatter), op.reduction());
        self.start_apart(&task, input, output)
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), with blocks of any lengths, on which all ranks
    /// must agree.
    pub fn reduce_scatterv<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        layout: &Layout,
        output: R,
        op: impl Reduce<S::Element>,
    ) -> Request<(S, R)> {
        let task = Task::reducing(
            Spec::of::<S::Element>(Kind::ReduceScatterv).input(layout),
            op.reduction(),
        );
        self.start_apart(&task, input, output)
    }

    /// Copies each rank's input into its block of the root's output. The other outputs are ignored.
    pub fn gather<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        root: Rank,
        input: S,
        output: R,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Gather).root(root));
        self.start_apart(&task, input, output)
    }

    /// Like [`gather`](Self::gather), with blocks of any lengths. Only the root's layout is used.
    pub fn gatherv<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        root: Rank,
        input: S,
        output: R,
        layout: &Layout,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Gatherv).root(root).output(layout));
        self.start_apart(&task, input, output)
    }

    /// Cuts the root's input into one equal block for each rank's output. The other inputs are
    /// ignored.
    pub fn scatter<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        root: Rank,
        input: S,
        output: R,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Scatter).root(root));
        self.start_apart(&task, input, output)
    }

    /// Like [`scatter`](Self::scatter), with blocks of any lengths. Only the root's layout is used.
    pub fn scatterv<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        root: Rank,
        input: S,
        layout: &Layout,
        output: R,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Scatterv).root(root).input(layout));
        self.start_apart(&task, input, output)
    }

    /// Copies each rank's input into its block of every rank's output.
    pub fn allgather<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        output: R,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Allgather));
        self.start_apart(&task, input, output)
    }

    /// Like [`allgather`](Self::allgather), with blocks of any lengths, on which all ranks must agree.
    pub fn allgatherv<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        output: R,
        layout: &Layout,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Allgatherv).output(layout));
        self.start_apart(&task, input, output)
    }

    /// Cuts both buffers into one equal block for each rank. Block `j` of rank `i`'s input becomes
    /// block `i` of rank `j`'s output.
    pub fn alltoall<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        output: R,
    ) -> Request<(S, R)> {
        let task = Task::new(Spec::of::<S::Element>(Kind::Alltoall));
        self.start_apart(&task, input, output)
    }

    /// Like [`alltoall`](Self::alltoall), with blocks of any lengths.
    pub fn alltoallv<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        input: S,
        input_layout: &Layout,
        output: R,
        output_layout: &Layout,
    ) -> Request<(S, R)> {
        let task = Task::new(
            Spec::of::<S::Element>(Kind::Alltoallv).input(input_layout).output(output_layout),
        );
        self.start_apart(&task, input, output)
    }

    /// Sends one block of the input to each destination, and receives one block of the output from
    /// each source. Every rank calls it, but waits only for its neighbours.
    pub fn exchange<S: SendData + 'static, R: RecvData<Element = S::Element> + 'static>(
        &self,
        neighbours: &Neighbours,
        input: S,
        input_layout: &Layout,
        output: R,
        output_layout: &Layout,
    ) -> Request<(S, R)> {
        let task = Task::new(
            Spec::of::<S::Element>(Kind::Exchange)
                .neighbours(neighbours)
                .input(input_layout)
                .output(output_layout),
        );
        self.start_apart(&task, input, output)
    }
}
