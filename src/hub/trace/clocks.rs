//! How far another host's monotonic clock is ahead of this one's.
//!
//! The hub asks for the time and assumes that it was read halfway through the round trip, which is
//! wrong by at most half of it. The best such sample counts, and loses its worth as it ages.

/// Two quartz clocks drift apart by up to one part in this many.
const DRIFT: u64 = 10_000;

/// In nanoseconds. The default is exact, and is that of the hub's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Offset {
    /// Wraps if the clock is behind.
    ahead: u64,
    /// The most that `ahead` was wrong by when it was measured.
    pub error: u64,
    measured_at: u64,
}

impl Offset {
    /// The hub asked at `asked`, and heard at `heard` that it was `answer`.
    pub fn measure(asked: u64, answer: u64, heard: u64) -> Self {
        let error = heard.saturating_sub(asked) / 2;
        Self { ahead: answer.wrapping_sub(heard - error), error, measured_at: heard }
    }

    pub fn improve(&mut self, new: Self) {
        if new.error <= self.error + new.measured_at.saturating_sub(self.measured_at) / DRIFT {
            *self = new;
        }
    }

    pub fn to_hub(self, time: u64) -> u64 {
        time.wrapping_sub(self.ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_behind_and_drifts_is_followed_through_slow_answers() {
        let theirs = |ours: u64| ours - ours / 20_000 - (1 << 40);
        let sample = |at: u64, out, back| Offset::measure(at, theirs(at + out), at + out + back);
        let start = 1 << 41;
        let mut offset = sample(start, 30_000, 10_000);
        for step in 1..36_000 {
            let now = start + step * 100_000_000;
            offset.improve(sample(now, if step % 4 == 0 { 30_000 } else { 9_000_000 }, 10_000));
            assert!(offset.to_hub(theirs(now)).abs_diff(now) < 30_000, "after {step} samples");
        }
    }
}
