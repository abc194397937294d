//! Predicts each algorithm's time, to choose among them.
//!
//! A choice uses only values that all ranks share, never a local measurement, and only arithmetic
//! that rounds alike everywhere. It needs to be right only about where two algorithms cross.

use std::ops::RangeInclusive;

use super::chain;
use super::pairwise::OVERLAP;
use crate::base::SMALL;
use crate::collective::Team;
use crate::wire::Algorithm::*;
use crate::wire::{Algorithm, Kind};

/// All times are in microseconds.
#[derive(Clone, Copy)]
struct Link {
    /// From the end of a send to the start of its receive.
    latency: f64,
    /// What one message costs the rank that sends it, or receives it.
    overhead: f64,
    per_byte: f64,
}

/// Ethernet through a switch, at a gigabit. Two ranks on a link with no delay swap 8 bytes in
/// 13-19 us, nearly all of it in one send and one receive.
const SOCKETS: Link = Link { latency: 15.0, overhead: 8.0, per_byte: 1.0 / 120.0 };
/// The same by RDMA. These are the makers' figures, and not measured.
const RDMA: Link = Link { latency: 2.0, overhead: 0.5, ..SOCKETS };
/// Shared memory: half a microsecond from end to end, and 5 GB/s.
const HOST: Link = Link { latency: 0.3, overhead: 0.15, per_byte: 1.0 / 5000.0 };
/// The same where a receiver must first wait for its turn on a core. With 8 ranks on 2 cores, an
/// 8 B allreduce took 29 us in the two hops of a flat tree, and 55 in the three of doubling.
const SHARED_CORES: Link = Link { latency: 12.0, overhead: 0.4, ..HOST };

/// The time lost when long blocks go to several ranks with no phases, since they meet at some
/// receivers while others' links idle.
const COLLISIONS: f64 = 0.5;

/// Where cells are used. Shorter messages go eagerly, and past the others a schedule grows too large.
const CELL_LENGTHS: RangeInclusive<usize> = 16 << 10..=64 << 20;
const CELL_RANKS: usize = 32;

const ALL: [Algorithm; 12] = [
    Direct,
    Doubling,
    Dissemination,
    Flat,
    Binomial,
    Halving,
    Bruck,
    Chain,
    Ring,
    Pairwise,
    Hosts,
    Cells,
];

#[derive(Clone, Copy)]
struct Model {
    ranks: usize,
    hosts: usize,
    crowd: usize,
    local: Link,
    network: Link,
    piece_scale: usize,
    /// Ranks that are alone on their hosts share cores, as containers on one machine do.
    one_machine: bool,
    commutes: bool,
    ordered_by_host: bool,
}

pub(in crate::collective) fn available(team: &Team, kind: Kind, commutes: bool) -> Vec<Algorithm> {
    let model = Model::new(team, commutes);
    ALL.into_iter().filter(|&algorithm| model.cost(kind, algorithm, 0).is_some()).collect()
}

/// The algorithms that can run a collective on some team.
pub(in crate::collective) fn suited_to(kind: Kind) -> Vec<Algorithm> {
    available(&Team::new(0, [(0, 0), (1, 0)].into_iter(), Default::default()), kind, true)
}

pub(super) fn cheapest(team: &Team, kind: Kind, commutes: bool, len: usize) -> Algorithm {
    Model::new(team, commutes).best(kind, len).0
}

impl Model {
    fn new(team: &Team, commutes: bool) -> Self {
        let (ranks, hosts, crowd) = (team.size(), team.host_count, team.crowd);
        let (planning, ordered_by_host) = (&team.planning, team.is_ordered_by_host());
        let local = if planning.shared_cores { SHARED_CORES } else { HOST };
        let mut network = if planning.is_rdma { RDMA } else { SOCKETS };
        network.per_byte *= 1e9 / planning.usable_speed() as f64;
        let (one_machine, piece_scale) = (planning.shared_cores && crowd == 1, team.piece_scale());
        Self {
            ranks,
            hosts,
            crowd,
            local,
            network,
            piece_scale,
            one_machine,
            commutes,
            ordered_by_host,
        }
    }

    fn best(&self, kind: Kind, len: usize) -> (Algorithm, f64) {
        let cost = |it| Some((it, self.cost(kind, it, len)? + self.queueing(kind, it, len)));
        let costs = ALL.into_iter().filter_map(cost);
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("every collective has an algorithm")
    }

    /// On one machine, short messages take their turns on the cores, so their total counts and not
    /// the longest chain. With 8 hosts on 2 cores, an 8 B allgather took 300 us in the 14 messages
    /// of a flat tree, and 500 in Bruck's 24.
    fn queueing(&self, kind: Kind, algorithm: Algorithm, len: usize) -> f64 {
        use Kind::*;
        if !self.one_machine || len > SMALL {
            return 0.0;
        }
        let (p, rounds) = (self.ranks, self.ranks.next_power_of_two().ilog2() as usize);
        let messages = match (algorithm, kind) {
            (_, Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv) | (Chain, _) => p - 1,
            (Flat | Binomial, _) => 2 * (p - 1),
            (Dissemination | Doubling | Bruck, _) => p * rounds,
            (Halving, _) => 2 * p * rounds,
            (Direct | Pairwise | Ring | Hosts | Cells, _) => p * (p - 1),
        };
        messages as f64 * (self.network.latency + 2.0 * self.network.overhead)
    }

    /// `None` if the algorithm can't run this collective.
    fn cost(&self, kind: Kind, algorithm: Algorithm, len: usize) -> Option<f64> {
        use Kind::*;
        let Link { latency, overhead, per_byte } =
            if self.hosts > 1 { self.network } else { self.local };
        let (p, others) = (self.ranks as f64, self.ranks as f64 - 1.0);
        let (hop, wire) = (latency + 2.0 * overhead, len as f64 * per_byte);
        // Ranks that all send at once share their host's link.
        let shared = wire * if self.hosts > 1 { self.crowd as f64 } else { 1.0 };
        let rounds = f64::from(self.ranks.next_power_of_two().ilog2());
        let (doublings, folds) = match self.ranks.is_power_of_two() {
            true => (rounds, 0.0),
            false => (rounds - 1.0, 2.0),
        };
        let fan = |wire: f64| latency + overhead + others * (overhead + wire);
        let one_way = |algorithm, wire: f64, shared: f64| match algorithm {
            Flat => fan(wire),
            _ => rounds * (hop + shared),
        };
        let blocks_one_way = match algorithm {
            Flat => fan(wire),
            _ => rounds * hop + others * wire + p / 2.0 * wire,
        };
        let phased = latency + others * (2.0 * overhead + shared);
        let long = len > OVERLAP * self.piece_scale / 2;
        let collisions = if long { (others - 1.0) * shared * COLLISIONS } else { 0.0 };
        // Only a pipeline hides the copying or reducing.
        let local = len as f64 * HOST.per_byte;
        Some(match (kind, algorithm) {
            (Barrier | Broadcast | Reduce | Allreduce | Allgather | Allgatherv, Hosts) => {
                return (self.commutes || self.ordered_by_host).then(|| self.by_hosts(kind, len));
            }
            (Broadcast | Reduce | Allreduce | Allgather | Allgatherv, Cells) => {
                let is_possible = self.hosts == 1 && (2..=CELL_RANKS).contains(&self.ranks);
                // Between two ranks, a message that is only moved is read in place with one copy.
                let gains = self.ranks > 2 || matches!(kind, Reduce | Allreduce);
                let suits = gains && CELL_LENGTHS.contains(&len);
                return is_possible.then_some(if suits { wire } else { f64::INFINITY });
            }
            (Barrier, Dissemination) => rounds * hop,
            (Barrier | Allreduce, Flat | Binomial) => 2.0 * one_way(algorithm, wire, shared),
            (Broadcast | Reduce, Flat | Binomial) => one_way(algorithm, wire, shared),
            (Broadcast | Reduce | Scan | ExclusiveScan, Chain) => {
                let segments = chain::segments(len, self.ranks, self.piece_scale) as f64;
                others * (hop + wire / segments) + (segments - 1.0) * (overhead + wire / segments)
            }
            (Allreduce, Doubling) => (doublings + folds) * (hop + shared) + doublings * local,
            (Allreduce, Halving) => {
                let kept = 1.0 - 1.0 / (1 << self.ranks.ilog2()) as f64;
                2.0 * (doublings * hop + kept * shared) + local + folds * (hop + shared)
            }
            (Allreduce, Ring) if self.commutes => 2.0 * others * (hop + wire / p),
            (Scan | ExclusiveScan, Doubling) => rounds * (hop + shared),
            (Gather | Scatter, Flat | Binomial) => blocks_one_way,
            (Gatherv | Scatterv, Flat) => blocks_one_way,
            (Allgather | Allgatherv | ReduceScatter | ReduceScatterv, Flat | Binomial) => {
                blocks_one_way + one_way(algorithm, p * wire, p * shared)
            }
            (Allgather | Allgatherv | ReduceScatter | ReduceScatterv, Direct) => {
                phased + collisions
            }
            (Allgather | Allgatherv | ReduceScatter | ReduceScatterv, Ring) if self.commutes => {
                others * (hop + wire)
            }
            (Allgather | Allgatherv, Bruck) => {
                rounds * hop + others * shared + p * local + collisions
            }
            (Alltoall, Bruck) => rounds * (hop + p / 2.0 * shared),
            (Alltoall, Direct) => phased + collisions,
            // No length is shared, and the phases hold only long blocks back.
            (Alltoallv, Direct) => f64::INFINITY,
            (Alltoall | Alltoallv | Exchange, Pairwise) => phased,
            _ => return None,
        })
    }

    fn by_hosts(&self, kind: Kind, len: usize) -> f64 {
        if self.hosts == 1 || self.crowd == 1 {
            return f64::INFINITY;
        }
        let leaders = Self { ranks: self.hosts, crowd: 1, ..*self };
        let local = |kind, len| {
            Self { ranks: self.crowd, hosts: 1, piece_scale: 1, ..*self }.best(kind, len).1
        };
        match kind {
            Kind::Allgather | Kind::Allgatherv => {
                let spread = local(Kind::Broadcast, len * self.ranks);
                local(Kind::Gather, len) + leaders.best(kind, len * self.crowd).1 + spread
            }
            _ => leaders.best(kind, len).1 + local(kind, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::Planning;

    fn choices<const N: usize>(planning: Planning, of: [(Kind, usize); N]) -> [Algorithm; N] {
        let team = Team::new(0, (0..8).map(|rank| (rank, rank)), planning.into());
        of.map(|(kind, len)| cheapest(&team, kind, true, len))
    }

    #[test]
    fn hosts_that_share_cores_send_the_fewest_short_messages() {
        let of = [(Kind::Barrier, 0), (Kind::Allreduce, 8), (Kind::Allreduce, 4 << 20)];
        let choose = |shared_cores| choices(Planning { shared_cores, ..Planning::default() }, of);
        assert_eq!(choose(false), [Dissemination, Doubling, Ring]);
        assert_eq!(choose(true), [Flat, Flat, Ring]);
    }

    #[test]
    fn a_faster_link_takes_fewer_hops_for_the_same_length() {
        let of = [(Kind::Allreduce, 16 << 10), (Kind::Broadcast, 64 << 10)];
        let choose = |link_speed| choices(Planning { link_speed, ..Planning::default() }, of);
        assert_eq!(choose(1_000_000_000), [Halving, Chain]);
        assert_eq!(choose(100_000_000_000), [Doubling, Binomial]);
    }
}
