//! The ranks that an algorithm runs on, and which of them share a host.

use std::hash::Hash;
use std::sync::Arc;

use super::Planning;
use crate::base::{Map, Rank};

/// A communicator's ranks, or some of them in some order. Every member works out the same team.
#[derive(Debug)]
pub(crate) struct Team {
    pub(super) rank: Rank,
    pub(super) peers: Vec<Rank>,
    /// Each rank's host, numbered in order of appearance.
    hosts: Vec<u32>,
    pub(super) host_count: usize,
    /// The most ranks on one host.
    pub(super) crowd: usize,
    pub(super) planning: Arc<Planning>,
}

impl Team {
    /// Takes each rank's peer and host.
    pub fn new<H: Hash + Eq>(
        rank: Rank,
        members: impl Iterator<Item = (Rank, H)>,
        planning: Arc<Planning>,
    ) -> Self {
        let (mut numbers, mut crowd) = (Map::<H, (u32, usize)>::default(), 0);
        let numbered = members.map(|(peer, host)| {
            let next = numbers.len() as u32;
            let (number, ranks) = numbers.entry(host).or_insert((next, 0));
            *ranks += 1;
            crowd = crowd.max(*ranks);
            (peer, *number)
        });
        let (peers, hosts) = numbered.unzip();
        Self { rank, peers, hosts, host_count: numbers.len(), crowd, planning }
    }

    pub(super) fn size(&self) -> usize {
        self.peers.len()
    }

    /// See [`Planning::piece_scale`].
    pub(super) fn piece_scale(&self) -> usize {
        if self.host_count > 1 { self.planning.piece_scale() } else { 1 }
    }

    /// These ranks in this order, if this rank is among them.
    pub(super) fn of(&self, ranks: &[Rank]) -> Option<Self> {
        let rank = ranks.iter().position(|&rank| rank == self.rank)?;
        let members = ranks.iter().map(|&rank| (self.peers[rank], self.hosts[rank]));
        Some(Self::new(rank, members, self.planning.clone()))
    }

    pub(super) fn host(&self, rank: Rank) -> u32 {
        self.hosts[rank]
    }

    /// Whether going host by host keeps the ranks in order.
    pub(super) fn is_ordered_by_host(&self) -> bool {
        self.hosts.is_sorted()
    }

    /// All ranks, host by host.
    pub(super) fn by_host(&self) -> Vec<Rank> {
        let mut ranks: Vec<_> = (0..self.size()).collect();
        ranks.sort_by_key(|&rank| self.hosts[rank]);
        ranks
    }

    /// All ranks host by host, starting with `root`.
    pub(super) fn by_host_from(&self, root: Rank) -> Vec<Rank> {
        let mut ranks: Vec<_> = (0..self.size()).collect();
        let (home, host) = (self.hosts[root], |rank: Rank| self.hosts[rank]);
        ranks.sort_by_key(|&rank| (rank != root, host(rank) != home, host(rank)));
        ranks
    }

    /// The ranks on this rank's host.
    pub fn locals(&self) -> Vec<Rank> {
        (0..self.size()).filter(|&rank| self.hosts[rank] == self.hosts[self.rank]).collect()
    }

    /// One rank for each host: `root` for its own, and otherwise the first.
    pub(super) fn leaders(&self, root: Rank) -> Vec<Rank> {
        let mut leaders = vec![0; self.host_count];
        for rank in (0..self.size()).rev().chain([root]) {
            leaders[self.hosts[rank] as usize] = rank;
        }
        leaders
    }
}
