//! The other ranks of this host that move bulk through its NIC.
//!
//! Their bytes stand in the same queue as this rank's small messages, so they must hear of those.

use std::time::{Duration, Instant};

use super::window::{LOW_LATENCY_PERIOD, is_run};
use crate::base::Rank;

/// A rank that streams says so this often, and is forgotten after twice as long.
const STREAMING_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Neighbours {
    /// Each with when it last said so.
    streaming: Vec<(Rank, Instant)>,
    /// When this rank last said so.
    announced_at: Option<Instant>,
    /// When they were last asked for a short queue, by this rank or by another.
    pub asked_at: Option<Instant>,
    last_small: Option<Instant>,
}

impl Neighbours {
    #[inline(always)]
    pub fn are_streaming(&self) -> bool {
        !self.streaming.is_empty()
    }

    pub fn streams(&self) -> usize {
        self.streaming.len()
    }

    pub fn note_streaming(&mut self, peer: Rank, now: Instant) {
        self.streaming.retain(|&(other, _)| other != peer);
        self.streaming.push((peer, now));
    }

    pub fn forget_silent(&mut self, now: Instant) {
        self.streaming.retain(|&(_, at)| now < at + 2 * STREAMING_PERIOD);
    }

    /// Whether it is time to tell them that this rank streams.
    pub fn take_turn_to_announce(&mut self, now: Instant) -> bool {
        take_turn(&mut self.announced_at, STREAMING_PERIOD, now)
    }

    /// Notes a small message, and returns those that it is time to ask for a short queue.
    pub fn take_turn_to_ask(&mut self, now: Instant) -> Vec<Rank> {
        if !is_run(&mut self.last_small, now)
            || !take_turn(&mut self.asked_at, LOW_LATENCY_PERIOD / 2, now)
        {
            return Vec::new();
        }
        self.forget_silent(now);
        self.streaming.iter().map(|&(peer, _)| peer).collect()
    }
}

/// Whether a period has passed since `last`, which then becomes `now`.
pub(crate) fn take_turn(last: &mut Option<Instant>, period: Duration, now: Instant) -> bool {
    let is_due = last.is_none_or(|at| now > at + period);
    if is_due {
        *last = Some(now);
    }
    is_due
}
