//! One rank's end of a simulated link: its send buffers and the memory it has on loan.

use std::collections::VecDeque;
use std::time::Duration;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, RemoteKey, Source};

use super::wire::{Packet, Payload, Wire};
use crate::sinks::SinkQueue;

#[derive(Default)]
pub(super) struct End {
    pub priority: LaneSender,
    /// Priority bytes that were taken and wait for a flush.
    pub staged: Vec<u8>,
    /// A send got a short count.
    pub owes_writable: bool,
    /// Boxed on first use, since a job of 1,024 ranks can have a million ends.
    pub loans: Option<Box<Loans>>,
    /// The peer has been told that the link is over, and no more data passes this end.
    pub closed: bool,
    /// The failure was reported or the peer was fenced, so nothing more is reported to the inbox.
    pub silent: bool,
    pub fenced: bool,
}

/// The sending side of a lane.
#[derive(Default)]
pub(super) struct LaneSender {
    /// Bytes in the send buffer, which the peer has not yet taken in.
    pub unread: usize,
    /// The buffer was full, and the peer owes a [`Payload::Room`].
    pub blocked: bool,
    pub latest: Duration,
}

impl LaneSender {
    /// Frees `count` bytes of the buffer. Returns whether to tell a blocked sender.
    pub fn drain(&mut self, count: usize, buffer: usize) -> bool {
        self.unread -= count;
        self.unread <= buffer / 2 && std::mem::take(&mut self.blocked)
    }
}

#[derive(Default)]
pub(super) struct Loans {
    pub bulk: LaneSender,
    pub sources: VecDeque<Source>,
    /// How much of the first source has been sent.
    pub sent: usize,
    pub sinks: SinkQueue,
    /// Bulk that has come before its sink.
    pub early: Vec<u8>,
    pub reads: SinkQueue,
    pub exposed: Vec<(RemoteKey, Source)>,
}

impl Loans {
    /// Moves early bulk into the sinks that there are.
    pub fn fill_sinks(&mut self, peer: Rank, inbox: &mut dyn Inbox) {
        let count = self.sinks.fill(&self.early, |sink| inbox.received(peer, sink));
        self.early.drain(..count);
    }
}

impl End {
    pub fn loans(&mut self) -> &mut Loans {
        self.loans.get_or_insert_default()
    }

    /// Puts on the wire what the send buffers allow.
    pub fn transmit(&mut self, from: Rank, to: Rank, wire: &mut Wire, inbox: &mut dyn Inbox) {
        self.loans.iter_mut().for_each(|loans| loans.fill_sinks(to, inbox));
        let staged = std::mem::take(&mut self.staged);
        if self.closed {
            return;
        }
        send_cut(wire, from, to, &staged, Payload::Priority, &mut self.priority.latest);

        let Some(loans) = &mut self.loans else { return };
        while let Some(source) = loans.sources.pop_front() {
            let room = wire.conditions.bulk_buffer - loans.bulk.unread;
            let bytes = &source[loans.sent..source.len().min(loans.sent + room)];
            send_cut(wire, from, to, bytes, Payload::Bulk, &mut loans.bulk.latest);
            loans.bulk.unread += bytes.len();
            loans.sent += bytes.len();
            if loans.sent < source.len() {
                loans.bulk.blocked = true;
                loans.sources.push_front(source);
                break;
            }
            loans.sent = 0;
            inbox.sent(to, source);
        }
    }

    /// Tells the peer that the link is over, behind all that was sent.
    pub fn close(&mut self, from: Rank, to: Rank, wire: &mut Wire) {
        if !std::mem::replace(&mut self.closed, true) {
            let bulk = self.loans.as_ref().map_or(Duration::ZERO, |loans| loans.bulk.latest);
            let packet = Packet { from, to, payload: Payload::Closed };
            wire.send(packet, &mut self.priority.latest.max(bulk));
        }
    }

    /// Answers a remote read as a NIC would. One that misses what is exposed breaks the link.
    pub fn answer(&mut self, request: Packet, wire: &mut Wire) {
        let Packet { from: to, to: from, payload: Payload::ReadRequest { key, offset, len } } =
            request
        else {
            return;
        };
        let Loans { exposed, bulk, .. } = self.loans();
        let source = exposed.iter().find(|(known, _)| *known == key);
        match source.and_then(|(_, source)| source.get(offset as usize..)?.get(..len)) {
            Some(bytes) => send_cut(wire, from, to, bytes, Payload::ReadReply, &mut bulk.latest),
            None => self.close(from, to, wire),
        }
    }

    pub fn return_loans(&mut self, peer: Rank, inbox: &mut dyn Inbox) {
        let Some(mut loans) = self.loans.take().map(|loans| *loans) else { return };
        let exposed = loans.exposed.into_iter().map(|(_, source)| source);
        loans.sources.into_iter().chain(exposed).for_each(|source| inbox.sent(peer, source));
        let sinks = loans.sinks.drain().chain(loans.reads.drain());
        sinks.for_each(|sink| inbox.received(peer, sink));
    }
}

fn send_cut(
    wire: &mut Wire,
    from: Rank,
    to: Rank,
    mut bytes: &[u8],
    wrap: fn(Vec<u8>) -> Payload,
    lane: &mut Duration,
) {
    while !bytes.is_empty() {
        let (first, rest) = bytes.split_at(wire.cut(bytes.len()));
        wire.send(Packet { from, to, payload: wrap(first.to_vec()) }, lane);
        bytes = rest;
    }
}
