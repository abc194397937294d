//! Lets a tight loop of tests that find nothing poll less often.
//!
//! Some programs test between every two steps of their work, and a poll costs several such steps.

use std::time::Duration;

/// Polls that are closer together than this are a tight loop, so skipping delays a message by less.
const TIGHT: Duration = Duration::from_micros(2);
/// So many polls come first, which outlasts a round trip.
const POLLS_BEFORE_SKIPPING: u32 = 32;
const MOST_SKIPPED: u32 = 15;

#[derive(Default)]
pub(in crate::progress) struct TestLoop {
    vain_polls: u32,
    to_skip: u32,
}

impl TestLoop {
    /// Counts a test, and returns whether it may look without polling.
    #[inline(always)]
    pub fn skips_poll(&mut self) -> bool {
        self.to_skip.checked_sub(1).map(|left| self.to_skip = left).is_some()
    }

    /// `gap` is the time since the last test that polled.
    pub fn note_poll(&mut self, gap: Duration, is_vain: bool) {
        self.vain_polls =
            if is_vain && gap < TIGHT { self.vain_polls.saturating_add(1) } else { 0 };
        self.to_skip = self.vain_polls.saturating_sub(POLLS_BEFORE_SKIPPING).min(MOST_SKIPPED);
    }

    /// Makes the next test poll.
    #[inline(always)]
    pub fn interrupt(&mut self) {
        self.to_skip = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the tests that poll, if each takes `step` and the one numbered `lucky` finds news.
    fn polls(step: Duration, lucky: u32) -> Vec<u32> {
        let (mut tests, mut last) = (TestLoop::default(), 0);
        let polls = |&test: &u32| {
            let polls = !tests.skips_poll();
            if polls {
                tests.note_poll(step * (test - last), !(last + 1..=test).contains(&lucky));
                last = test;
            }
            polls
        };
        (0..1000).filter(polls).collect()
    }

    fn gaps(polls: &[u32]) -> Vec<u32> {
        polls.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn only_a_long_and_tight_loop_skips_polls() {
        let tight = gaps(&polls(TIGHT / 100, 0));
        assert_eq!((&tight[..32], &tight[32..35]), (&[1; 32][..], &[2, 3, 4][..]));
        assert_eq!(tight.last(), Some(&16));
        assert_eq!(gaps(&polls(TIGHT / 4, 0)).into_iter().max(), Some(4));
        assert_eq!(polls(TIGHT, 0).len(), 1000);
    }

    #[test]
    fn news_makes_every_test_poll_again() {
        let after = Vec::from_iter(polls(TIGHT / 100, 500).into_iter().filter(|&it| it >= 500));
        assert_eq!(gaps(&after)[..32], [1; 32]);
    }
}
