//! Cuts a peer's priority lane into frames and acts on them.
//!
//! Nothing that a peer sends is trusted. A frame that makes no sense cuts that peer off, with an
//! error that says so, and leaves all others alone.

use std::io;

use smallvec::SmallVec;

use super::Protocol;
use crate::base::{ErrorKind, Fault, Gapped, MAX_TAG, Rank, Region, SMALL, Sink, Source};
use crate::peer::{Reader, credit_cost};
use crate::request::Owner;
use crate::transfer::{Arrival, Offer, Payload, Unpackable};
use crate::transport::{Inbox, Profile, RemoteKey};
use crate::wire::{self, Envelope, Frame, Label, Violation};

/// A peer that leaves this much unread, while it goes on asking for answers, is cut off.
const MAX_UNREAD: usize = 1 << 30;

impl Inbox for Protocol {
    fn priority(&mut self, peer: Rank, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.port.membership.is_reachable(peer) {
            if let Err(violation) = self.read_some(peer, &mut bytes) {
                let what = format_args!("broke the protocol: it sent {violation}");
                self.cut_off(peer, ErrorKind::PeerDied, what);
            }
        }
    }

    fn priority_target(&mut self, peer: Rank) -> Option<&mut [u8]> {
        self.port
            .membership
            .is_reachable(peer)
            .then(|| self.port.links.get(peer).reader.target())
            .flatten()
    }

    fn gapped_target(&mut self, peer: Rank) -> Option<Gapped<'_>> {
        let link =
            self.port.links.find(peer).filter(|_| self.port.membership.is_reachable(peer))?;
        let Reader::Unpacking { into, range, .. } = &link.reader else { return None };
        Some(Gapped::new(into, range.clone()))
    }

    fn priority_filled(&mut self, peer: Rank, count: usize) {
        let reader = &mut self.port.links.get(peer).reader;
        let room = reader.advance(count);
        if count < room {
            return;
        }
        match std::mem::take(reader) {
            Reader::Filling { into, owner, .. } => self.on_filled(peer, into.len(), owner),
            Reader::Unpacking { range, owner, .. } => self.on_filled(peer, range.end, owner),
            Reader::Keeping { bytes, envelope, .. } => {
                self.note_eager_payload(peer, bytes.len());
                let arrival = self.arrival(peer, envelope, Payload::Eager(bytes.into()));
                self.on_arrival(arrival);
            }
            other => *reader = other,
        }
    }

    fn has_enough(&self) -> bool {
        self.awaited.is_some_and(|op| self.port.operations.has_ended(op))
    }

    fn pad(&mut self, peer: Rank) {
        self.port.tell(peer, Frame::Padding(&[]));
    }

    fn lost(&mut self, peer: Rank) {
        self.port.report_loss(peer);
    }

    fn expects_loss(&self) -> bool {
        self.port.expects_loss()
    }

    fn writable(&mut self, peer: Rank) {
        self.port.links.unblock(peer);
    }

    fn sent(&mut self, peer: Rank, source: Source) {
        self.port.observer.heard(peer);
        self.port.on_source_returned(source);
    }

    fn received(&mut self, peer: Rank, sink: Sink) {
        self.port.observer.heard(peer);
        self.port.on_sink_returned(sink);
    }

    fn accessed(&mut self, number: usize, access: crate::transport::Access) {
        self.rma().on_accessed(number, access);
    }

    fn failed(&mut self, peer: Rank, cause: io::Error) {
        self.port.membership.note_broken_link(peer, &cause, self.port.now);
    }
}

impl Protocol {
    /// Consumes one frame, or one stretch of a frame or a payload.
    #[inline(always)]
    fn read_some(&mut self, peer: Rank, bytes: &mut &[u8]) -> Result<(), Violation> {
        match (&self.port.links.get(peer).reader, Envelope::from_compact(bytes)) {
            (Reader::BetweenFrames, Some((envelope, rest))) => {
                if self.fill_receives(peer, bytes) {
                    return Ok(());
                }
                *bytes = rest;
                self.on_eager(peer, envelope, bytes)
            }
            _ => self.read_other(peer, bytes),
        }
    }

    /// Consumes the small messages that are here whole, for as long as each goes to the earliest
    /// receive. Returns whether there were any.
    #[inline(always)]
    fn fill_receives(&mut self, peer: Rank, bytes: &mut &[u8]) -> bool {
        if self.port.observer.is_on() {
            return false;
        }
        let (mut messages, mut total) = (0, 0);
        while let Some((envelope, rest)) = Envelope::from_compact(bytes)
            && check(&envelope).is_ok_and(|len| len <= SMALL)
            && let Some((payload, rest)) = rest.split_at_checked(envelope.len as usize)
            && self.receiver().fill_first(peer, &envelope, payload)
        {
            (*bytes, messages, total) = (rest, messages + 1, total + payload.len());
        }
        if messages > 0 {
            let credits = self.port.links.get(peer).count_taken(messages, total);
            self.port.links.free_credits(peer, credits);
            self.port.note_message_received(peer, 0);
        }
        messages > 0
    }

    #[inline(never)]
    fn read_other(&mut self, peer: Rank, bytes: &mut &[u8]) -> Result<(), Violation> {
        let reader = &mut self.port.links.get(peer).reader;
        if let Some(target) = reader.target() {
            let stretch = take(bytes, target.len());
            target[..stretch.len()].copy_from_slice(stretch);
            self.priority_filled(peer, stretch.len());
            return Ok(());
        }
        if let Reader::Unpacking { into, range, .. } = reader {
            let stretch = take(bytes, range.len());
            into.unpack_from(range.start, stretch).expect("the host's memory takes any bytes");
            self.priority_filled(peer, stretch.len());
            return Ok(());
        }
        let mut frame = match std::mem::take(reader) {
            Reader::InFrame(start) => start,
            _ => match frame_len(bytes)? {
                Some(len) if len <= bytes.len() => {
                    return self.on_frame(peer, take(bytes, len), bytes);
                }
                _ => Vec::new(),
            },
        };
        let missing = frame_len(&frame)?.unwrap_or(wire::PREFIX) - frame.len();
        frame.extend_from_slice(take(bytes, missing));
        if frame_len(&frame)? == Some(frame.len()) {
            return self.on_frame(peer, &frame, bytes);
        }
        *reader = Reader::InFrame(frame);
        Ok(())
    }

    fn on_frame(&mut self, peer: Rank, frame: &[u8], rest: &mut &[u8]) -> Result<(), Violation> {
        let frame = Frame::parse(&frame[wire::PREFIX..]).ok_or("a frame that can't be read")?;
        if let Frame::Eager(envelope) = frame {
            return self.on_eager(peer, envelope, rest);
        }
        if self.port.links.get(peer).unwritten() > MAX_UNREAD {
            return Err("requests without reading the answers");
        }
        self.port.count_received(peer, &frame);
        match frame {
            Frame::Eager(_) | Frame::Padding(_) => {}
            Frame::Rts { envelope, transfer, key, is_deferred } => {
                let offer =
                    Offer { transfer, key: key.map(RemoteKey), is_deferred, ..Offer::default() };
                self.on_rts(peer, envelope, offer)?;
            }
            Frame::OnBoard { envelope, transfer, offset } => {
                let Label::Step { .. } = envelope.label else {
                    return Err("a message on its board that is no collective's");
                };
                let offer = Offer { transfer, board_offset: Some(offset), ..Offer::default() };
                self.on_rts(peer, envelope, offer)?;
            }
            Frame::Push(envelope) => self.on_push(peer, envelope)?,
            Frame::TypeName { element, name } => element.learn_name(name),
            Frame::Batch { transfers } => self.port.on_batch(peer, transfers)?,
            Frame::Remote(frame) => {
                if frame.is_small_access() {
                    self.port.note_message_received(peer, 0);
                }
                self.rma().on_remote_frame(peer, frame)?;
            }
            Frame::Grant { transfer, bytes } => self.port.on_grant(peer, transfer, bytes)?,
            Frame::Fin { transfer } => self.port.on_verdict(peer, transfer, true)?,
            Frame::Decline { transfer } => self.port.on_verdict(peer, transfer, false)?,
            Frame::Ack { credits, arrived, eager } => {
                self.port.on_ack(peer, credits, arrived, eager)?
            }
            Frame::LowLatency => self.port.on_low_latency(peer),
            Frame::Room { bytes } => self.port.on_room(peer, bytes),
            Frame::Lossy => self.port.on_loss(peer),
            Frame::Export { handle, offset } => self.port.on_export(peer, handle, offset)?,
            Frame::Spoiled { transfer } => self.port.on_spoiled(peer, transfer),
            Frame::SpoilKnown { transfer } => self.port.on_spoil_known(peer, transfer)?,
            Frame::Streaming => self.port.on_streaming(peer),
            Frame::Probe { round_trip_us } => self.port.on_probe(peer, round_trip_us),
            Frame::Echo { idle } => self.port.domains.of(peer).on_echo(peer, idle, self.port.now),
            Frame::Ping => self.port.tell(peer, Frame::Pong),
            Frame::Pong => self.on_pong(peer)?,
            Frame::Recall { context } => self.receiver().on_recall(peer, context),
            Frame::Poison { next } => self.on_poison(peer, next),
            Frame::Held { number, evidence } => self.on_held(peer, number, evidence),
            Frame::Query(query) => self.on_query(query)?,
            Frame::Flooded { cause } => self.on_flooded(peer, cause),
            Frame::Goodbye { steps_taken } => self.on_goodbye(peer, steps_taken),
            Frame::Farewell => {
                let goodbyes = &mut self.port.links.get(peer).goodbyes;
                *goodbyes = goodbyes.checked_sub(1).ok_or("a farewell without a goodbye")?;
            }
            Frame::Stalled { collective, signature, expects } => {
                if self.has_room(peer, self.collectives.early_from(peer)) {
                    self.executor().on_stalled(peer, collective, signature, expects);
                }
            }
            Frame::Ended { collective, signature } => {
                self.executor().on_ended(peer, collective, signature)
            }
            Frame::Abort { collective, kind, peer: culprit, cause } => {
                if self.has_room(peer, self.collectives.early_from(peer)) {
                    let culprit = culprit
                        .map(|peer| peer as Rank)
                        .filter(|&p| p < self.port.membership.size());
                    self.executor().on_abort(peer, collective, Fault::about(culprit, kind, cause));
                }
            }
        }
        Ok(())
    }

    fn on_rts(&mut self, peer: Rank, envelope: Envelope, offer: Offer) -> Result<(), Violation> {
        let len = check(&envelope)?;
        let is_chunk = matches!(envelope.label, Label::Chunk(_));
        if offer.is_deferred
            && (len > self.port.links.credit / 2 || offer.key.is_some() || is_chunk)
        {
            return Err("a deferred message that could never be eager");
        }
        let waiting = match envelope.label {
            Label::Step { .. } => self.collectives.early_from(peer),
            _ => self.port.announced_by(peer),
        };
        if !is_chunk && !self.has_room(peer, waiting) {
            return Ok(());
        }
        self.port.note_rendezvous(peer);
        let arrival = self.port.on_rts(peer, envelope, offer);
        match envelope.label {
            Label::Chunk(label) => self.rma().on_chunk_announced(label, arrival)?,
            _ => {
                let order = arrival.order;
                self.on_arrival(arrival);
                self.port.fetch_crowded_out(peer, order);
            }
        }
        Ok(())
    }

    fn on_push(&mut self, peer: Rank, envelope: Envelope) -> Result<(), Violation> {
        if let Label::Chunk(_) = envelope.label {
            return Err("a chunk of a window that was not announced");
        }
        let len = check(&envelope)?;
        self.port.admit_push(peer, &envelope)?;
        match self.claim(peer, &envelope, Unpackable::Nowhere) {
            Some((into, owner)) => self.port.take_push(peer, into, owner),
            None => {
                let arrival = self.arrival(peer, envelope, Payload::InTransit);
                self.port.hold_push(peer, arrival.order, len)?;
                self.keep(arrival);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn on_eager(
        &mut self,
        peer: Rank,
        envelope: Envelope,
        rest: &mut &[u8],
    ) -> Result<(), Violation> {
        if let Label::Chunk(_) = envelope.label {
            return Err("a chunk of a window that was not announced");
        }
        let (len, credit) = (check(&envelope)?, self.port.links.credit);
        let link = self.port.links.get(peer);
        link.counters.count_received(false, len as u64);
        link.hold_credits(len, credit)?;
        self.port.note_message_received(peer, len);
        // A socket's transport reads the rest of a payload straight into its memory.
        let unpackable = match len <= rest.len() || self.port.domains.of(peer).profile.is_memory {
            true => Unpackable::OnHost,
            false => Unpackable::Nowhere,
        };
        let claimed = self.claim(peer, &envelope, unpackable);
        if self.port.observer.is_on() {
            self.port.show_received(peer, Frame::Eager(envelope), claimed.is_some());
        }
        match (claimed, len <= rest.len()) {
            (Some((into, owner)), _) if into.len() < len => {
                let into = self.port.staged_target(owner);
                self.port.links.get(peer).reader = Reader::Unpacking { into, range: 0..len, owner };
            }
            (Some((mut into, owner)), true) => {
                into.bytes_mut().copy_from_slice(take(rest, len));
                self.on_filled(peer, len, owner);
            }
            (Some((into, owner)), false) => {
                self.port.links.get(peer).reader = Reader::Filling { into, filled: 0, owner };
            }
            (None, true) => {
                self.note_eager_payload(peer, len);
                let arrival = self.arrival(
                    peer,
                    envelope,
                    Payload::Eager(SmallVec::from_slice(take(rest, len))),
                );
                self.keep(arrival);
            }
            (None, false) => {
                let bytes = vec![0; len];
                self.port.links.get(peer).reader = Reader::Keeping { bytes, filled: 0, envelope };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn on_filled(&mut self, peer: Rank, len: usize, owner: Owner) {
        self.port.links.free_credits(peer, credit_cost(len));
        self.note_eager_payload(peer, len);
        self.port.transfer_ended(owner, Ok(()));
    }

    #[inline(always)]
    fn note_eager_payload(&mut self, peer: Rank, len: usize) {
        if len <= SMALL {
            return;
        }
        match self.port.domains.of(peer).profile {
            Profile { paced: false, .. } => {}
            Profile { holds_bulk: true, .. } => self.port.links.get(peer).eager_arrived += len,
            _ => self.port.links.note_arrived(peer, len),
        }
    }

    fn arrival(&mut self, peer: Rank, envelope: Envelope, payload: Payload) -> Arrival {
        Arrival { peer, envelope, order: self.port.next_order(), payload }
    }

    /// Gives a new message to whoever is waiting for it, and returns the memory to fill.
    #[inline(always)]
    fn claim(
        &mut self,
        peer: Rank,
        envelope: &Envelope,
        unpackable: Unpackable,
    ) -> Option<(Region, Owner)> {
        if let Label::Step { .. } = envelope.label {
            return self.executor().claim_for_step(peer, envelope);
        }
        let order = self.port.next_order();
        self.receiver().claim(peer, envelope, order, unpackable)
    }

    /// Takes in a whole message: its payload, or the announcement of it.
    fn on_arrival(&mut self, arrival: Arrival) {
        let Label::Step { .. } = arrival.envelope.label else {
            return self.receiver().on_arrival(arrival);
        };
        match self.executor().claim_for_step(arrival.peer, &arrival.envelope) {
            Some((room, owner)) => self.port.deliver(arrival, room, owner),
            None => self.keep(arrival),
        }
    }

    /// Holds on to a message that nobody has claimed.
    #[inline(always)]
    fn keep(&mut self, arrival: Arrival) {
        match arrival.envelope.label {
            Label::Step { .. } => self.executor().keep_for_step(arrival),
            _ => self.receiver().keep(arrival),
        }
    }

    /// Envelopes are always read, since the receive may be for the last one. So the number that is
    /// `waiting` from one peer needs a limit. A sender stops at its own, and is cut off at this one.
    fn has_room(&mut self, peer: Rank, waiting: usize) -> bool {
        let limit = self.port.tuning.max_unexpected;
        if waiting >= limit {
            let what = format_args!(
                "was cut off, because {limit} of its messages are waiting for a receive; \
                 receive sooner, or raise RANKWIRE_MAX_UNEXPECTED"
            );
            self.cut_off(peer, ErrorKind::Limit, what);
        }
        waiting < limit
    }
}

/// Returns the envelope's length.
#[inline]
fn check(envelope: &Envelope) -> Result<usize, Violation> {
    if matches!(envelope.label, Label::Tagged { tag, .. } if tag > MAX_TAG) {
        return Err("a tag out of range");
    }
    let len = isize::try_from(envelope.len).map_err(|_| "a length out of range")?;
    Ok(len as usize)
}

#[inline]
fn frame_len(bytes: &[u8]) -> Result<Option<usize>, Violation> {
    match wire::frame_len(bytes) {
        Some(len) if len > wire::PREFIX + wire::MAX_FRAME => Err("an oversized frame"),
        len => Ok(len),
    }
}

/// Removes up to `most` bytes from the front.
#[inline]
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (front, rest) = bytes.split_at(most.min(bytes.len()));
    *bytes = rest;
    front
}
