//! The sending end of one lane: what to send next, what was lost, and when to ask.
//!
//! It deals in offsets and holds no bytes. Every byte before `fresh` is acked, in flight or queued
//! as lost. A datagram is lost once a later one has arrived without it. A timeout proves no loss:
//! it sends a probe, whose ack then tells what is missing.

use std::collections::VecDeque;
use std::ops::Range;

use super::congestion::Congestion;
use super::path::{BASE_SIZE, SettledSizes};
use super::ranges::Ranges;
use super::receiver::ACK_DELAY;
use super::round_trip::{Queue, RoundTrip};
use super::wire::{DataHeader, SelectiveAck, Serial};
use super::{Lane, MICROSECOND, MILLISECOND, Nanos};

/// Probes back off to this pause, which is also the longest that a mended path lies idle.
const MAX_PROBE_PAUSE: Nanos = 250 * MILLISECOND;

/// The wait for a datagram that was overtaken, when reordering is first seen.
const FIRST_REORDER_WINDOW: Nanos = 20 * MICROSECOND;

/// Acks give SACK ranges in 32 bits, so no byte is sent further than this beyond the acked prefix.
pub const MAX_SPAN: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
struct Sent {
    offset: u64,
    len: usize,
    at: Nanos,
}

impl Sent {
    fn end(&self) -> u64 {
        self.offset + self.len as u64
    }
}

#[derive(Debug)]
pub struct Sender {
    lane: Lane,
    /// The end of the stream so far.
    written: u64,
    /// The first byte that was never sent.
    fresh: u64,
    acked: Ranges,
    /// The first of these starts with a byte that is not acked.
    lost: VecDeque<Range<u64>>,

    /// Unsettled datagrams, with consecutive serials from `oldest`.
    flight: VecDeque<Sent>,
    oldest: Serial,
    in_flight: usize,
    /// How many of them are no later than one that has arrived.
    overtaken: usize,
    /// The round trip of that one, with the time that its ack was held.
    overtaker_took: Nanos,
    /// How much longer than that an overtaken datagram may take.
    reorder_window: Nanos,
    reorderings: u8,
    /// Bytes sent since an ack was last asked for.
    unasked: usize,

    /// The last send, or the last ack of something new.
    last_event: Nanos,
    probes: u32,
    probe_due: bool,
    /// Time spent waiting on probes since the prefix last moved. It is summed from the timeouts,
    /// so that time for which this process was stopped doesn't count.
    stalled: Nanos,

    /// Datagrams whose bytes had been sent before, probes included.
    pub retransmits: u64,
    pub round_trip: RoundTrip,
    congestion: Congestion,
    queue: Queue,
}

impl Sender {
    /// `share` is how much of the receiver's buffer it may count on when all of that one's peers send.
    pub fn new(lane: Lane, first: Serial, share: usize) -> Self {
        Self {
            lane,
            written: 0,
            fresh: 0,
            acked: Ranges::default(),
            lost: VecDeque::new(),
            flight: VecDeque::new(),
            oldest: first,
            in_flight: 0,
            overtaken: 0,
            overtaker_took: 0,
            reorder_window: 0,
            reorderings: 0,
            unasked: 0,
            last_event: 0,
            probes: 0,
            probe_due: false,
            stalled: 0,
            retransmits: 0,
            round_trip: RoundTrip::new(),
            congestion: Congestion::new(share),
            queue: Queue::Empty,
        }
    }

    pub fn extend(&mut self, len: usize) {
        self.written += len as u64;
    }

    /// Bytes before this offset will not be sent again.
    pub fn acked(&self) -> u64 {
        self.acked.prefix()
    }

    pub fn stalled(&self) -> Nanos {
        self.stalled
    }

    /// Whether more is waiting than a datagram of the base size holds.
    pub fn has_backlog(&self) -> bool {
        self.written - self.fresh > BASE_SIZE as u64 || !self.lost.is_empty()
    }

    /// Whether the next datagram is a probe, which must be small enough to pass any path.
    pub fn is_probing(&self) -> bool {
        self.probe_due
    }

    pub fn can_send(&self) -> bool {
        let window = self.congestion.window();
        if self.probe_due {
            true
        } else if self.lost.is_empty() {
            self.fresh < self.limit() && self.in_flight < window
        } else {
            // A hole holds up all behind it, so it doesn't wait for a window that just shrank.
            self.in_flight < window + window / 2
        }
    }

    fn limit(&self) -> u64 {
        self.written.min(self.acked() + MAX_SPAN)
    }

    /// Chooses at most `room` bytes to send now. Call only if [`Self::can_send`].
    pub fn next(&mut self, room: usize, now: Nanos) -> (DataHeader, usize) {
        let clip = |range: Range<u64>| range.start..range.end.min(range.start + room as u64);
        let (range, awaited) = if std::mem::take(&mut self.probe_due) {
            self.retransmits += 1;
            (clip(self.probe_range()), true)
        } else if let Some(hole) = self.lost.front_mut() {
            let range = clip(hole.clone());
            hole.start = range.end;
            self.trim_lost();
            self.retransmits += 1;
            (range, self.lost.is_empty())
        } else {
            let range = clip(self.fresh..self.limit());
            self.fresh = range.end;
            // A source is handed back only when acked. Priority bytes were copied and can wait.
            (range, self.lane == Lane::Bulk && self.fresh == self.written)
        };
        let len = (range.end - range.start) as usize;
        let serial = self.oldest.plus(self.flight.len());
        self.flight.push_back(Sent { offset: range.start, len, at: now });
        self.in_flight += len;
        self.congestion.sent(self.in_flight);
        self.last_event = now;

        self.unasked += len;
        // Each ack may wake a thread, so few are asked for. But bytes that have arrived and are not
        // acked yet take up window, which a long path can't spare.
        let acks_per_window = if self.round_trip.is_long() { 8 } else { 2 };
        let ack_now = awaited || self.unasked >= self.congestion.window() / acks_per_window;
        if ack_now {
            self.unasked = 0;
        }
        (DataHeader { serial, offset: range.start, ack_now }, len)
    }

    /// The newest bytes that are not acked: if only the tail was lost, the probe itself repairs the loss.
    fn probe_range(&self) -> Range<u64> {
        let missing = |sent: &Sent| self.acked.next_missing(sent.offset)..sent.end();
        let newest = self.flight.iter().rev().map(missing).find(|range| !range.is_empty());
        newest.expect("a probe is due only while the oldest datagram is not acked")
    }

    fn trim_lost(&mut self) {
        while let Some(hole) = self.lost.front_mut() {
            hole.start = self.acked.next_missing(hole.start);
            if !hole.is_empty() {
                break;
            }
            self.lost.pop_front();
        }
    }

    /// Takes in an ack, unless it covers bytes that were never sent.
    pub fn handle_ack(&mut self, report: &SelectiveAck<'_>, now: Nanos) -> SettledSizes {
        let ack = report.ack;
        if ack.prefix > self.fresh || report.sack_ranges().any(|sack| sack.end > self.fresh) {
            return SettledSizes::default();
        }
        if ack.prefix > self.acked() {
            (self.stalled, self.probes, self.last_event) = (0, 0, now);
            self.acked.insert(0..ack.prefix);
        }
        for sack in report.sack_ranges().filter(|sack| !sack.is_empty()) {
            self.acked.insert(sack);
        }
        if let Ok(index) = usize::try_from(ack.serial.since(self.oldest))
            && (self.overtaken..self.flight.len()).contains(&index)
        {
            self.overtaken = index + 1;
            self.overtaker_took = now.saturating_sub(self.flight[index].at);
            self.queue = self.round_trip.record(self.overtaker_took, ack.delay, self.in_flight);
            if report.is_marked {
                self.congestion.back_off(self.flight[index].at, now);
            }
            (self.probes, self.probe_due, self.last_event) = (0, false, now);
        }
        if ack.reorderings.wrapping_sub(self.reorderings) as i8 > 0 {
            self.reorderings = ack.reorderings;
            self.reorder_window =
                (2 * self.reorder_window).min(self.round_trip.smoothed()).max(FIRST_REORDER_WINDOW);
        }
        self.settle(now)
    }

    /// Retires the oldest datagrams, as far as they are known to be acked or lost.
    fn settle(&mut self, now: Nanos) -> SettledSizes {
        let mut sizes = SettledSizes::default();
        while let Some(&sent) = self.flight.front() {
            if self.acked.next_missing(sent.offset) >= sent.end() {
                sizes.delivered = sizes.delivered.max(sent.len);
                self.congestion.delivered(sent.len, self.queue);
            } else if self.overtaken > 0 && now >= self.given_up_at(&sent) {
                sizes.lost = sizes.lost.max(sent.len);
                self.congestion.lost(sent.at, self.queue, now);
                match self.lost.back_mut() {
                    Some(hole) if hole.end == sent.offset => hole.end = sent.end(),
                    _ => self.lost.push_back(sent.offset..sent.end()),
                }
            } else {
                break;
            }
            self.flight.pop_front();
            self.oldest = self.oldest.plus(1);
            self.overtaken = self.overtaken.saturating_sub(1);
            self.in_flight -= sent.len;
        }
        if sizes.lost > 0 {
            self.reorder_window -= self.reorder_window / 16;
        }
        if self.flight.is_empty() {
            (self.probe_due, self.unasked) = (false, 0);
        }
        self.trim_lost();
        sizes
    }

    fn given_up_at(&self, sent: &Sent) -> Nanos {
        sent.at + self.overtaker_took + self.reorder_window
    }

    fn probe_pause(&self) -> Nanos {
        let held = if self.lane == Lane::Priority { ACK_DELAY } else { 0 };
        let first = self.round_trip.timeout() + held;
        (first << self.probes.min(12)).min(MAX_PROBE_PAUSE.max(first))
    }

    pub fn deadline(&self) -> Option<Nanos> {
        let oldest = self.flight.front()?;
        if self.overtaken > 0 {
            Some(self.given_up_at(oldest))
        } else {
            (!self.probe_due).then(|| self.last_event + self.probe_pause())
        }
    }

    pub fn handle_timeout(&mut self, now: Nanos) -> SettledSizes {
        if self.overtaken == 0 && self.deadline().is_some_and(|deadline| deadline <= now) {
            self.stalled += self.probe_pause();
            self.probes += 1;
            self.probe_due = true;
        }
        self.settle(now)
    }
}
