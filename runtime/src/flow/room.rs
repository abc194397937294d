//! Sharing a receive buffer that drops what doesn't fit among the peers' large eager messages.
//!
//! Every peer may always fill an even share. Where that is too small for an eager message, half of the
//! buffer is kept back, and *lent* to peers that had to announce one. So a rank's few regular partners
//! still send eagerly, and a crowd waits for grants. A loan ends by itself, so a silent peer keeps none.

use std::time::{Duration, Instant};

use crate::base::{Map, Rank};

/// Renewing a loan costs one message a round trip.
const TERM: Duration = Duration::from_secs(1);
/// The borrower's term begins later, and its last message has yet to arrive then.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
struct Loan {
    bytes: usize,
    until: Instant,
}

pub(crate) struct Room {
    /// Peers are taken to have buffers like ours.
    share: usize,
    pool: usize,
    lent: Map<Rank, Loan>,
    borrowed: Map<Rank, Loan>,
}

impl Room {
    pub fn new(buffer: usize, peers: usize, eager_limit: usize) -> Self {
        let pool = if buffer / peers >= eager_limit { 0 } else { buffer / 2 };
        Self {
            share: (buffer - pool) / peers,
            pool,
            lent: Map::default(),
            borrowed: Map::default(),
        }
    }

    /// Whether this many bytes may be on their way to the peer.
    pub fn admits(&self, peer: Rank, bytes: usize, now: Instant) -> bool {
        let loan = || self.borrowed.get(&peer).filter(|loan| now < loan.until);
        bytes <= self.share || loan().is_some_and(|loan| bytes - self.share <= loan.bytes)
    }

    pub fn borrow(&mut self, peer: Rank, bytes: usize, now: Instant) {
        self.borrowed.insert(peer, Loan { bytes, until: now + TERM });
    }

    /// Returns a new loan for a peer that has had to announce `len` bytes, if there is room for one.
    pub fn lend(&mut self, peer: Rank, len: usize, now: Instant) -> Option<usize> {
        if self.pool == 0 {
            return None;
        }
        self.lent.retain(|_, loan| now < loan.until + GRACE);
        let held = self.lent.get(&peer).filter(|loan| now < loan.until).map_or(0, |it| it.bytes);
        let needed = len.saturating_sub(self.share);
        // In an exchange, the next message leaves before the last is acked. Others must get some too.
        let wanted = (needed.max(held) + len).min(needed.max(self.pool / 2));
        let others = self.lent.iter().filter(|(other, _)| **other != peer);
        let free = self.pool - others.map(|(_, loan)| loan.bytes).sum::<usize>();
        let bytes = wanted.min(free);
        (bytes >= needed && bytes > held).then(|| {
            self.lent.insert(peer, Loan { bytes, until: now + TERM });
            bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_loans_never_exceed_the_buffer_and_a_silent_peers_loan_passes_on() {
        let (mut room, start) = (Room::new(200_000, 25, 64_000), Instant::now());
        assert!(room.admits(1, 4000, start) && !room.admits(1, 4001, start));
        let loans = Vec::from_iter((1..=25).filter_map(|peer| room.lend(peer, 34_000, start)));
        assert_eq!(loans, [50_000; 2]);
        assert_eq!(room.lend(1, 34_000, start), None);
        assert_eq!(room.lend(1, 34_000, start + TERM), Some(50_000));
        assert_eq!(room.lend(9, 34_000, start + TERM), None);
        assert_eq!(room.lend(9, 34_000, start + TERM + GRACE), Some(50_000));
    }

    #[test]
    fn a_loan_counts_for_its_lender_and_its_term() {
        let (mut room, start) = (Room::new(200_000, 25, 64_000), Instant::now());
        room.borrow(1, 30_000, start);
        assert!(room.admits(1, 34_000, start) && !room.admits(1, 34_001, start));
        assert!(!room.admits(2, 34_000, start) && !room.admits(1, 34_000, start + TERM));
    }
}
