//! All-to-all exchanges.

use rankwire::{Layout, Plan};

use super::side::{Side, Typed, Varying};
use super::{Buffer, Call, collectives, is_in_place};
use crate::prelude::*;

fn alltoall<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>) -> Result<Call> {
    let (plan, output) = (Plan::alltoall(comm.all()), Side::equal(to, comm.peers)?);
    Ok(match is_in_place(comm, from.0) {
        true => Call::in_place(comm, plan, output),
        false => Call::apart(comm, plan, Side::equal(from, comm.peers)?, output),
    })
}

fn alltoallv<N: Integer>(comm: &Comm, from: Varying<N>, to: Varying<N>) -> Result<Call> {
    with_layouts(comm, (!is_in_place(comm, from.0)).then_some(from), to, Side::varying)
}

fn alltoallw<N: Integer>(comm: &Comm, from: Typed<N, N>, to: Typed<N, N>) -> Result<Call> {
    with_layouts(comm, (!is_in_place(comm, from.0)).then_some(from), to, Side::typed)
}

fn with_layouts<B>(
    comm: &Comm,
    from: Option<B>,
    to: B,
    cut: fn(B, usize) -> Result<(Side, Layout)>,
) -> Result<Call> {
    let (output, received) = cut(to, comm.peers)?;
    let input = from.map(|from| cut(from, comm.peers)).transpose()?;
    let sent = input.as_ref().map_or(&received, |(_, sent)| sent);
    let plan = Plan::alltoallv(comm.all(), sent, &received);
    Ok(match input {
        None => Call::in_place(comm, plan, output),
        Some((input, _)) => Call::apart(comm, plan, input, output),
    })
}

collectives! {
    #[large]
    MPI_Alltoall MPI_Ialltoall MPI_Alltoall_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype
    ) = alltoall((from, from_count, from_type), (to, to_count, to_type));

    #[large]
    MPI_Alltoallv MPI_Ialltoallv MPI_Alltoallv_init(
        from: Address, from_counts: Ptr<Count>, from_at: Ptr<Count>, from_type: MPI_Datatype,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_type: MPI_Datatype
    ) = alltoallv((from, from_counts, from_at, from_type), (to, to_counts, to_at, to_type));

    #[large]
    MPI_Alltoallw MPI_Ialltoallw MPI_Alltoallw_init(
        from: Address, from_counts: Ptr<Count>, from_at: Ptr<Count>, from_types: Ptr<MPI_Datatype>,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_types: Ptr<MPI_Datatype>
    ) = alltoallw((from, from_counts, from_at, from_types), (to, to_counts, to_at, to_types));
}
