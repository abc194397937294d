//! The receiving end of one lane: what has arrived, and when to acknowledge it.
//!
//! An ack is piggybacked on any datagram that goes the other way. It is sent alone only if the sender asks,
//! if a datagram is missing, or if the priority lane has waited `ACK_DELAY`. The bulk lane needs no
//! such timer, because its sender always asks with the last datagram that it has.

use std::ops::Range;

use super::ranges::Ranges;
use super::wire::{Ack, DataHeader, Serial, Writer};
use super::{Lane, MICROSECOND, Nanos};

/// Long enough for a reply to carry the ack. It adds to the time that a lost tail takes to repair.
pub const ACK_DELAY: Nanos = 250 * MICROSECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owed {
    Nothing,
    Since(Nanos),
    Now,
}

#[derive(Debug)]
pub struct Receiver {
    lane: Lane,
    arrived: Ranges,
    /// The datagram that came last, and when.
    latest: Option<(Serial, Nanos)>,
    reorderings: u8,
    owed: Owed,
    /// A congestion mark has come since the last ack.
    pub is_marked: bool,
}

impl Receiver {
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            arrived: Ranges::default(),
            latest: None,
            reorderings: 0,
            owed: Owed::Nothing,
            is_marked: false,
        }
    }

    pub fn prefix(&self) -> u64 {
        self.arrived.prefix()
    }

    /// Notes a datagram and returns the offsets to keep of it: none that were delivered before,
    /// and none from `limit` on.
    pub fn accept(&mut self, header: DataHeader, len: usize, limit: u64, now: Nanos) -> Range<u64> {
        let prefix = self.prefix();
        let end = limit.min(header.offset + len as u64);
        if header.offset >= limit || !self.arrived.insert(header.offset..end) {
            return prefix..prefix;
        }
        let step = match self.latest {
            Some((serial, _)) => header.serial.since(serial),
            None => i32::from(header.offset == 0),
        };
        if step < 0 {
            self.reorderings = self.reorderings.wrapping_add(1);
        }
        self.latest = Some((header.serial, now));
        if header.ack_now || step != 1 {
            self.owed = Owed::Now;
        } else if self.owed == Owed::Nothing {
            self.owed = Owed::Since(now);
        }
        header.offset.max(prefix)..end
    }

    pub fn must_ack(&self) -> bool {
        self.owed == Owed::Now
    }

    /// Adds the ack to a datagram, if one is owed.
    pub fn write_ack(&mut self, writer: &mut Writer<'_>, now: Nanos) {
        if self.owed != Owed::Nothing
            && let Some((serial, at)) = self.latest
        {
            self.owed = Owed::Nothing;
            let (prefix, delay) = (self.prefix(), now.saturating_sub(at));
            let ack = Ack { prefix, serial, delay, reorderings: self.reorderings };
            writer.ack(self.lane, ack, self.arrived.sack_ranges());
            if std::mem::take(&mut self.is_marked) {
                writer.mark();
            }
        }
    }

    pub fn deadline(&self) -> Option<Nanos> {
        match self.owed {
            Owed::Since(at) if self.lane == Lane::Priority => Some(at + ACK_DELAY),
            _ => None,
        }
    }

    pub fn handle_timeout(&mut self, now: Nanos) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.owed = Owed::Now;
        }
    }
}
