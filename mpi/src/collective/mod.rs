//! Collectives. Each is a [`Plan`] on the packed bytes of its buffers, which is run or started.
//!
//! A contiguous buffer is used where it lies. Any other is packed first and unpacked at the end.

mod exchanging;
mod gathering;
mod neighbours;
mod reducing;
mod side;
mod user_ops;

use rankwire::{Foreign, Plan, Rank};

use crate::prelude::*;
use side::Side;

/// A buffer, a count and a datatype, as C passes them.
type Buffer<N> = (Address, N, MPI_Datatype);

/// A collective whose arguments have been checked.
struct Call {
    comm: Ref<Comm>,
    plan: Plan<u8>,
    /// Nothing if it works in place.
    input: Option<Side>,
    output: Side,
    effect: Effect,
}

/// What a collective does to its output.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Overwrites,
    /// It reads some of it, or leaves some of it alone.
    Updates,
    /// It only reads it, so that the memory may be constant.
    Reads,
    /// It writes a result that MPI doesn't give, so the output only says how long that is.
    Discards,
}

impl Call {
    #[inline]
    fn apart(comm: Ref<Comm>, plan: Plan<u8>, input: Side, output: Side) -> Self {
        Self { comm, plan, input: Some(input), output, effect: Effect::Overwrites }
    }

    #[inline]
    fn in_place(comm: Ref<Comm>, plan: Plan<u8>, output: Side) -> Self {
        Self { comm, plan, input: None, output, effect: Effect::Updates }
    }

    #[inline]
    fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    #[inline]
    fn lend(&self) -> Result<(Option<Foreign<u8>>, Foreign<u8>)> {
        let output = match self.effect {
            Effect::Overwrites => self.output.room()?,
            Effect::Updates | Effect::Reads => self.output.lend()?,
            Effect::Discards => vec![0; self.output.len()].into(),
        };
        let Some(input) = &self.input else { return Ok((None, output)) };
        let input = input.lend()?;
        let (read, written) = (input.as_ptr_range(), output.as_ptr_range());
        // An in-place reduce-scatter reads what it overwrites, and blocks may interleave.
        let overlaps = read.start.max(written.start) < read.end.min(written.end);
        Ok((Some(if overlaps { input.to_vec().into() } else { input }), output))
    }

    #[inline]
    fn run(self) -> Result {
        let (input, mut output) = self.lend()?;
        match input {
            Some(input) => self.plan.run(&input, &mut output)?,
            None => self.plan.run_in_place(&mut output)?,
        }
        self.settle(&output)
    }

    fn start(self, request: Ptr<MPI_Request>) -> Result {
        request.set(MPI_REQUEST_NULL)?;
        let (comm, lent) = (self.comm.clone(), self.lend()?);
        let operation = match lent {
            (Some(input), output) => {
                let started = self.plan.start(input, output);
                Operation::new(started, move |(_, output)| self.settle(&output))
            }
            (None, output) => {
                let started = self.plan.start_in_place(output);
                Operation::new(started, move |output| self.settle(&output))
            }
        };
        request.set(request::start(&comm, operation)?)
    }

    #[inline]
    fn settle(&self, output: &[u8]) -> Result {
        if matches!(self.effect, Effect::Overwrites | Effect::Updates) {
            self.output.settle(output)?;
        }
        Ok(())
    }
}

/// The communicator, the root, and whether this rank is the root.
#[inline]
fn rooted(comm: MPI_Comm, root: c_int) -> Result<(Ref<Comm>, Rank, bool)> {
    let comm = communicator::get(comm)?;
    let (rank, size) = (comm.wire.rank(), comm.wire.size());
    match usize::try_from(root) {
        Ok(root) if root < size => Ok((comm, root, root == rank)),
        _ => fail!(MPI_ERR_ROOT, "the root is {root}, but ranks go from 0 to {}", size - 1),
    }
}

fn broadcast<N: Integer>(buffer: Buffer<N>, root: c_int, comm: MPI_Comm) -> Result<Call> {
    let (comm, root, is_root) = rooted(comm, root)?;
    let (plan, side) = (Plan::broadcast(&comm.wire, root), Side::one(buffer)?);
    let effect = if is_root { Effect::Reads } else { Effect::Overwrites };
    Ok(Call::in_place(comm, plan, side).with(effect))
}

fn barrier(comm: MPI_Comm) -> Result<Call> {
    let comm = communicator::get(comm)?;
    let plan = Plan::barrier(&comm.wire);
    Ok(Call::in_place(comm, plan, Side::NOTHING))
}

export!(
    fn MPI_Barrier(comm: MPI_Comm) -> Result {
        barrier(comm)?.run()
    }

    fn MPI_Ibarrier(comm: MPI_Comm, request: Ptr<MPI_Request>) -> Result {
        barrier(comm)?.start(request)
    }

    #[large]
    fn MPI_Bcast(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        root: c_int,
        comm: MPI_Comm,
    ) -> Result {
        broadcast((buffer, count, datatype), root, comm)?.run()
    }

    #[large]
    fn MPI_Ibcast(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        root: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        broadcast((buffer, count, datatype), root, comm)?.start(request)
    }
);
