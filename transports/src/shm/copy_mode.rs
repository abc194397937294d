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
/// A mode is judged by the better of its last two samples, as one may have been preempted.
const KEPT: usize = 2;
const TRIAL: i64 = KEPT as i64 * SHARE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyMode {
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

pub(super) struct CopyModeSelector {
    meters: [Meter; 2],
    winner: CopyMode,
    /// Earned by the winner's samples and spent by the loser's.
    credit: i64,
    is_on_trial: bool,
    /// The last poll's time, mode and bytes. The next poll tells how long it took.
    last_poll: Option<(Instant, CopyMode, usize)>,
}

impl CopyModeSelector {
    pub fn new() -> Self {
        Self {
            meters: Default::default(),
            winner: CopyMode::OneCopy,
            credit: TRIAL - KEPT as i64,
            is_on_trial: false,
            last_poll: None,
        }
    }

    /// The mode for the next message.
    pub fn mode(&self) -> CopyMode {
        if self.is_on_trial { self.loser() } else { self.winner }
    }

    /// Notes a poll that took in `bytes`. `waiting` is the mode of the sinks that are left, if there
    /// are some and all have the same; otherwise the time until the next poll says nothing.
    #[inline]
    pub fn note_poll(&mut self, now: Instant, bytes: usize, waiting: Option<CopyMode>) {
        let this_poll = waiting.map(|mode| (now, mode, bytes));
        if let Some((since, mode, bytes)) = std::mem::replace(&mut self.last_poll, this_poll) {
            self.record(mode, bytes, now.saturating_duration_since(since));
        }
    }

    fn record(&mut self, mode: CopyMode, bytes: usize, time: Duration) {
        let meter = &mut self.meters[mode as usize];
        (meter.bytes, meter.time) = (meter.bytes + bytes, meter.time + time);
        if meter.bytes < SAMPLE_BYTES || meter.time.is_zero() {
            return;
        }
        meter.rates.rotate_right(1);
        meter.rates[0] = meter.bytes as f64 / meter.time.as_secs_f64();
        (meter.bytes, meter.time) = (0, Duration::ZERO);

        self.credit += if mode == self.winner { 1 } else { -SHARE };
        if self.meters[self.loser() as usize].rate() > self.meters[self.winner as usize].rate() {
            (self.winner, self.credit) = (self.loser(), 0);
        }
        self.is_on_trial = self.credit >= if self.is_on_trial { SHARE } else { TRIAL };
    }

    fn loser(&self) -> CopyMode {
        match self.winner {
            CopyMode::OneCopy => CopyMode::TwoCopies,
            CopyMode::TwoCopies => CopyMode::OneCopy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Receives messages of 4 MiB, a second apart, and returns the share that took one copy.
    fn one_copy_share(
        copy_mode: &mut CopyModeSelector,
        now: &mut Instant,
        piece_micros: [u64; 2],
    ) -> f64 {
        let mut one_copy = 0;
        for _ in 0..2000 {
            let mode = copy_mode.mode();
            one_copy += u32::from(mode == CopyMode::OneCopy);
            for left in (0..16).rev() {
                copy_mode.note_poll(*now, 256 << 10, (left > 0).then_some(mode));
                *now += Duration::from_micros(piece_micros[mode as usize]);
            }
            *now += Duration::from_secs(1);
        }
        f64::from(one_copy) / 2000.0
    }

    #[test]
    fn the_faster_way_gets_nearly_all_messages_and_a_change_is_followed() {
        let (mut copy_mode, mut now) = (CopyModeSelector::new(), Instant::now());
        assert!(one_copy_share(&mut copy_mode, &mut now, [40, 17]) < 0.03);
        assert!(one_copy_share(&mut copy_mode, &mut now, [36, 70]) > 0.94);
        assert!(one_copy_share(&mut copy_mode, &mut now, [40, 17]) < 0.06);
    }
}
