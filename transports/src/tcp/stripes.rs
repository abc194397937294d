//! Sharing a source among rails, so that all of its stripes arrive at the same time.
//!
//! The bulk lane is ordered, so a rail that is given too much holds up the others. A rail's rate is
//! the bytes that were acknowledged over the time for which any were waiting. The kernel counts both,
//! so it doesn't matter how seldom this rank looks.

use super::rails::{TOO_SLOW, is_too_slow};

/// A shorter stripe saves less time on a fast link than its two system calls take.
const MIN_STRIPE: u64 = 16 << 10;
const PAGE: u64 = 4096;
/// The weight of the guess at a rail's rate, in microseconds of measuring.
const GUESS: u64 = 2000;
/// The kernel counts busy time in ticks of up to 10 ms, so less than this shows no rail to be slow.
const PROOF: u64 = 16_000;
/// Measurements count half once the busiest rail has this many microseconds of them.
const MEMORY: u64 = 256_000;
/// A slow rail is tried again after this many halvings, or 3 s of traffic. A trial costs about `PROOF`.
const REST: u8 = 24;
/// The first time, the cause may have been a stall of the peer's or one timeout.
const FIRST_REST: u8 = 1;

/// What is known of one rail's rate.
#[derive(Default)]
pub(super) struct Gauge {
    /// The kernel's totals at the last look.
    seen: (u64, u64),
    bytes: u64,
    micros: u64,
    /// The halvings for which it is still left out.
    rest: u8,
    /// It has been left out, and has not done well since.
    was_slow: bool,
}

impl Gauge {
    pub fn record(&mut self, bytes_acked: u64, busy_micros: u64, is_idle: bool) {
        let bytes = bytes_acked.saturating_sub(self.seen.0);
        // Greetings and padding wait for delayed acks, which says nothing of the rate.
        if bytes > PAGE {
            self.bytes += bytes;
            self.micros += busy_micros.saturating_sub(self.seen.1);
        }
        if bytes > PAGE || is_idle {
            self.seen = (bytes_acked, busy_micros);
        }
    }
}

/// An open rail, as a candidate for stripes.
pub(super) struct Candidate<'a> {
    pub rail: usize,
    pub megabits: u32,
    /// The bytes that it has been given and that have not arrived.
    pub backlog: u64,
    pub gauge: &'a mut Gauge,
}

#[derive(Clone, Copy)]
struct Load {
    rail: usize,
    /// In bytes a second, and never zero.
    rate: u64,
    backlog: u64,
}

/// The rails that are worth using now, of which there is at least one.
pub(super) struct Dealer(Vec<Load>);

impl Dealer {
    /// The nearest candidate comes first.
    pub fn new(mut candidates: Vec<Candidate<'_>>) -> Option<Self> {
        if candidates.iter().any(|it| it.gauge.micros > MEMORY) {
            for Candidate { gauge, .. } in &mut candidates {
                gauge.was_slow &= gauge.rest > 0 || gauge.micros < 4 * PROOF;
                (gauge.bytes, gauge.micros) = (gauge.bytes / 2, gauge.micros / 2);
                if gauge.rest > 0 {
                    // Its next trial gets a small share, and soon outweighs this.
                    gauge.bytes = scale(gauge.bytes, 2 * GUESS, gauge.micros.max(1));
                    (gauge.micros, gauge.rest) = (2 * GUESS, gauge.rest - 1);
                }
            }
        }
        let fastest = candidates.iter().map(|it| it.megabits).max()?;
        candidates.retain(|it| !is_too_slow(it.megabits, fastest));
        if candidates.iter().any(|it| it.gauge.rest == 0) {
            candidates.retain(|it| it.gauge.rest == 0);
        }

        let has_speeds = candidates.iter().all(|it| it.megabits > 0);
        let nominal = |it: &Candidate| if has_speeds { it.megabits.into() } else { 1 };
        let sum = |of: &dyn Fn(&Candidate) -> u64| candidates.iter().map(of).sum::<u64>();
        let mean = per_second(sum(&|it| it.gauge.bytes) + PAGE, sum(&|it| it.gauge.micros) + GUESS);
        let load = |it: &Candidate| {
            let guess = scale(mean, nominal(it) * candidates.len() as u64, sum(&nominal));
            let bytes = it.gauge.bytes + scale(guess, GUESS, 1_000_000);
            let rate = per_second(bytes, it.gauge.micros + GUESS).max(1);
            Load { rail: it.rail, rate, backlog: it.backlog }
        };
        let loads: Vec<_> = candidates.iter().map(load).collect();

        let best = loads.iter().map(|load| load.rate).max()?;
        let worthy =
            candidates.into_iter().zip(loads).filter_map(|(Candidate { gauge, .. }, load)| {
                let is_slow = load.rate < best
                    && gauge.micros >= PROOF
                    && per_second(gauge.bytes, gauge.micros) < best / TOO_SLOW;
                let rest = if gauge.was_slow { REST } else { FIRST_REST };
                gauge.rest = if is_slow { rest } else { 0 };
                gauge.was_slow |= is_slow;
                (!is_slow).then_some(load)
            });
        Some(Self(worthy.collect()))
    }

    /// Cuts `len` bytes into stripes, and gives `take` each one's rail and length.
    pub fn deal(&mut self, len: u64, mut take: impl FnMut(usize, u64)) {
        let mut stripes = self.shares(len);
        let mut left = len;
        while let Some((index, share)) = stripes.pop() {
            let stripe = if stripes.is_empty() { left } else { share - share % PAGE };
            self.0[index].backlog += stripe;
            left -= stripe;
            take(self.0[index].rail, stripe);
        }
    }

    /// Shares that add up to at most `len`, by index.
    fn shares(&self, len: u64) -> Vec<(usize, u64)> {
        let (loads, nearest) = (&self.0, self.0[0]);
        let mut shares = Vec::from_iter((0..loads.len()).map(|index| (index, 0)));
        while shares.len() > 1 {
            let sum = |of: fn(&Load) -> u64| shares.iter().map(|it| of(&loads[it.0])).sum::<u64>();
            let (total, rate) = (len + sum(|load| load.backlog), sum(|load| load.rate));
            for (index, share) in &mut shares {
                let load = loads[*index];
                *share = scale(total, load.rate, rate).saturating_sub(load.backlog);
            }
            // The sort is stable, so the nearer of two equals stays.
            shares.sort_by_key(|&(_, share)| std::cmp::Reverse(share));
            if shares.pop_if(|(_, share)| *share < MIN_STRIPE).is_none() {
                return shares;
            }
        }
        let is_as_good = nearest.backlog == 0 && 2 * nearest.rate > loads[shares[0].0].rate;
        vec![(if is_as_good { 0 } else { shares[0].0 }, len)]
    }
}

fn scale(value: u64, times: u64, over: u64) -> u64 {
    (u128::from(value) * u128::from(times) / u128::from(over)) as u64
}

fn per_second(bytes: u64, micros: u64) -> u64 {
    scale(bytes, 1_000_000, micros)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const STEP: u64 = 8;
    const TICK: u64 = 4000;

    #[derive(Default)]
    struct Wire {
        given: u64,
        acked: u64,
        busy: u64,
        gauge: Gauge,
    }

    /// Streams for `seconds` with two pieces in flight, over rails of unknown speed whose bytes a
    /// microsecond `rates` gives for each second. Returns that of the last second's stream.
    fn stream<const N: usize>(piece: u64, seconds: u64, rates: fn(u64) -> [u64; N]) -> u64 {
        let mut wires = [(); N].map(|()| Wire::default());
        let (mut flight, mut arrived) = (VecDeque::<[u64; N]>::new(), 0);
        for now in (0..seconds * 1_000_000).step_by(STEP as usize) {
            arrived *= u64::from(now % 1_000_000 > 0);
            while flight.len() < 2 {
                let candidates = wires.iter_mut().enumerate().map(|(rail, wire)| {
                    let backlog = wire.given - wire.acked;
                    wire.gauge.record(wire.acked, wire.busy, backlog == 0);
                    Candidate { rail, megabits: 0, backlog, gauge: &mut wire.gauge }
                });
                let mut dealer = Dealer::new(candidates.collect()).unwrap();
                dealer.deal(piece, |rail, len| wires[rail].given += len);
                flight.push_back(wires.each_ref().map(|wire| wire.given));
            }
            for (wire, rate) in wires.iter_mut().zip(rates(now / 1_000_000)) {
                wire.busy += TICK * u64::from(now % TICK == 0 && wire.acked < wire.given);
                wire.acked = wire.given.min(wire.acked + rate * STEP);
            }
            if wires.iter().zip(flight[0]).all(|(wire, end)| wire.acked >= end) {
                flight.pop_front();
                arrived += piece;
            }
        }
        arrived / 1_000_000
    }

    #[test]
    fn a_stream_gets_the_sum_of_equal_and_of_unequal_rails() {
        assert!(stream(15 << 10, 1, |_| [120, 120]) >= 235);
        assert!(stream(180 << 10, 1, |_| [120, 120]) >= 235);
        assert!(stream(400 << 10, 1, |_| [120, 300, 120]) >= 520);
    }

    #[test]
    fn a_far_slower_rail_of_unknown_speed_does_not_slow_a_stream() {
        for seconds in 1..=4 {
            assert!(stream(88 << 10, seconds, |_| [12, 120]) >= 116);
            // The first second holds two trials, and the first of those with half of each piece.
            let rate = stream(900 << 10, seconds, |_| [1200, 12]);
            assert!(rate >= if seconds == 1 { 1000 } else { 1140 }, "{rate} in second {seconds}");
        }
    }

    #[test]
    fn a_rail_that_was_slow_for_a_while_is_used_again() {
        assert!(stream(180 << 10, 6, |second| [120, if second == 1 { 2 } else { 120 }]) >= 235);
    }

    #[test]
    fn stripes_cover_their_source_and_a_short_one_takes_the_nearest_idle_rail() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut gauges = [(); 3].map(|()| Gauge::default());
            let candidates = gauges.iter_mut().enumerate().map(|(rail, gauge)| {
                gauge.record(random.u64(..1 << 24), random.u64(..2 * MEMORY), false);
                Candidate { rail, megabits: 0, backlog: random.u64(..1 << 18), gauge }
            });
            let mut dealer = Dealer::new(candidates.collect()).unwrap();
            let (len, mut stripes) = (random.u64(1..1 << 19), Vec::new());
            dealer.deal(len, |_, stripe| stripes.push(stripe));
            assert!(stripes.iter().sum::<u64>() == len && !stripes.contains(&0), "{stripes:?}");
        }
        let load = |rail, rate| Load { rail, rate, backlog: 0 };
        Dealer(vec![load(2, 100), load(0, 120)]).deal(20_000, |rail, _| assert_eq!(rail, 2));
    }
}
