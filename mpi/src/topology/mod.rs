//! The calls on Cartesian and graph topologies. Ranks are never reordered.

mod cartesian;
mod graph;

use rankwire::Communicator;

use crate::communicator::topology::Kind;
use crate::group::entries;
use crate::prelude::*;

/// The lowest `count` ranks, which a topology with that many places takes.
fn lowest(comm: &Comm, count: usize) -> Result<Option<Communicator>> {
    Ok(comm.wire.split(place(comm, count)?.map(|_| 0), 0).wait()?)
}

/// This rank's place in a topology that has `count`.
fn place(comm: &Comm, count: usize) -> Result<Option<usize>> {
    let (rank, size) = (comm.wire.rank(), comm.wire.size());
    if count > size {
        fail!(MPI_ERR_ARG, "the topology has {count} places, but there are only {size} ranks");
    }
    Ok((rank < count).then_some(rank))
}

/// Writes as many of the values as the program has room for.
fn write_some(array: Ptr<c_int>, room: c_int, values: impl IntoIterator<Item = c_int>) -> Result {
    array.write(&values.into_iter().take(entries(room)?).collect::<Vec<_>>())
}

export!(
    fn MPI_Topo_test(comm: MPI_Comm, kind: Ptr<c_int>) -> Result {
        kind.set(match communicator::any(comm)?.topology.as_ref().map(|it| &it.kind) {
            Some(Kind::Cartesian(_)) => MPI_CART,
            Some(Kind::Graph(_)) => MPI_GRAPH,
            Some(Kind::Distributed(_)) => MPI_DIST_GRAPH,
            None => MPI_UNDEFINED,
        })
    }
);
