//! The time for which at least one caller or future has been waiting.

use std::time::{Duration, Instant};

/// A wait is added up when the next one begins. Its end is on the path of a message, and its
/// beginning is not.
pub(super) struct Stopwatch {
    pub waiters: usize,
    began: Instant,
    ended: Instant,
    /// Without the latest wait.
    earlier: Duration,
}

impl Stopwatch {
    pub fn new(now: Instant) -> Self {
        Self { waiters: 0, began: now, ended: now, earlier: Duration::ZERO }
    }

    /// Returns whether this is the only waiter.
    #[inline]
    pub fn start(&mut self, now: impl FnOnce() -> Instant) -> bool {
        self.waiters += 1;
        if self.waiters == 1 {
            // A short wait never reads the clock again.
            if self.ended != self.began {
                self.earlier += self.ended.saturating_duration_since(self.began);
            }
            self.began = now();
        }
        self.waiters == 1
    }

    /// Returns whether this was the last waiter.
    #[inline]
    pub fn stop(&mut self, now: Instant) -> bool {
        self.waiters -= 1;
        self.ended = now;
        self.waiters == 0
    }

    pub fn read(&self, now: Instant) -> Duration {
        let until = if self.waiters > 0 { now } else { self.ended };
        self.earlier + until.saturating_duration_since(self.began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_overlap_count_once() {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let mut stopwatch = Stopwatch::new(zero);
        assert!(stopwatch.start(|| at(1)) && !stopwatch.start(|| at(2)));
        assert!(!stopwatch.stop(at(3)) && stopwatch.stop(at(5)));
        assert_eq!(stopwatch.read(at(9)).as_secs(), 4);
        stopwatch.start(|| at(10));
        assert_eq!(stopwatch.read(at(12)).as_secs(), 6);
    }
}
