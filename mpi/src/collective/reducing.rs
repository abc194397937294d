//! Reductions. With a predefined operation, the engine runs them.

use rankwire::op::OnBytes;
use rankwire::{Layout, Plan};

use super::side::Side;
use super::user_ops::{Recipients, Reduction};
use super::{Buffer, Call, Collective, Effect, Root, Starter, collectives, is_in_place};
use crate::op::{self, Operator};
use crate::prelude::*;

#[allow(clippy::large_enum_variant, reason = "a blocking reduction allocates nothing")]
enum Reducing {
    Predefined(Call),
    User(Reduction),
}

impl Collective for Reducing {
    #[inline]
    fn run(self) -> Result {
        match self {
            Self::Predefined(call) => call.run(),
            Self::User(reduction) => reduction.run(),
        }
    }

    fn keep(self) -> impl Starter {
        let kept: Box<dyn Starter> = match self {
            Self::Predefined(call) => Box::new(call.keep()),
            Self::User(reduction) => Box::new(reduction.keep()),
        };
        kept
    }
}

/// A rank that gives no operand has no input, and one that gets no result has no output.
#[inline]
fn reducing(
    comm: &Ref<Comm>,
    recipients: Recipients,
    (input, output): (Option<View>, Option<View>),
    op: Operator,
) -> Reducing {
    match op {
        Operator::Predefined(op) => Reducing::Predefined(call(comm, recipients, input, output, op)),
        Operator::User(op) => {
            Reducing::User(Reduction { comm: comm.clone(), recipients, input, output, op })
        }
    }
}

#[inline]
fn call(
    comm: &Comm,
    recipients: Recipients,
    input: Option<View>,
    output: Option<View>,
    op: OnBytes,
) -> Call {
    let plan = match &recipients {
        Recipients::Root(root) => Plan::reduce(comm.all(), *root, op),
        Recipients::All => Plan::allreduce(comm.all(), op),
        Recipients::Scan => Plan::scan(comm.all(), op),
        Recipients::ExclusiveScan => Plan::exclusive_scan(comm.all(), op),
        Recipients::Scattered(blocks) => Plan::reduce_scatterv(comm.all(), blocks, op),
    };
    let side = |view: Option<View>| view.map_or(Side::NOTHING, Side::Whole);
    let may_share = comm.inter.is_none() && !matches!(recipients, Recipients::Scattered(_));
    match (input, output) {
        (input, None) if matches!(recipients, Recipients::ExclusiveScan) => {
            Call::apart(comm, plan, side(input.clone()), side(input)).with(Effect::Discards)
        }
        (Some(input), Some(output)) if may_share && output.address() == input.address() => {
            Call::in_place(comm, plan, Side::Whole(output))
        }
        (input, output) => Call::apart(comm, plan, side(input), side(output)),
    }
}

#[inline]
fn whole<N: Integer>(
    comm: &Ref<Comm>,
    recipients: Recipients,
    from: Address,
    (to, count, datatype): Buffer<N>,
    op: MPI_Op,
) -> Result<Reducing> {
    if comm.inter.is_some() && !matches!(recipients, Recipients::All) {
        fail!(MPI_ERR_COMM, "a scan is not defined on an intercommunicator");
    }
    let has_output = !(matches!(recipients, Recipients::ExclusiveScan) && comm.wire.rank() == 0);
    let input = View::new(if is_in_place(comm, from) { to } else { from }, count, datatype)?;
    let output = has_output.then(|| View::new(to, count, datatype)).transpose()?;
    Ok(reducing(comm, recipients, (Some(input), output), op::get(op, datatype)?))
}

#[inline]
fn to_root<N: Integer>(
    comm: &Ref<Comm>,
    root: c_int,
    from: Address,
    (to, count, datatype): Buffer<N>,
    op: MPI_Op,
) -> Result<Reducing> {
    let root = Root::new(comm, root)?;
    if !root.is_here && !root.serves {
        // Its other arguments may be anything.
        return Ok(Reducing::Predefined(Call::idle(comm, root)));
    }
    let from = if root.is_here && is_in_place(comm, from) { to } else { from };
    let input = root.serves.then(|| View::new(from, count, datatype)).transpose()?;
    let output = root.is_here.then(|| View::new(to, count, datatype)).transpose()?;
    Ok(reducing(comm, Recipients::Root(root.rank), (input, output), op::get(op, datatype)?))
}

fn scattered<N: Integer>(
    comm: &Ref<Comm>,
    from: Address,
    (to, counts, datatype): (Address, &[N], MPI_Datatype),
    op: MPI_Op,
) -> Result<Reducing> {
    let counts = counts.iter().map(|&count| length(count)).collect::<Result<Vec<_>>>()?;
    let total = counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
    let from = if is_in_place(comm, from) { to } else { from };
    let input = View::new(from, int::<i64>(total)?, datatype)?;
    let output = View::new(to, int::<i64>(counts[comm.rank()])?, datatype)?;
    let size = input.datatype().size();
    let blocks = Layout::from_counts(counts.iter().map(|count| count * size));
    let op = op::get(op, datatype)?;
    Ok(reducing(comm, Recipients::Scattered(blocks), (Some(input), Some(output)), op))
}

fn in_blocks<N: Integer>(
    comm: &Ref<Comm>,
    from: Address,
    (to, counts, datatype): (Address, Ptr<N>, MPI_Datatype),
    op: MPI_Op,
) -> Result<Reducing> {
    scattered(comm, from, (to, counts.slice(comm.local().len())?, datatype), op)
}

fn in_equal_blocks<N: Integer>(
    comm: &Ref<Comm>,
    from: Address,
    (to, count, datatype): Buffer<N>,
    op: MPI_Op,
) -> Result<Reducing> {
    scattered(comm, from, (to, &vec![count; comm.local().len()], datatype), op)
}

collectives! {
    #[large]
    MPI_Reduce MPI_Ireduce MPI_Reduce_init(
        from: Address, to: Address, count: Count, datatype: MPI_Datatype, op: MPI_Op, root: c_int
    ) = to_root(root, from, (to, count, datatype), op);

    #[large]
    MPI_Allreduce MPI_Iallreduce MPI_Allreduce_init(
        from: Address, to: Address, count: Count, datatype: MPI_Datatype, op: MPI_Op
    ) = whole(Recipients::All, from, (to, count, datatype), op);

    #[large]
    MPI_Scan MPI_Iscan MPI_Scan_init(
        from: Address, to: Address, count: Count, datatype: MPI_Datatype, op: MPI_Op
    ) = whole(Recipients::Scan, from, (to, count, datatype), op);

    #[large]
    MPI_Exscan MPI_Iexscan MPI_Exscan_init(
        from: Address, to: Address, count: Count, datatype: MPI_Datatype, op: MPI_Op
    ) = whole(Recipients::ExclusiveScan, from, (to, count, datatype), op);

    #[large]
    MPI_Reduce_scatter MPI_Ireduce_scatter MPI_Reduce_scatter_init(
        from: Address, to: Address, counts: Ptr<Count>, datatype: MPI_Datatype, op: MPI_Op
    ) = in_blocks(from, (to, counts, datatype), op);

    #[large]
    MPI_Reduce_scatter_block MPI_Ireduce_scatter_block MPI_Reduce_scatter_block_init(
        from: Address, to: Address, count: Count, datatype: MPI_Datatype, op: MPI_Op
    ) = in_equal_blocks(from, (to, count, datatype), op);
}
