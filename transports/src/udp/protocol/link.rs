//! Both lanes, in both directions, between this rank and one peer.
//!
//! There is no handshake: streams start at offset zero, and the first datagram carries data.

use std::io::{self, IoSlice};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source};

use super::buffers::{Pieces, StreamBuffer};
use super::outbox::Outbox;
use super::path::{BASE_SIZE, PathMtu};
use super::receiver::Receiver;
use super::sender::{MAX_SPAN, Sender};
use super::wire::{Body, DATA_HEAD, DataHeader, Datagram, Serial, Stamp};
use super::{LANES, Lane, Nanos, SECOND};

/// The most unacked bytes on the priority lane, and so the most that wait behind a hole. Four eager
/// messages, or 2 ms of a gigabit link.
pub const PRIORITY_WINDOW: usize = 256 << 10;

/// A link fails when data goes unacked for this long. A stopped peer looks just the same, and
/// only the control channel declares deaths, so this waits about as long as TCP.
pub const DEAD_PATH: Nanos = 15 * 60 * SECOND;

/// The same, if nothing ever came from the peer. Then a firewall is the likely cause.
pub const NO_PATH: Nanos = 60 * SECOND;

#[derive(Debug)]
pub struct UdpLink {
    peer: Rank,
    stamp: Stamp,
    senders: [Sender; 2],
    receivers: [Receiver; 2],
    unacked: StreamBuffer,
    out_of_order: StreamBuffer,
    pub sources: Pieces<Source>,
    pub sinks: Pieces<Sink>,
    /// A send returned a short count, so `Inbox::writable` must follow.
    refused: bool,
    path: PathMtu,
    size_echo: Option<u16>,
    heard: bool,
    failed: bool,
}

impl UdpLink {
    pub fn new(peer: Rank, stamp: Stamp, first_hop: usize, share: usize) -> Self {
        // A random start makes wrapping common, so that a bug in it would show.
        let first = Serial(stamp.token as u32);
        Self {
            peer,
            stamp,
            senders: [
                Sender::new(Lane::Priority, first, share),
                Sender::new(Lane::Bulk, first, usize::MAX),
            ],
            receivers: LANES.map(Receiver::new),
            unacked: StreamBuffer::default(),
            out_of_order: StreamBuffer::default(),
            sources: Pieces::new(),
            sinks: Pieces::new(),
            refused: false,
            path: PathMtu::new(first_hop),
            size_echo: None,
            heard: false,
            failed: false,
        }
    }

    pub fn send_priority(&mut self, parts: &[IoSlice<'_>]) -> usize {
        let before = self.unacked.len();
        for part in parts {
            let count = part.len().min(PRIORITY_WINDOW - self.unacked.len());
            self.unacked.append(&part[..count]);
            self.refused |= count < part.len();
        }
        let taken = self.unacked.len() - before;
        self.senders[Lane::Priority as usize].extend(taken);
        taken
    }

    pub fn retransmits(&self) -> u64 {
        self.senders.iter().map(|sender| sender.retransmits).sum()
    }

    pub fn send_bulk(&mut self, source: Source) {
        self.senders[Lane::Bulk as usize].extend(source.len());
        self.sources.push(source);
    }

    pub fn note_mark(&mut self) {
        self.receivers[Lane::Bulk as usize].is_marked = true;
    }

    pub fn handle(&mut self, datagram: &Datagram<'_>, now: Nanos, inbox: &mut dyn Inbox) {
        if self.failed {
            return;
        }
        self.heard = true;
        match datagram.body {
            Body::None => {}
            Body::Data(Lane::Priority, header, bytes) => {
                self.take_priority(header, bytes, now, inbox)
            }
            Body::Data(Lane::Bulk, header, bytes) => self.take_bulk(header, bytes, now, inbox),
            Body::SizeProbe(size) => self.size_echo = self.size_echo.max(Some(size)),
        }
        if let Some(size) = datagram.size_echo {
            self.path.echoed(size.into());
        }
        for (lane, report) in LANES.into_iter().zip(&datagram.reports) {
            if let Some(report) = report {
                self.path.observe(&self.senders[lane as usize].handle_ack(report, now));
                self.release(lane, inbox);
            }
        }
    }

    fn take_priority(
        &mut self,
        header: DataHeader,
        bytes: &[u8],
        now: Nanos,
        inbox: &mut dyn Inbox,
    ) {
        let receiver = &mut self.receivers[Lane::Priority as usize];
        let delivered = receiver.prefix();
        let new = receiver.accept(header, bytes.len(), delivered + PRIORITY_WINDOW as u64, now);
        if new.is_empty() {
            return;
        }
        let bytes =
            &bytes[(new.start - header.offset) as usize..(new.end - header.offset) as usize];
        if new.start > delivered {
            return self.out_of_order.write(new.start, bytes);
        }
        inbox.priority(self.peer, bytes);
        self.out_of_order.advance(new.end);
        let freed = (receiver.prefix() - new.end) as usize;
        if freed > 0 {
            self.out_of_order.read(new.end, freed, |part| inbox.priority(self.peer, part));
            self.out_of_order.advance(receiver.prefix());
        }
    }

    fn take_bulk(&mut self, header: DataHeader, bytes: &[u8], now: Nanos, inbox: &mut dyn Inbox) {
        let receiver = &mut self.receivers[Lane::Bulk as usize];
        let limit = self.sinks.end().min(receiver.prefix() + MAX_SPAN);
        let new = receiver.accept(header, bytes.len(), limit, now);
        if new.is_empty() {
            return;
        }
        let bytes =
            &bytes[(new.start - header.offset) as usize..(new.end - header.offset) as usize];
        self.sinks.write(new.start, bytes);
        while let Some(sink) = self.sinks.pop_before(receiver.prefix()) {
            inbox.received(self.peer, sink);
        }
    }

    /// Releases what the peer has acked.
    fn release(&mut self, lane: Lane, inbox: &mut dyn Inbox) {
        let [priority, bulk] = &mut self.senders;
        if lane == Lane::Bulk {
            while let Some(source) = self.sources.pop_before(bulk.acked()) {
                inbox.sent(self.peer, source);
            }
            return;
        }
        // Bulk queues behind bulk, so it never measures the round trip of the empty path.
        bulk.round_trip.share_least(&priority.round_trip);
        self.unacked.advance(priority.acked());
        if self.refused && self.unacked.len() < PRIORITY_WINDOW {
            self.refused = false;
            inbox.writable(self.peer);
        }
    }

    /// Whether [`Self::transmit`] has anything for this lane's socket.
    pub fn has_output(&self, lane: Lane) -> bool {
        let must_answer = || lane == Lane::Priority && self.must_answer();
        !self.failed && (self.senders[lane as usize].can_send() || must_answer())
    }

    fn must_answer(&self) -> bool {
        self.size_echo.is_some() || self.receivers.iter().any(Receiver::must_ack)
    }

    /// Writes one batch. Call only if [`Self::has_output`].
    pub fn transmit(&mut self, lane: Lane, now: Nanos, outbox: &mut Outbox) {
        let sender = &self.senders[lane as usize];
        if sender.has_backlog() {
            for size in self.path.search(now, sender.round_trip.timeout()) {
                outbox.close();
                outbox.push(self.peer, self.stamp, |writer| writer.size_probe(size));
                outbox.close();
            }
        }
        loop {
            self.write_datagram(lane, now, outbox);
            if !(outbox.is_open() && self.senders[lane as usize].can_send()) {
                break;
            }
        }
    }

    fn write_datagram(&mut self, lane: Lane, now: Nanos, outbox: &mut Outbox) {
        let sender = &mut self.senders[lane as usize];
        let probing = sender.is_probing();
        if probing {
            outbox.close();
        }
        outbox.push(self.peer, self.stamp, |writer| {
            for receiver in &mut self.receivers {
                receiver.write_ack(writer, now);
            }
            if let Some(size) = self.size_echo.take() {
                writer.size_echo(size);
            }
            if sender.can_send() {
                let size = if probing { BASE_SIZE } else { self.path.size() };
                let (header, len) = sender.next(size - writer.written() - DATA_HEAD, now);
                let bytes = writer.data(lane, header);
                match lane {
                    Lane::Priority => {
                        self.unacked.read(header.offset, len, |part| bytes.extend_from_slice(part));
                    }
                    Lane::Bulk => self.sources.read(header.offset, len, bytes),
                }
            }
        });
    }

    pub fn deadline(&self) -> Option<Nanos> {
        let [priority, bulk] = &self.senders;
        let ack = self.receivers[Lane::Priority as usize].deadline();
        let earliest = [priority.deadline(), bulk.deadline(), ack].into_iter().flatten().min();
        earliest.filter(|_| !self.failed)
    }

    pub fn handle_timeout(&mut self, now: Nanos, patience: Nanos, inbox: &mut dyn Inbox) {
        self.receivers[Lane::Priority as usize].handle_timeout(now);
        for sender in &mut self.senders {
            self.path.observe(&sender.handle_timeout(now));
        }
        let limit = if self.heard { DEAD_PATH } else { NO_PATH }.max(patience);
        if self.senders.iter().any(|sender| sender.stalled() >= limit) {
            self.failed = true;
            let cause = format!(
                "UDP datagrams went unanswered for {} s; check that the path lets UDP through \
                 and has an MTU of at least 1280, or use --transport tcp",
                limit / SECOND
            );
            inbox.failed(self.peer, io::Error::new(io::ErrorKind::TimedOut, cause));
        }
    }
}
