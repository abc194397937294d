//! Reductions. With a predefined operation, the engine runs them.

use rankwire::op::OnBytes;
use rankwire::{Layout, Plan, Rank};

use super::side::Side;
use super::{Buffer, Call, Effect, rooted};
use crate::op::{self, Operator};
use crate::prelude::*;

/// Who gets which result.
pub(super) enum Recipients {
    Root(Rank),
    All,
    Scan,
    ExclusiveScan,
    /// The result is cut into these blocks of bytes.
    Scattered(Layout),
}

/// A reduction whose arguments have been checked.
pub(super) struct Reduction {
    pub comm: Ref<Comm>,
    pub recipients: Recipients,
    pub input: View,
    /// Nothing on a rank that gets no result.
    pub output: Option<View>,
}

struct Reducing(Reduction, Operator);

impl Reducing {
    #[inline]
    fn run(self) -> Result {
        match self.1 {
            Operator::Predefined(op) => self.0.call(op).run(),
            Operator::User(op) => self.0.run(op),
        }
    }

    fn start(self, request: Ptr<MPI_Request>) -> Result {
        match self.1 {
            Operator::Predefined(op) => self.0.call(op).start(request),
            Operator::User(op) => {
                request.set(MPI_REQUEST_NULL)?;
                let comm = self.0.comm.clone();
                request.set(request::start(&comm, self.0.start(op)?)?)
            }
        }
    }
}

impl Reduction {
    #[inline]
    fn call(self, op: OnBytes) -> Call {
        let Self { comm, recipients, input, output } = self;
        let plan = match &recipients {
            Recipients::Root(root) => Plan::reduce(&comm.wire, *root, op),
            Recipients::All => Plan::allreduce(&comm.wire, op),
            Recipients::Scan => Plan::scan(&comm.wire, op),
            Recipients::ExclusiveScan => Plan::exclusive_scan(&comm.wire, op),
            Recipients::Scattered(blocks) => Plan::reduce_scatterv(&comm.wire, blocks, op),
        };
        match (output, recipients) {
            (None, Recipients::ExclusiveScan) => {
                let (input, unused) = (Side::Whole(input.clone()), Side::Whole(input));
                Call::apart(comm, plan, input, unused).with(Effect::Discards)
            }
            (
                Some(output),
                Recipients::Root(_)
                | Recipients::All
                | Recipients::Scan
                | Recipients::ExclusiveScan,
            ) if output.address() == input.address() => {
                Call::in_place(comm, plan, Side::Whole(output))
            }
            (output, _) => Call::apart(
                comm,
                plan,
                Side::Whole(input),
                output.map_or(Side::NOTHING, Side::Whole),
            ),
        }
    }
}

#[inline]
fn whole<N: Integer>(
    recipients: Recipients,
    from: Address,
    (to, count, datatype): Buffer<N>,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result<Reducing> {
    let comm = communicator::get(comm)?;
    let rank = comm.wire.rank();
    let is_root = !matches!(recipients, Recipients::Root(root) if root != rank);
    let has_output = is_root && !(matches!(recipients, Recipients::ExclusiveScan) && rank == 0);
    let input = View::new(if is_root && from.is_in_place() { to } else { from }, count, datatype)?;
    let output = has_output.then(|| View::new(to, count, datatype)).transpose()?;
    Ok(Reducing(Reduction { comm, recipients, input, output }, op::get(op, datatype)?))
}

fn to_root<N: Integer>(
    root: c_int,
    from: Address,
    to: Buffer<N>,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result<Reducing> {
    whole(Recipients::Root(rooted(comm, root)?.1), from, to, op, comm)
}

fn scattered<N: Integer>(
    from: Address,
    (to, counts, datatype): (Address, &[N], MPI_Datatype),
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result<Reducing> {
    let comm = communicator::get(comm)?;
    let counts = counts.iter().map(|&count| length(count)).collect::<Result<Vec<_>>>()?;
    let total = counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
    let input =
        View::new(if from.is_in_place() { to } else { from }, int::<i64>(total)?, datatype)?;
    let output = Some(View::new(to, int::<i64>(counts[comm.wire.rank()])?, datatype)?);
    let size = input.datatype().size();
    let recipients =
        Recipients::Scattered(Layout::from_counts(counts.iter().map(|count| count * size)));
    Ok(Reducing(Reduction { comm, recipients, input, output }, op::get(op, datatype)?))
}

fn size(comm: MPI_Comm) -> Result<usize> {
    Ok(communicator::get(comm)?.wire.size())
}

export!(
    #[large]
    fn MPI_Reduce(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        root: c_int,
        comm: MPI_Comm,
    ) -> Result {
        to_root(root, from, (to, count, datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Ireduce(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        root: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        to_root(root, from, (to, count, datatype), op, comm)?.start(request)
    }

    #[large]
    fn MPI_Allreduce(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Result {
        whole(Recipients::All, from, (to, count, datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Iallreduce(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        whole(Recipients::All, from, (to, count, datatype), op, comm)?.start(request)
    }

    #[large]
    fn MPI_Scan(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Result {
        whole(Recipients::Scan, from, (to, count, datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Iscan(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        whole(Recipients::Scan, from, (to, count, datatype), op, comm)?.start(request)
    }

    #[large]
    fn MPI_Exscan(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Result {
        whole(Recipients::ExclusiveScan, from, (to, count, datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Iexscan(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        whole(Recipients::ExclusiveScan, from, (to, count, datatype), op, comm)?.start(request)
    }

    #[large]
    fn MPI_Reduce_scatter(
        from: Address,
        to: Address,
        counts: Ptr<Count>,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Result {
        scattered(from, (to, counts.slice(size(comm)?)?, datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Ireduce_scatter(
        from: Address,
        to: Address,
        counts: Ptr<Count>,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        scattered(from, (to, counts.slice(size(comm)?)?, datatype), op, comm)?.start(request)
    }

    #[large]
    fn MPI_Reduce_scatter_block(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
    ) -> Result {
        scattered(from, (to, &vec![count; size(comm)?], datatype), op, comm)?.run()
    }

    #[large]
    fn MPI_Ireduce_scatter_block(
        from: Address,
        to: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        scattered(from, (to, &vec![count; size(comm)?], datatype), op, comm)?.start(request)
    }
);
