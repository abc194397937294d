//! The largest datagram that reaches a peer.
//!
//! A size is used only after a padded probe of that size was echoed, so a path that silently drops
//! jumbo frames costs nothing. If the size in use stops arriving, the search starts again.

use super::wire::DATA_OVERHEAD;
use super::{MILLISECOND, Nanos, SECOND};

/// Fits every path that can carry IPv6, as in QUIC.
pub const BASE_SIZE: usize = 1200;
pub const MAX_SIZE: usize = 8972;

/// UDP payloads for MTUs of 1400 (tunnels), 1450 (VXLAN), 1500 and 9000, over IPv6 and IPv4.
const SIZES: [usize; 8] = [BASE_SIZE, 1352, 1402, 1422, 1452, 1472, 8952, MAX_SIZE];

/// Searches repeat, since probes get lost too, at pauses that grow fourfold between these.
const FIRST_PAUSE: Nanos = 2 * MILLISECOND;
const LAST_PAUSE: Nanos = 60 * SECOND;

/// Rounds in a row that lose datagrams of the size in use and deliver none. By chance, with 1% of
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
    /// Index in `SIZES` of the size in use.
    proven: usize,
    strikes: u8,
    next_search: Nanos,
    pause: Nanos,
}

impl PathMtu {
    pub fn new() -> Self {
        Self { proven: 0, strikes: 0, next_search: 0, pause: FIRST_PAUSE }
    }

    pub fn size(&self) -> usize {
        SIZES[self.proven]
    }

    /// The sizes to probe now. Asked only when there is more to send than fits a datagram.
    pub fn search(&mut self, now: Nanos) -> &'static [usize] {
        if now < self.next_search {
            return &[];
        }
        self.next_search = now + self.pause;
        self.pause = (4 * self.pause).min(LAST_PAUSE);
        &SIZES[self.proven + 1..]
    }

    pub fn echoed(&mut self, size: usize) {
        if let Some(index) = SIZES.iter().position(|&known| known == size) {
            self.proven = self.proven.max(index);
        }
    }

    pub fn observe(&mut self, sizes: &SettledSizes) {
        let Some(smaller) = SIZES[..self.proven].last() else { return };
        if sizes.delivered + DATA_OVERHEAD > *smaller {
            self.strikes = 0;
        } else if sizes.lost + DATA_OVERHEAD > *smaller {
            self.strikes += 1;
            if self.strikes == MAX_STRIKES {
                *self = Self::new();
            }
        }
    }
}
