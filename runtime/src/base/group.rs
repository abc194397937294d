//! The ranks of a communicator.

use super::{Map, Rank};

/// Translates between a communicator's ranks and peers, which are ranks of the whole job.
#[derive(Debug)]
pub(crate) struct Group {
    /// Keeps this communicator's messages apart from all others. Never reused.
    pub context: u64,
    /// This process's rank in the group.
    pub rank: Rank,
    peers: Box<[Rank]>,
    /// Only the peers whose rank differs from their own number.
    renumbered: Map<Rank, Rank>,
}

impl Group {
    pub fn new(context: u64, rank: Rank, peers: Box<[Rank]>) -> Self {
        let pairs = peers.iter().copied().zip(0..);
        let renumbered = pairs.filter(|(peer, rank)| peer != rank).collect();
        Self { context, rank, peers, renumbered }
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// The members, in rank order.
    pub fn peers(&self) -> &[Rank] {
        &self.peers
    }

    #[inline]
    pub fn rank_of(&self, peer: Rank) -> Option<Rank> {
        match self.peers.get(peer) {
            Some(&same) if same == peer => Some(peer),
            _ => self.renumbered.get(&peer).copied(),
        }
    }
}
