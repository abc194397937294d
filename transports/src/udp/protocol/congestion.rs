//! How many bytes a lane may have in the network.
//!
//! The window grows and shrinks like TCP's, but only for a switch's mark, and for loss that looks like
//! congestion: loss while a queue stands, loss in a row, or heavy loss. Light loss on a path with no queue
//! is a bad cable, and slowing down would not cure it. Grants keep most traffic well inside this window.

use super::Nanos;
use super::round_trip::Queue;

/// Two eager messages, or a millisecond of a gigabit link.
const INITIAL: usize = 144 << 10;

/// Eleven datagrams: enough for the later ones to reveal the loss of one.
const MIN: usize = 16 << 10;
/// The least where so many peers share a buffer that `MIN` from each would overflow it.
const CROWDED_MIN: usize = 2 * STEP;

/// What TCP adds in a round trip.
const STEP: usize = 1448;

/// The loss rate is averaged over this many datagrams. With 1% of random loss its standard
/// deviation is sqrt(0.01 / 512) = 0.44%, which puts `HEAVY_LOSS` 4.5 deviations away.
const LOSS_MEMORY: f32 = 256.0;
const HEAVY_LOSS: f32 = 0.03;

#[derive(Debug)]
pub struct Congestion {
    window: usize,
    least: usize,
    /// The window doubles every round trip until the first back-off.
    starting: bool,
    /// Bytes delivered towards the next step.
    earned: usize,
    /// The most bytes in flight since the window last changed.
    peak: usize,
    loss_rate: f32,
    last_was_lost: bool,
    /// Loss of what was sent up to this time has shrunk the window already.
    backed_off: Option<Nanos>,
}

impl Congestion {
    pub fn new(share: usize) -> Self {
        let window = INITIAL;
        Self {
            window,
            least: share.clamp(CROWDED_MIN, MIN),
            starting: true,
            earned: 0,
            peak: 0,
            loss_rate: 0.0,
            last_was_lost: false,
            backed_off: None,
        }
    }

    pub fn window(&self) -> usize {
        self.window
    }

    pub fn sent(&mut self, in_flight: usize) {
        self.peak = self.peak.max(in_flight);
    }

    pub fn delivered(&mut self, len: usize, queue: Queue) {
        self.last_was_lost = false;
        // The floor keeps the rate from decaying into denormal numbers, which are slow.
        self.loss_rate = (self.loss_rate * (1.0 - 1.0 / LOSS_MEMORY)).max(1e-6);
        // A window that isn't used has not been shown to be safe.
        if self.window >= 2 * self.peak {
            return;
        }
        if self.starting {
            self.window += len;
            return;
        }
        self.earned += len;
        if self.earned >= self.window {
            self.earned = 0;
            // Single steps would take a fast, long link minutes to refill.
            let spare = queue == Queue::Empty && self.loss_rate < HEAVY_LOSS / 2.0;
            self.window += STEP.max(self.window / if spare { 8 } else { 256 });
        }
    }

    pub fn lost(&mut self, sent_at: Nanos, queue: Queue, now: Nanos) {
        self.loss_rate += (1.0 - self.loss_rate) / LOSS_MEMORY;
        let in_a_row = std::mem::replace(&mut self.last_was_lost, true);
        if in_a_row || queue == Queue::Standing || self.loss_rate > HEAVY_LOSS {
            self.back_off(sent_at, now);
        }
    }

    /// Shrinks the window, once in a round trip, because of a datagram that was sent at that time.
    pub fn back_off(&mut self, sent_at: Nanos, now: Nanos) {
        if self.backed_off < Some(sent_at) {
            // CUBIC's factor.
            self.window =
                (self.window.min(self.peak.max(self.window / 2)) * 7 / 10).max(self.least);
            (self.starting, self.earned, self.peak) = (false, 0, 0);
            self.backed_off = Some(now);
        }
    }
}
