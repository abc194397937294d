//! When a caller that polls asks the kernel about new peers and the device's events.
//!
//! Asking is a system call, which a message that arrives meanwhile waits for. So it is done less
//! often while completions keep coming.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_micros(500);
/// Opening a link takes a few milliseconds anyway, and this adds at most four.
const MOST_SKIPPED: u32 = 7;

pub(super) struct EventTimer {
    next: Instant,
    /// Something has completed in this period.
    is_busy: bool,
    may_skip: u32,
}

impl EventTimer {
    pub fn new(now: Instant) -> Self {
        Self { next: now, is_busy: false, may_skip: 0 }
    }

    #[inline]
    pub fn is_due(&mut self, now: Instant, has_completions: bool) -> bool {
        self.is_busy |= has_completions;
        now >= self.next && !self.skip(now)
    }

    fn skip(&mut self, now: Instant) -> bool {
        // A period without a poll counts too, or the wait would grow with the time between polls.
        let skips =
            std::mem::take(&mut self.is_busy) && self.may_skip > 0 && now < self.next + PERIOD;
        if skips {
            self.may_skip -= 1;
            self.next += PERIOD;
        }
        skips
    }

    /// A handshake has several steps, so a check that finds something is followed by a prompt one.
    pub fn note_check(&mut self, now: Instant, found: bool) {
        self.next = now + PERIOD;
        self.may_skip = if found { 0 } else { MOST_SKIPPED };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The microseconds until the next check, for a caller that polls every `step` of them.
    fn gap(found: bool, has_completions: bool, step: u64) -> Option<u64> {
        let start = Instant::now();
        let mut event_timer = EventTimer::new(start);
        event_timer.note_check(start, found);
        let mut polls = (1..1000).map(|count| count * step);
        polls.find(|&at| event_timer.is_due(start + Duration::from_micros(at), has_completions))
    }

    #[test]
    fn traffic_puts_a_check_off_for_at_most_four_milliseconds() {
        assert_eq!(gap(false, false, 10), Some(500));
        assert_eq!(gap(false, true, 10), Some(4000));
        assert_eq!(gap(true, true, 10), Some(500));
        assert_eq!(gap(false, true, 3000), Some(3000));
    }
}
