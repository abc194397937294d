//! How many large bytes may be in flight in one direction of a domain.
//!
//! Switches and NICs queue in arrival order, so a small message waits behind every large byte that
//! is in flight. The window is therefore the measured rate times the round trip plus the delay that
//! we allow: short while small messages are about, and longer otherwise, since each refill costs a
//! wake-up.

#[cfg(test)]
mod tests;

use std::mem::replace;
use std::time::{Duration, Instant};

use crate::base::{Map, Rank};

/// The queue that bulk may build while no small message has been seen.
pub(super) const QUIET_DELAY: Duration = Duration::from_micros(1500);
/// The queue that it may build beside small messages.
const LOW_LATENCY_DELAY: Duration = Duration::from_micros(150);
/// The queue that it may build where a switch drops packets. At a gigabit it fits a port of 128 KiB.
const SHALLOW_DELAY: Duration = Duration::from_micros(800);
/// The queue that several senders may build, however fast the link. A switch has 16 to 32 MB for all of
/// its ports. This is 84 us at 100 Gbit, and no limit below 3 Gbit.
const PORT_QUEUE: usize = 1 << 20;
/// How long a run of small messages keeps the window short.
pub(crate) const LOW_LATENCY_PERIOD: Duration = Duration::from_millis(4);
/// Where the window is fixed there is no queue, and a small message waits only for the piece being
/// copied. Reading this much from another process takes 12 us, and 256 KiB takes 70.
const LOW_LATENCY_COPY: usize = 32 << 10;
/// One piece of this queue arrives while the grant for the next one travels.
const PIECES: usize = 2;
/// Pieces are whole pages, so that each is aligned as its message is.
const PAGE: usize = 4096;
/// Room for a quarter more than the round trip, so that the window can find a higher rate.
const HEADROOM: f64 = 1.25;
/// The least that keeps a gigabit link full.
const FLOOR: usize = 32 << 10;
/// Assumed until measured, in bytes a second: a gigabit.
const FIRST_RATE: f64 = 120e6;
/// A sample covers several windows, so that bytes which arrive in a bunch can't inflate it much.
const WINDOWS_PER_SAMPLE: usize = 4;
const LONGEST_SAMPLE: Duration = Duration::from_millis(50);
/// The rate is the best of this many samples: a rank that lost its core says nothing of the link.
const SAMPLES: usize = 6;
/// A peer's bytes stop counting when none has arrived for this many times the expected delay.
const PATIENCE: u32 = 3;
/// Where they could overflow a buffer if they came after all, that must happen this often: for 100 ms.
/// Counting lapses and not the time allows for this rank having lost its own core, with their bytes unread.
const MAX_LAPSES: u8 = 22;

/// A flow lags if its bytes take this many times as long as the link needs.
const LAG: f64 = 2.5;

/// The bytes in flight to or from one peer.
struct Flow {
    bytes: usize,
    moved_at: Instant,
    /// How often it has been found silent since then, and when last.
    lapses: (u8, Instant),
    stalled: bool,
    /// Its last bytes came at well under the link's rate.
    lags: bool,
}

/// What was delivered while something was in flight.
struct Sample {
    bytes: usize,
    busy: Duration,
    since: Instant,
    /// The window held something back, so the sample measures the domain and not the program.
    limited: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    window: usize,
    piece: usize,
}

pub(crate) struct CongestionWindow {
    floor: usize,
    max: usize,
    /// Bytes beyond `max` may be dropped.
    pub can_overflow: bool,
    /// The bytes that fill the path with no queue, and the most that may queue.
    path: usize,
    max_queue: usize,
    rates: [f64; SAMPLES],
    round_trip: Duration,
    quiet: Size,
    low_latency: Size,
    both_ways: Size,
    shallow: Size,
    /// Until then, the queue must fit a cheap switch's port.
    pub shallow_until: Instant,
    low_latency_until: Instant,
    last_small: Option<Instant>,
    /// Bulk flows the other way too, so grants and acks wait in a queue as long as ours.
    pub two_way: bool,
    /// While a slow start lasts, what has arrived since it began.
    ramp: Option<usize>,
    flows: Map<Rank, Flow>,
    /// The bytes of the flows that have not stalled.
    in_flight: usize,
    sample: Sample,
}

impl CongestionWindow {
    /// A window that follows the domain, whose link `sharers` ranks of this host use.
    pub fn paced(max: usize, sharers: usize, now: Instant) -> Self {
        let floor = (FLOOR / sharers).max(FLOOR / 4).min(max);
        Self::new(floor, max, FIRST_RATE / sharers as f64, now)
    }

    pub fn fixed(size: usize, now: Instant) -> Self {
        Self::new(size, size, FIRST_RATE, now)
    }

    fn new(floor: usize, max: usize, rate: f64, now: Instant) -> Self {
        let mut window = Self {
            floor,
            max,
            can_overflow: false,
            path: 0,
            max_queue: max,
            rates: [rate; SAMPLES],
            round_trip: Duration::ZERO,
            quiet: Size::default(),
            low_latency: Size::default(),
            both_ways: Size::default(),
            shallow: Size::default(),
            shallow_until: now,
            low_latency_until: now,
            last_small: None,
            two_way: false,
            ramp: None,
            flows: Map::default(),
            in_flight: 0,
            sample: Sample { bytes: 0, busy: Duration::ZERO, since: now, limited: false },
        };
        window.resize();
        window
    }

    fn size(&self, now: Instant) -> Size {
        let Size { window, piece } = self.timed_size(now);
        if window <= self.path + self.max_queue {
            return Size { window, piece };
        }
        let most = (self.max_queue / PIECES).next_multiple_of(PAGE);
        Size { window: self.path + self.max_queue, piece: piece.min(most) }
    }

    /// Limits the queue to what a switch's port holds for this many ranks of the host, or lifts that.
    pub fn share_port(&mut self, ranks: Option<usize>) {
        self.max_queue = ranks.map_or(self.max, |ranks| (PORT_QUEUE / ranks).max(FLOOR));
    }

    fn timed_size(&self, now: Instant) -> Size {
        let full = match (now < self.low_latency_until, self.two_way) {
            (true, _) => return self.low_latency,
            _ if now < self.shallow_until => self.shallow,
            (false, false) => self.quiet,
            (false, true) => self.both_ways,
        };
        let Some(ramp) = self.ramp else { return full };
        let Size { window, piece } = self.low_latency;
        let piece = piece + (ramp / (2 * PIECES * PAGE)) * PAGE;
        Size { window: full.window.min(window + ramp), piece: full.piece.min(piece) }
    }

    /// Starts short, and grows by what arrives. Otherwise the first sender to announce would get the
    /// whole window of every receiver, and its own grants would wait behind all of that.
    pub fn start_slowly(&mut self) {
        self.ramp = Some(0);
    }

    /// How much to ask for at once.
    pub fn piece(&self, now: Instant) -> usize {
        self.size(now).piece
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn bytes_with(&self, peer: Rank) -> usize {
        self.flows.get(&peer).map_or(0, |flow| flow.bytes)
    }

    /// What is in flight with a peer that lags, and zero for any other.
    pub fn lagging_bytes(&self, peer: Rank) -> usize {
        self.flows.get(&peer).filter(|flow| flow.lags).map_or(0, |flow| flow.bytes)
    }

    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        self.flows.keys().copied()
    }

    pub fn is_stalled(&self, peer: Rank) -> bool {
        self.flows.get(&peer).is_some_and(|flow| flow.stalled)
    }

    /// Whether `bytes` more fit. A refusal is remembered, since only then may the window grow.
    pub fn admits(&mut self, bytes: usize, now: Instant) -> bool {
        let fits = self.in_flight + bytes <= self.size(now).window;
        self.sample.limited |= !fits;
        fits
    }

    /// Whether `bytes` more may go with no grant. Beside small messages only a burst's start may, and
    /// otherwise up to `most` in all.
    pub fn admits_push(&self, bytes: usize, most: usize, now: Instant) -> bool {
        match now < self.low_latency_until {
            true => self.in_flight < self.low_latency.window,
            false => self.in_flight + bytes <= most,
        }
    }

    /// Returns whether the window is now short.
    pub fn note_small_message(&mut self, now: Instant) -> bool {
        let is_run = is_run(&mut self.last_small, now);
        if is_run {
            self.enter_low_latency(now);
        }
        is_run
    }

    pub fn enter_low_latency(&mut self, now: Instant) {
        self.low_latency_until = now + LOW_LATENCY_PERIOD;
    }

    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
        self.resize();
    }

    pub fn depart(&mut self, peer: Rank, bytes: usize, now: Instant) {
        if self.in_flight == 0 {
            self.sample.since = now;
        }
        let flow = self.flows.entry(peer).or_insert(Flow {
            bytes: 0,
            moved_at: now,
            lapses: (0, now),
            stalled: false,
            lags: false,
        });
        flow.bytes += bytes;
        if !flow.stalled {
            self.in_flight += bytes;
        }
    }

    /// Returns false if the peer has fewer bytes than that in flight.
    pub fn arrive(&mut self, peer: Rank, bytes: usize, now: Instant) -> bool {
        let fair_time = Duration::from_secs_f64(LAG * bytes as f64 / self.rate()) + self.round_trip;
        let Some(flow) = self.flows.get_mut(&peer).filter(|flow| flow.bytes >= bytes) else {
            return false;
        };
        flow.bytes -= bytes;
        flow.lapses = (0, now);
        self.ramp = self.ramp.map(|ramp| ramp + bytes).filter(|&ramp| ramp < self.both_ways.window);
        let is_late = |since| now > since + fair_time;
        // It starts to lag when the link idles, and stops when it alone fills that.
        flow.lags =
            is_late(replace(&mut flow.moved_at, now)) && (flow.lags || is_late(self.sample.since));
        let (left, was_stalled) = (flow.bytes, std::mem::take(&mut flow.stalled));
        if left == 0 {
            self.flows.remove(&peer);
        }
        if was_stalled {
            if self.in_flight == 0 {
                self.sample.since = now;
            }
            self.in_flight += left;
        } else {
            self.in_flight -= bytes;
            self.measure(bytes, now);
        }
        true
    }

    pub fn forget(&mut self, peer: Rank) {
        if let Some(Flow { bytes, stalled: false, .. }) = self.flows.remove(&peer) {
            self.in_flight -= bytes;
        }
    }

    /// Stops counting the peers that have gone silent, so that they hold nobody else up.
    pub fn set_aside_stalled(&mut self, now: Instant) {
        let patience = self.patience();
        let granted = || self.flows.values().map(|flow| flow.bytes).sum::<usize>();
        let window = self.quiet.window.min(self.path + self.max_queue);
        let is_tight = self.can_overflow && granted() + window > self.max;
        for flow in self.flows.values_mut() {
            if !flow.stalled && now >= flow.lapses.1 + patience {
                flow.lapses = (flow.lapses.0 + 1, now);
                if !is_tight || flow.lapses.0 >= MAX_LAPSES {
                    flow.stalled = true;
                    self.in_flight -= flow.bytes;
                }
            }
        }
    }

    pub fn next_stall(&self) -> Option<Instant> {
        let moving = self.flows.values().filter(|flow| !flow.stalled);
        moving.map(|flow| flow.lapses.1).min().map(|since| since + self.patience())
    }

    fn patience(&self) -> Duration {
        (self.round_trip + QUIET_DELAY) * PATIENCE
    }

    fn measure(&mut self, bytes: usize, now: Instant) {
        let enough = WINDOWS_PER_SAMPLE * self.quiet.window;
        let sample = &mut self.sample;
        sample.bytes += bytes;
        sample.busy += now.saturating_duration_since(sample.since);
        sample.since = now;
        if sample.bytes < enough && sample.busy < LONGEST_SAMPLE {
            return;
        }
        // A division by zero would end a program that has turned floating-point traps on.
        let seconds = sample.busy.max(Duration::from_nanos(1)).as_secs_f64();
        let (rate, limited) = (sample.bytes as f64 / seconds, sample.limited);
        *sample = Sample { bytes: 0, busy: Duration::ZERO, since: now, limited: false };
        if limited {
            let ceiling = 2.0 * self.rate();
            self.rates.rotate_right(1);
            self.rates[0] =
                rate.min(ceiling).min(self.max as f64 / LOW_LATENCY_DELAY.as_secs_f64());
            self.resize();
        }
    }

    fn rate(&self) -> f64 {
        self.rates.into_iter().fold(0.0, f64::max)
    }

    fn resize(&mut self) {
        let bytes = |time: Duration| {
            ((self.rate() * time.as_secs_f64()) as usize).clamp(self.floor, self.max)
        };
        let size = |delay| Size {
            window: bytes(self.round_trip.mul_f64(HEADROOM) + delay),
            piece: match bytes(delay) / PIECES {
                0 => 1,
                small @ ..PAGE => small,
                large => large - large % PAGE,
            },
        };
        // Two directions wait for each other's queues, so the one with the smaller window idles, and
        // then measures a lower rate. Rounding the rate to a power of two makes both ends agree.
        let level = (self.rate() / FIRST_RATE).log2().round().exp2() * FIRST_RATE;
        let agreed = QUIET_DELAY.mul_f64(level / self.rate());
        let both_ways = Size { window: size(2 * agreed).window, ..size(agreed) };
        (self.quiet, self.low_latency, self.both_ways, self.shallow) =
            (size(QUIET_DELAY), size(LOW_LATENCY_DELAY), both_ways, size(SHALLOW_DELAY));
        self.path = (self.rate() * self.round_trip.mul_f64(HEADROOM).as_secs_f64()) as usize;
        if self.floor == self.max {
            self.low_latency.piece = self.low_latency.piece.min(LOW_LATENCY_COPY);
        }
    }
}

/// Whether a small message follows the `last` one closely. A lone one, such as a barrier at the end of a
/// transfer, foretells no others, and shortening the queue for it cost the next 4 MiB exchange 4 ms.
pub(super) fn is_run(last: &mut Option<Instant>, now: Instant) -> bool {
    last.replace(now).is_some_and(|last| now < last + LOW_LATENCY_PERIOD)
}
