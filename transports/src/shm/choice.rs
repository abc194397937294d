//! Whether a peer's large messages come faster with one copy or with two.
//!
//! Two copies run on two cores at once, and need no pages pinned. Between cores that share a cache
//! they moved 4 MiB messages at 15 GB/s, against 6 GB/s for one copy. Between cores that don't, the
//! figures were 3.7 and 7.2, and a busy sender favours one copy too. So the receiver times both,
//! and spends a small share of its bytes on the loser, in case things change.

use std::time::{Duration, Instant};

/// Twice the largest ring, so that a sample is not just the ring's first filling.
const SAMPLE_BYTES: usize = 1 << 20;
/// The winner gets this many samples for each of the loser's. A loser that is 2.5 times slower
/// then costs 2%.
const SHARE: i64 = 64;
/// A way is judged by the better of its last two samples, as one may have been preempted.
const KEPT: usize = 2;
const TRIAL: i64 = KEPT as i64 * SHARE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// A remote read.
    OneCopy,
    /// Through the bulk ring.
    TwoCopies,
}

#[derive(Default)]
struct Meter {
    bytes: usize,
    time: Duration,
    /// Bytes a second.
    rates: [f64; KEPT],
}

impl Meter {
    fn rate(&self) -> f64 {
        self.rates.into_iter().fold(0.0, f64::max)
    }
}

pub(super) struct Choice {
    meters: [Meter; 2],
    winner: Way,
    /// Earned by the winner's samples and spent by the loser's.
    credit: i64,
    is_on_trial: bool,
    /// The last poll's time, way and bytes. The next poll tells how long it took.
    last_poll: Option<(Instant, Way, usize)>,
}

impl Choice {
    pub fn new() -> Self {
        Self {
            meters: Default::default(),
            winner: Way::OneCopy,
            credit: TRIAL - KEPT as i64,
            is_on_trial: false,
            last_poll: None,
        }
    }

    /// The way for the next message.
    pub fn way(&self) -> Way {
        if self.is_on_trial { self.loser() } else { self.winner }
    }

    /// Notes a poll that took in `bytes`. `waiting` is the way of the sinks that are left, if there
    /// are some and all have the same; otherwise the time until the next poll says nothing.
    #[inline]
    pub fn note_poll(&mut self, now: Instant, bytes: usize, waiting: Option<Way>) {
        let this_poll = waiting.map(|way| (now, way, bytes));
        if let Some((since, way, bytes)) = std::mem::replace(&mut self.last_poll, this_poll) {
            self.record(way, bytes, now.saturating_duration_since(since));
        }
    }

    fn record(&mut self, way: Way, bytes: usize, time: Duration) {
        let meter = &mut self.meters[way as usize];
        (meter.bytes, meter.time) = (meter.bytes + bytes, meter.time + time);
        if meter.bytes < SAMPLE_BYTES || meter.time.is_zero() {
            return;
        }
        meter.rates.rotate_right(1);
        meter.rates[0] = meter.bytes as f64 / meter.time.as_secs_f64();
        (meter.bytes, meter.time) = (0, Duration::ZERO);

        self.credit += if way == self.winner { 1 } else { -SHARE };
        if self.meters[self.loser() as usize].rate() > self.meters[self.winner as usize].rate() {
            (self.winner, self.credit) = (self.loser(), 0);
        }
        self.is_on_trial = self.credit >= if self.is_on_trial { SHARE } else { TRIAL };
    }

    fn loser(&self) -> Way {
        match self.winner {
            Way::OneCopy => Way::TwoCopies,
            Way::TwoCopies => Way::OneCopy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Receives messages of 4 MiB, a second apart, and returns the share that took one copy.
    fn one_copy_share(choice: &mut Choice, now: &mut Instant, piece_micros: [u64; 2]) -> f64 {
        let mut one_copy = 0;
        for _ in 0..2000 {
            let way = choice.way();
            one_copy += u32::from(way == Way::OneCopy);
            for left in (0..16).rev() {
                choice.note_poll(*now, 256 << 10, (left > 0).then_some(way));
                *now += Duration::from_micros(piece_micros[way as usize]);
            }
            *now += Duration::from_secs(1);
        }
        f64::from(one_copy) / 2000.0
    }

    #[test]
    fn the_faster_way_gets_nearly_all_messages_and_a_change_is_followed() {
        let (mut choice, mut now) = (Choice::new(), Instant::now());
        assert!(one_copy_share(&mut choice, &mut now, [40, 17]) < 0.03);
        assert!(one_copy_share(&mut choice, &mut now, [36, 70]) > 0.94);
        assert!(one_copy_share(&mut choice, &mut now, [40, 17]) < 0.06);
    }
}
