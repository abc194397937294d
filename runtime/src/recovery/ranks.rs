//! A set of ranks that is small enough to send: 512 bytes hold the largest job.

use serde::{Deserialize, Serialize};

use crate::base::Rank;

/// A set of ranks of the whole job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankSet(Vec<u8>);

impl RankSet {
    /// Adds a rank.
    pub fn insert(&mut self, rank: Rank) {
        self.0.resize(self.0.len().max(rank / 8 + 1), 0);
        self.0[rank / 8] |= 1 << (rank % 8);
    }

    /// Removes a rank, and returns whether it was there.
    pub fn remove(&mut self, rank: Rank) -> bool {
        let found = self.contains(rank);
        if found {
            self.0[rank / 8] &= !(1 << (rank % 8));
        }
        while self.0.pop_if(|byte| *byte == 0).is_some() {}
        found
    }

    /// Whether it holds the rank.
    pub fn contains(&self, rank: Rank) -> bool {
        self.0.get(rank / 8).is_some_and(|byte| byte >> (rank % 8) & 1 == 1)
    }

    /// Whether it holds no rank.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    /// The ranks, rising.
    pub fn iter(&self) -> impl Iterator<Item = Rank> + Clone {
        let used = self.0.iter().enumerate().filter(|&(_, &byte)| byte != 0);
        used.flat_map(|(at, _)| 8 * at..8 * at + 8).filter(|&rank| self.contains(rank))
    }
}

impl Extend<Rank> for RankSet {
    fn extend<I: IntoIterator<Item = Rank>>(&mut self, ranks: I) {
        ranks.into_iter().for_each(|rank| self.insert(rank));
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut set = Self::default();
        set.extend(ranks);
        set
    }
}
