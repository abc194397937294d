//! Gathers and scatters. A side that a rank has no use for may be anything.

use rankwire::{Layout, Plan};

use super::side::{Side, Varying};
use super::{Buffer, Call, Effect, Root, collectives, is_in_place};
use crate::prelude::*;

fn gather<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>, root: c_int) -> Result<Call> {
    let root = Root::new(comm, root)?;
    let all = if root.is_here { Side::equal(to, comm.peers)? } else { Side::NOTHING };
    Ok(gathering(comm, Plan::gather(comm.all(), root.rank), own_block(comm, from, root)?, all))
}

fn gatherv<N: Integer>(comm: &Comm, from: Buffer<N>, to: Varying<N>, root: c_int) -> Result<Call> {
    let root = Root::new(comm, root)?;
    let (all, layout) = roots_blocks(comm, to, root)?;
    let plan = Plan::gatherv(comm.all(), root.rank, &layout);
    Ok(gathering(comm, plan, own_block(comm, from, root)?, all))
}

fn allgather<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>) -> Result<Call> {
    let all = Side::equal(to, comm.peers)?;
    Ok(gathering(comm, Plan::allgather(comm.all()), unless_in_place(comm, from)?, all))
}

fn allgatherv<N: Integer>(comm: &Comm, from: Buffer<N>, to: Varying<N>) -> Result<Call> {
    let (all, layout) = Side::varying(to, comm.peers)?;
    Ok(gathering(comm, Plan::allgatherv(comm.all(), &layout), unless_in_place(comm, from)?, all))
}

fn scatter<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>, root: c_int) -> Result<Call> {
    let root = Root::new(comm, root)?;
    let all = if root.is_here { Side::equal(from, comm.peers)? } else { Side::NOTHING };
    Ok(scattering(comm, Plan::scatter(comm.all(), root.rank), all, own_block(comm, to, root)?))
}

fn scatterv<N: Integer>(comm: &Comm, from: Varying<N>, to: Buffer<N>, root: c_int) -> Result<Call> {
    let root = Root::new(comm, root)?;
    let (all, layout) = roots_blocks(comm, from, root)?;
    let plan = Plan::scatterv(comm.all(), root.rank, &layout);
    Ok(scattering(comm, plan, all, own_block(comm, to, root)?))
}

fn roots_blocks<N: Integer>(comm: &Comm, all: Varying<N>, root: Root) -> Result<(Side, Layout)> {
    match root.is_here {
        true => Side::varying(all, comm.peers),
        false => Ok((Side::NOTHING, Layout::from_counts([]))),
    }
}

fn unless_in_place<N: Integer>(comm: &Comm, own: Buffer<N>) -> Result<Option<Side>> {
    (!is_in_place(comm, own.0)).then(|| Side::one(own)).transpose()
}

/// Nothing if it lies among the root's blocks.
fn own_block<N: Integer>(comm: &Comm, own: Buffer<N>, root: Root) -> Result<Option<Side>> {
    match root {
        Root { serves: false, .. } => Ok(Some(Side::NOTHING)),
        Root { is_here: true, .. } => unless_in_place(comm, own),
        _ => Side::one(own).map(Some),
    }
}

fn gathering(comm: &Comm, plan: Plan<u8>, own: Option<Side>, all: Side) -> Call {
    match own {
        None => Call::in_place(comm, plan, all),
        Some(own) => Call::apart(comm, plan, own, all),
    }
}

fn scattering(comm: &Comm, plan: Plan<u8>, all: Side, own: Option<Side>) -> Call {
    match own {
        None => Call::in_place(comm, plan, all).with(Effect::Reads),
        Some(own) => Call::apart(comm, plan, all, own),
    }
}

collectives! {
    #[large]
    MPI_Gather MPI_Igather MPI_Gather_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype,
        root: c_int
    ) = gather((from, from_count, from_type), (to, to_count, to_type), root);

    #[large]
    MPI_Gatherv MPI_Igatherv MPI_Gatherv_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_type: MPI_Datatype,
        root: c_int
    ) = gatherv((from, from_count, from_type), (to, to_counts, to_at, to_type), root);

    #[large]
    MPI_Allgather MPI_Iallgather MPI_Allgather_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype
    ) = allgather((from, from_count, from_type), (to, to_count, to_type));

    #[large]
    MPI_Allgatherv MPI_Iallgatherv MPI_Allgatherv_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_type: MPI_Datatype
    ) = allgatherv((from, from_count, from_type), (to, to_counts, to_at, to_type));

    #[large]
    MPI_Scatter MPI_Iscatter MPI_Scatter_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype,
        root: c_int
    ) = scatter((from, from_count, from_type), (to, to_count, to_type), root);

    #[large]
    MPI_Scatterv MPI_Iscatterv MPI_Scatterv_init(
        from: Address, from_counts: Ptr<Count>, from_at: Ptr<Count>, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype,
        root: c_int
    ) = scatterv((from, from_counts, from_at, from_type), (to, to_count, to_type), root);
}
