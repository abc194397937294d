//! What is known of one connection's last packets, and of its losses.

use std::time::{Duration, Instant};

use super::kernel;

/// How long a peer has to say that a retransmit was needless.
const DOUBT: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Tails {
    pub ends: [Tail; 2],
    pub losses: Losses,
    pub has_short_timeouts: bool,
}

impl Tails {
    pub fn is_watched(&self) -> bool {
        self.ends.iter().any(|tail| tail.due.is_some())
    }
}

/// The retransmits that were needed.
#[derive(Default)]
pub(super) struct Losses {
    known: u32,
    /// Since when there seem to be more. Reordering causes retransmits too, until the peer says so.
    suspected_at: Option<Instant>,
}

impl Losses {
    pub fn have_grown(&mut self, counters: &kernel::Counters, now: Instant) -> bool {
        let count = counters.retransmits.saturating_sub(counters.needless);
        if count <= self.known {
            self.suspected_at = None;
            return false;
        }
        let is_sure = now >= *self.suspected_at.get_or_insert(now) + DOUBT;
        if is_sure {
            *self = Self { known: count, suspected_at: None };
        }
        is_sure
    }
}

#[derive(Default)]
pub(super) struct Tail {
    /// When to look at it, while it is watched.
    pub due: Option<Instant>,
    pub pause: Duration,
    /// The next write is the padding that was asked for, which starts no new tail.
    pub is_padding: bool,
    /// The bytes that had got through at the last look.
    pub delivered: Option<u64>,
}
