//! Collectives among the neighbours that a communicator's topology gives each rank.

use std::iter::repeat_n;

use rankwire::{Layout, Plan};

use super::side::{Side, Typed, Varying};
use super::{Buffer, Call, Effect, collectives};
use crate::prelude::*;

type Blocks = Result<(Side, Layout)>;

/// Each side is cut into as many blocks as it has neighbours.
fn exchange(
    comm: &Comm,
    from: impl FnOnce(usize) -> Blocks,
    to: impl FnOnce(usize) -> Blocks,
) -> Result<Call> {
    let topology = comm.topology()?;
    let neighbours = topology.neighbours();
    let (input, sent) = from(neighbours.destinations().len())?;
    let (output, received) = to(neighbours.sources().len())?;
    let plan = Plan::exchange(&comm.wire, neighbours, &topology.in_sending_order(sent), &received);
    Ok(Call::apart(comm, plan, input, output).with(Effect::Updates))
}

fn same_for_all<N: Integer>(buffer: Buffer<N>, blocks: usize) -> Blocks {
    let side = Side::one(buffer)?;
    let layout = Layout::from_ranges(repeat_n(0..side.len(), blocks));
    Ok((side, layout))
}

fn one_for_each<N: Integer>(buffer: Buffer<N>, blocks: usize) -> Blocks {
    let side = Side::equal(buffer, blocks)?;
    let layout = Layout::from_counts(repeat_n(side.len() / blocks.max(1), blocks));
    Ok((side, layout))
}

fn allgather<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>) -> Result<Call> {
    exchange(comm, |n| same_for_all(from, n), |n| one_for_each(to, n))
}

fn allgatherv<N: Integer>(comm: &Comm, from: Buffer<N>, to: Varying<N>) -> Result<Call> {
    exchange(comm, |n| same_for_all(from, n), |n| Side::varying(to, n))
}

fn alltoall<N: Integer>(comm: &Comm, from: Buffer<N>, to: Buffer<N>) -> Result<Call> {
    exchange(comm, |n| one_for_each(from, n), |n| one_for_each(to, n))
}

fn alltoallv<N: Integer>(comm: &Comm, from: Varying<N>, to: Varying<N>) -> Result<Call> {
    exchange(comm, |n| Side::varying(from, n), |n| Side::varying(to, n))
}

fn alltoallw<N: Integer>(comm: &Comm, from: Typed<N, i64>, to: Typed<N, i64>) -> Result<Call> {
    exchange(comm, |n| Side::typed(from, n), |n| Side::typed(to, n))
}

collectives! {
    #[large]
    MPI_Neighbor_allgather MPI_Ineighbor_allgather MPI_Neighbor_allgather_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype
    ) = allgather((from, from_count, from_type), (to, to_count, to_type));

    #[large]
    MPI_Neighbor_allgatherv MPI_Ineighbor_allgatherv MPI_Neighbor_allgatherv_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_type: MPI_Datatype
    ) = allgatherv((from, from_count, from_type), (to, to_counts, to_at, to_type));

    #[large]
    MPI_Neighbor_alltoall MPI_Ineighbor_alltoall MPI_Neighbor_alltoall_init(
        from: Address, from_count: Count, from_type: MPI_Datatype,
        to: Address, to_count: Count, to_type: MPI_Datatype
    ) = alltoall((from, from_count, from_type), (to, to_count, to_type));

    #[large]
    MPI_Neighbor_alltoallv MPI_Ineighbor_alltoallv MPI_Neighbor_alltoallv_init(
        from: Address, from_counts: Ptr<Count>, from_at: Ptr<Count>, from_type: MPI_Datatype,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<Count>, to_type: MPI_Datatype
    ) = alltoallv((from, from_counts, from_at, from_type), (to, to_counts, to_at, to_type));

    #[large]
    MPI_Neighbor_alltoallw MPI_Ineighbor_alltoallw MPI_Neighbor_alltoallw_init(
        from: Address, from_counts: Ptr<Count>, from_at: Ptr<i64>, from_types: Ptr<MPI_Datatype>,
        to: Address, to_counts: Ptr<Count>, to_at: Ptr<i64>, to_types: Ptr<MPI_Datatype>
    ) = alltoallw((from, from_counts, from_at, from_types), (to, to_counts, to_at, to_types));
}
