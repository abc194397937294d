//! One lane's measure of the round trip, smoothed as in RFC 6298.

use super::{MICROSECOND, MILLISECOND, Nanos};

/// The timeout before any measurement: long for a LAN, and a wrong guess costs one datagram.
const FIRST_TIMEOUT: Nanos = 3 * MILLISECOND;

/// Covers the waking of a peer's thread on a busy core (10-25 us) and timer slack (50 us).
const MIN_MARGIN: Nanos = 150 * MICROSECOND;

/// Queueing delay that hosts' own delays can't explain: 50 KB of a gigabit link.
const STANDING_QUEUE: Nanos = 400 * MICROSECOND;

/// A faster link builds this much of a queue sooner, and a switch's buffer is bytes.
const STANDING_BYTES: u128 = 256 << 10;

/// What the last round trip says about the path's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Empty,
    Short,
    /// Long enough that the link stays full if the window shrinks by a third.
    Standing,
}

#[derive(Debug)]
pub struct RoundTrip {
    smoothed: Option<Nanos>,
    deviation: Nanos,
    least: Nanos,
}

impl RoundTrip {
    pub fn new() -> Self {
        Self { smoothed: None, deviation: 0, least: Nanos::MAX }
    }

    /// Takes in the time from a send to its ack, of which the peer says that it waited `held`, and the
    /// bytes that are in flight.
    pub fn record(&mut self, took: Nanos, held: Nanos, in_flight: usize) -> Queue {
        self.least = self.least.min(took);
        let sample = took.saturating_sub(held).max(self.least);
        // A peer that was stopped for a while says nothing about the path. A path that really
        // slowed down still gets through, by over a third with each sample.
        let tamed = sample.min(4 * self.smoothed() + FIRST_TIMEOUT);
        let smoothed = self.smoothed.unwrap_or(tamed);
        self.deviation = match self.smoothed {
            Some(_) => (3 * self.deviation + smoothed.abs_diff(tamed)) / 4,
            None => tamed / 2,
        };
        self.smoothed = Some((7 * smoothed + tamed) / 8);

        // The bytes in flight are spread evenly over the round trip.
        let stands = |excess: Nanos| {
            excess > STANDING_QUEUE
                || in_flight as u128 * u128::from(excess) > STANDING_BYTES * u128::from(sample)
        };
        match sample - self.least {
            queued if stands(queued.saturating_sub(self.least / 2)) => Queue::Standing,
            queued if queued > self.least / 4 => Queue::Short,
            _ => Queue::Empty,
        }
    }

    /// Adopts the shortest round trip of another lane on the same path.
    pub fn share_least(&mut self, other: &Self) {
        self.least = self.least.min(other.least);
    }

    /// Whether the wire holds more than the queues need to.
    pub fn is_long(&self) -> bool {
        self.smoothed.is_some() && self.least > STANDING_QUEUE
    }

    pub fn smoothed(&self) -> Nanos {
        self.smoothed.unwrap_or(0)
    }

    /// When an ack that was sent at once is overdue.
    pub fn timeout(&self) -> Nanos {
        self.smoothed.map_or(FIRST_TIMEOUT, |mean| mean + (4 * self.deviation).max(MIN_MARGIN))
    }
}
