//! The largest datagram that reaches a peer.
//!
//! A size is used only after a padded probe of that size was echoed, so a path that silently drops
//! jumbo frames costs nothing. A search tries the route's own size first, and then narrows the gap
//! between what passes and what doesn't, to the byte. If the size in use stops arriving, it starts again.

use super::wire::DATA_OVERHEAD;
use super::{MILLISECOND, Nanos, SECOND};

/// Fits every path that can carry IPv6, as in QUIC.
pub const BASE_SIZE: usize = 1200;
/// A jumbo frame of 9000 bytes, less the headers of IPv4 and UDP.
pub const MAX_SIZE: usize = 8972;
/// The same for a standard frame, over IPv6 and IPv4. Most switches that drop jumbo frames pass these.
const STANDARD_SIZES: [usize; 2] = [1452, 1472];

/// Each round cuts the gap into this many parts, so that seven rounds close any.
const PARTS: usize = 4;

/// Searches repeat, since probes get lost too, at pauses that grow fourfold between these.
const FIRST_PAUSE: Nanos = 2 * MILLISECOND;
const LAST_PAUSE: Nanos = 60 * SECOND;

/// Rounds in a row that lose large datagrams and deliver none as large. By chance, with 1% of
/// loss, that is one round in a million, and costs a round trip at the base size.
const MAX_STRIKES: u8 = 3;

/// The longest payloads among the datagrams that one ack settled.
#[derive(Debug, Default)]
pub struct SettledSizes {
    pub delivered: usize,
    pub lost: usize,
}

#[derive(Debug)]
pub struct PathMtu {
    /// What the route's first hop carries.
    first_hop: usize,
    proven: usize,
    /// While a search lasts, the sizes of its last round, with the least that failed before.
    tried: Vec<usize>,
    strikes: u8,
    /// The shortest payload whose loss was a strike.
    suspect: usize,
    next_round: Nanos,
    pause: Nanos,
}

impl PathMtu {
    pub fn new(first_hop: usize) -> Self {
        Self {
            first_hop,
            proven: BASE_SIZE,
            tried: Vec::new(),
            strikes: 0,
            suspect: usize::MAX,
            next_round: 0,
            pause: FIRST_PAUSE,
        }
    }

    pub fn size(&self) -> usize {
        self.proven
    }

    /// The sizes to probe now, which have failed if no echo comes within `timeout`. Asked only when
    /// there is more to send than fits a datagram.
    pub fn search(&mut self, now: Nanos, timeout: Nanos) -> Vec<usize> {
        if now < self.next_round {
            return Vec::new();
        }
        let proven = self.proven;
        let failed = self.tried.drain(..).filter(|&size| size > proven).min();
        if failed == Some(proven + 1) || proven == MAX_SIZE {
            self.next_round = now + self.pause;
            self.pause = (4 * self.pause).min(LAST_PAUSE);
            return Vec::new();
        }
        // The kernel refuses what the first hop can't carry, so those cost the network nothing.
        let mut sizes = vec![proven + 1];
        match failed {
            None => sizes.extend([self.first_hop, self.first_hop + 1, MAX_SIZE]),
            Some(failed) => {
                sizes.extend((1..PARTS).map(|part| proven + (failed - proven) * part / PARTS));
                sizes.extend(STANDARD_SIZES);
            }
        }
        sizes.retain(|size| (proven + 1..failed.unwrap_or(MAX_SIZE + 1)).contains(size));
        sizes.sort_unstable();
        sizes.dedup();
        self.tried.extend(sizes.iter().copied().chain(failed));
        self.next_round = now + timeout.max(FIRST_PAUSE);
        sizes
    }

    pub fn echoed(&mut self, size: usize) {
        self.proven = self.proven.max(size.min(MAX_SIZE));
    }

    pub fn observe(&mut self, sizes: &SettledSizes) {
        if sizes.delivered >= self.suspect {
            (self.strikes, self.suspect) = (0, usize::MAX);
        }
        if sizes.lost > sizes.delivered && sizes.lost + DATA_OVERHEAD > BASE_SIZE {
            (self.strikes, self.suspect) = (self.strikes + 1, self.suspect.min(sizes.lost));
            if self.strikes == MAX_STRIKES {
                *self = Self::new(self.first_hop);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the size that one search finds, and how many probes left the host.
    fn search(first_hop: usize, carried: usize) -> (usize, usize) {
        let (mut path, mut probes) = (PathMtu::new(first_hop), 0);
        for round in 0..10 {
            let sizes = path.search(round * FIRST_PAUSE, 0);
            if sizes.is_empty() {
                break;
            }
            probes += sizes.iter().filter(|&&size| size <= first_hop).count();
            sizes.into_iter().filter(|&size| size <= carried).for_each(|size| path.echoed(size));
        }
        (path.size(), probes)
    }

    #[test]
    fn every_size_is_found_to_the_byte_and_the_routes_own_at_once() {
        for size in BASE_SIZE..=MAX_SIZE {
            assert!(matches!(search(size, size), (found, ..=2) if found == size), "{size}");
            assert!(matches!(search(MAX_SIZE, size), (found, ..=36) if found == size), "{size}");
        }
    }
}
