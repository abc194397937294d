//! Collectives. Each is a [`Plan`] on the packed bytes of its buffers, which is run or started.
//!
//! A contiguous buffer is used where it lies. Any other is packed first and unpacked at the end.

mod exchanging;
mod forms;
mod gathering;
mod neighbours;
mod reducing;
mod side;
mod user_ops;

use std::sync::Arc;

use rankwire::{Foreign, Plan, Rank};

use crate::prelude::*;
use forms::{Collective, Starter, collectives};
use side::Side;

/// A buffer, a count and a datatype, as C passes them.
type Buffer<N> = (Address, N, MPI_Datatype);

/// A collective whose arguments have been checked.
struct Call {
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
    fn apart(comm: &Comm, plan: Plan<u8>, input: Side, output: Side) -> Self {
        Self {
            input: Some(input),
            effect: Effect::Overwrites,
            ..Self::in_place(comm, plan, output)
        }
    }

    #[inline]
    fn in_place(comm: &Comm, mut plan: Plan<u8>, output: Side) -> Self {
        if let Some(boundary) = comm.boundary() {
            plan = plan.between(boundary);
        }
        Self { plan, input: None, output, effect: Effect::Updates }
    }

    /// Counts as a collective, for a rank beside an intercommunicator's root.
    fn idle(comm: &Comm, root: Root) -> Self {
        Self::in_place(comm, Plan::broadcast(comm.all(), root.rank), Side::NOTHING)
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

    fn start(self: Arc<Self>) -> Result<Operation> {
        Ok(match self.lend()? {
            (Some(input), output) => {
                let started = self.plan.start(input, output);
                Operation::new(started, move |(_, output)| self.settle(&output))
            }
            (None, output) => {
                let started = self.plan.start_in_place(output);
                Operation::new(started, move |output| self.settle(&output))
            }
        })
    }

    #[inline]
    fn settle(&self, output: &[u8]) -> Result {
        if matches!(self.effect, Effect::Overwrites | Effect::Updates) {
            self.output.settle(output)?;
        }
        Ok(())
    }
}

impl Collective for Call {
    #[inline]
    fn run(self) -> Result {
        let (input, mut output) = self.lend()?;
        match input {
            Some(input) => self.plan.run(&input, &mut output)?,
            None => self.plan.run_in_place(&mut output)?,
        }
        self.settle(&output)
    }

    fn keep(self) -> impl Starter {
        let call = Arc::new(self);
        move || call.clone().start()
    }
}

/// A collective's root, and this rank's part in it.
#[derive(Clone, Copy)]
struct Root {
    /// Among all the communicator's ranks.
    rank: Rank,
    is_here: bool,
    /// Whether this rank gives to the root or takes from it. In an intercommunicator only the other group does.
    serves: bool,
}

impl Root {
    #[inline]
    fn new(comm: &Comm, root: c_int) -> Result<Self> {
        let (own, remote) = (comm.all().rank(), comm.remote());
        let beside = || comm.local().find(|&rank| rank != own).filter(|_| comm.inter.is_some());
        let (rank, serves) = match usize::try_from(root) {
            Ok(root) if root < remote.len() => (remote.start + root, true),
            _ if root == MPI_ROOT && comm.inter.is_some() => (own, false),
            _ => match beside().filter(|_| root == MPI_PROC_NULL) {
                Some(other) => (other, false),
                None => fail!(
                    MPI_ERR_ROOT,
                    "the root is {root}, but ranks go from 0 to {}",
                    remote.len() - 1
                ),
            },
        };
        Ok(Self { rank, is_here: rank == own, serves })
    }
}

/// Whether a buffer stands for the other one. Where that is not allowed, its view refuses it.
#[inline]
fn is_in_place(comm: &Comm, buffer: Address) -> bool {
    buffer.is_in_place() && comm.inter.is_none()
}

fn broadcast<N: Integer>(comm: &Comm, buffer: Buffer<N>, root: c_int) -> Result<Call> {
    let root = Root::new(comm, root)?;
    let side = if root.is_here || root.serves { Side::one(buffer)? } else { Side::NOTHING };
    let effect = if root.is_here { Effect::Reads } else { Effect::Overwrites };
    Ok(Call::in_place(comm, Plan::broadcast(comm.all(), root.rank), side).with(effect))
}

fn barrier(comm: &Comm) -> Result<Call> {
    Ok(Call::in_place(comm, Plan::barrier(comm.all()), Side::NOTHING))
}

collectives! {
    MPI_Barrier MPI_Ibarrier MPI_Barrier_init() = barrier();

    #[large]
    MPI_Bcast MPI_Ibcast MPI_Bcast_init(
        buffer: Address, count: Count, datatype: MPI_Datatype, root: c_int
    ) = broadcast((buffer, count, datatype), root);
}
