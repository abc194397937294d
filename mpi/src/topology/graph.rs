//! Graph topologies: those that every rank knows whole, and the distributed ones.

use rankwire::{Layout, Neighbours, Rank};

use super::{lowest, place, write_some};
use crate::communicator::checked_rank;
use crate::communicator::topology::{Kind, Topology, Whole};
use crate::group::entries;
use crate::prelude::*;

/// The other ends of a rank's edges in one direction, each with its weight.
type Edges = Vec<(Rank, c_int)>;

impl Whole {
    fn read(nodes: c_int, ends: &Ptr<c_int>, edges: &Ptr<c_int>) -> Result<Self> {
        let ends = ends.slice(entries(nodes)?)?.iter().map(|&end| entries(end));
        let ends = ends.collect::<Result<Vec<_>>>()?;
        if !ends.is_sorted() {
            fail!(MPI_ERR_ARG, "the index must not fall, since it holds running totals of edges");
        }
        let edges = edges.slice(ends.last().copied().unwrap_or(0))?.iter();
        let edges = edges.map(|&to| checked_rank(to, ends.len())).collect::<Result<_>>()?;
        Ok(Self { ends, edges })
    }

    fn edges_of(&self, rank: Rank) -> &[Rank] {
        &self.edges[rank.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[rank]]
    }
}

fn whole(comm: &Comm) -> Result<&Whole> {
    match &comm.topology()?.kind {
        Kind::Graph(graph) => Ok(graph),
        _ => fail!(MPI_ERR_TOPOLOGY, "the communicator does not come from MPI_Graph_create"),
    }
}

fn distributed(comm: &Comm) -> Result<(&Neighbours, Option<&[Vec<c_int>; 2]>)> {
    match comm.topology()? {
        Topology { kind: Kind::Distributed(weights), neighbours } => {
            Ok((neighbours, weights.as_ref()))
        }
        _ => fail!(MPI_ERR_TOPOLOGY, "the communicator's topology is not a distributed graph"),
    }
}

fn read_edges(
    comm: &Comm,
    count: usize,
    ranks: &Ptr<c_int>,
    weights: &Ptr<c_int>,
) -> Result<Edges> {
    let weights = if !weights.is_unweighted() { weights.slice(count)? } else { &[] };
    let edge = |(at, &rank)| Ok((comm.peer(rank)?, weights.get(at).copied().unwrap_or(1)));
    ranks.slice(count)?.iter().enumerate().map(edge).collect()
}

fn publish(comm: &Comm, edges: [Edges; 2], is_weighted: bool, new: Ptr<MPI_Comm>) -> Result {
    let [(sources, incoming), (destinations, outgoing)]: [(Vec<_>, Vec<_>); 2] =
        edges.map(|edges| edges.into_iter().unzip());
    let kind = Kind::Distributed(is_weighted.then_some([incoming, outgoing]));
    let topology = Topology { kind, neighbours: Neighbours::new(sources, destinations) };
    comm.publish(Some((comm.wire.duplicate().wait()?, Some(topology))), new)
}

/// Tells both ends of each edge, and returns this rank's incoming and outgoing edges.
fn distribute(comm: &Comm, starts: &[Rank], ends: &Edges) -> Result<[Edges; 2]> {
    let mut news: Vec<Vec<(bool, Rank, c_int)>> = vec![Vec::new(); comm.wire.size()];
    for (&from, &(to, weight)) in starts.iter().zip(ends) {
        news[to].push((false, from, weight));
        news[from].push((true, to, weight));
    }
    let layout = Layout::from_counts(news.iter().map(Vec::len));
    let mut edges = [Edges::new(), Edges::new()];
    for heard in comm.wire.alltoallv_alloc(news.concat(), &layout).wait()?.1 {
        for (is_outgoing, rank, weight) in heard {
            edges[usize::from(is_outgoing)].push((rank, weight));
        }
    }
    Ok(edges)
}

fn as_ints(values: &[usize]) -> impl Iterator<Item = c_int> {
    values.iter().map(|&value| value as c_int)
}

export!(
    fn MPI_Graph_create(
        comm: MPI_Comm,
        nodes: c_int,
        ends: Ptr<c_int>,
        edges: Ptr<c_int>,
        _may_reorder: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let (comm, graph) = (communicator::get(comm)?, Whole::read(nodes, &ends, &edges)?);
        let made = lowest(&comm, graph.ends.len())?.map(|wire| {
            let own = || graph.edges_of(wire.rank()).iter().copied();
            let neighbours = Neighbours::new(own(), own());
            (wire, Some(Topology { kind: Kind::Graph(graph), neighbours }))
        });
        comm.publish(made, new)
    }

    fn MPI_Graph_map(
        comm: MPI_Comm,
        nodes: c_int,
        _ends: Ptr<c_int>,
        _edges: Ptr<c_int>,
        rank: Ptr<c_int>,
    ) -> Result {
        rank.set(
            place(&*communicator::get(comm)?, entries(nodes)?)?.map_or(Ok(MPI_UNDEFINED), int)?,
        )
    }

    fn MPI_Graphdims_get(comm: MPI_Comm, nodes: Ptr<c_int>, edges: Ptr<c_int>) -> Result {
        let comm = communicator::get(comm)?;
        nodes.set(int(whole(&comm)?.ends.len())?)?;
        edges.set(int(whole(&comm)?.edges.len())?)
    }

    fn MPI_Graph_get(
        comm: MPI_Comm,
        room_for_ends: c_int,
        room_for_edges: c_int,
        ends: Ptr<c_int>,
        edges: Ptr<c_int>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        write_some(ends, room_for_ends, as_ints(&whole(&comm)?.ends))?;
        write_some(edges, room_for_edges, as_ints(&whole(&comm)?.edges))
    }

    fn MPI_Graph_neighbors_count(comm: MPI_Comm, rank: c_int, count: Ptr<c_int>) -> Result {
        let comm = communicator::get(comm)?;
        count.set(int(whole(&comm)?.edges_of(comm.peer(rank)?).len())?)
    }

    fn MPI_Graph_neighbors(comm: MPI_Comm, rank: c_int, room: c_int, ranks: Ptr<c_int>) -> Result {
        let comm = communicator::get(comm)?;
        write_some(ranks, room, as_ints(whole(&comm)?.edges_of(comm.peer(rank)?)))
    }

    fn MPI_Dist_graph_create_adjacent(
        comm: MPI_Comm,
        incoming: c_int,
        sources: Ptr<c_int>,
        source_weights: Ptr<c_int>,
        outgoing: c_int,
        destinations: Ptr<c_int>,
        destination_weights: Ptr<c_int>,
        _hints: MPI_Info,
        _may_reorder: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        let incoming = read_edges(&comm, entries(incoming)?, &sources, &source_weights)?;
        let outgoing = read_edges(&comm, entries(outgoing)?, &destinations, &destination_weights)?;
        publish(&comm, [incoming, outgoing], !source_weights.is_unweighted(), new)
    }

    fn MPI_Dist_graph_create(
        comm: MPI_Comm,
        count: c_int,
        sources: Ptr<c_int>,
        degrees: Ptr<c_int>,
        destinations: Ptr<c_int>,
        weights: Ptr<c_int>,
        _hints: MPI_Info,
        _may_reorder: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let (comm, count, mut starts) = (communicator::get(comm)?, entries(count)?, Vec::new());
        for (&source, &degree) in sources.slice(count)?.iter().zip(degrees.slice(count)?) {
            starts.resize(starts.len() + entries(degree)?, comm.peer(source)?);
        }
        let ends = read_edges(&comm, starts.len(), &destinations, &weights)?;
        publish(&comm, distribute(&comm, &starts, &ends)?, !weights.is_unweighted(), new)
    }

    fn MPI_Dist_graph_neighbors_count(
        comm: MPI_Comm,
        incoming: Ptr<c_int>,
        outgoing: Ptr<c_int>,
        weighted: Ptr<c_int>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        let (neighbours, weights) = distributed(&comm)?;
        incoming.set(int(neighbours.sources().len())?)?;
        outgoing.set(int(neighbours.destinations().len())?)?;
        weighted.set(weights.is_some().into())
    }

    fn MPI_Dist_graph_neighbors(
        comm: MPI_Comm,
        incoming: c_int,
        sources: Ptr<c_int>,
        source_weights: Ptr<c_int>,
        outgoing: c_int,
        destinations: Ptr<c_int>,
        destination_weights: Ptr<c_int>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        let (neighbours, weights) = distributed(&comm)?;
        let sides = [
            (incoming, sources, source_weights, neighbours.sources()),
            (outgoing, destinations, destination_weights, neighbours.destinations()),
        ];
        for (side, (room, ranks, their_weights, known)) in sides.into_iter().enumerate() {
            write_some(ranks, room, known.iter().flatten().map(|&rank| rank as c_int))?;
            if let Some(weights) = weights.filter(|_| !their_weights.is_unweighted()) {
                write_some(their_weights, room, weights[side].iter().copied())?;
            }
        }
        Ok(())
    }
);
