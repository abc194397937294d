//! Cuts a peer's priority lane into frames and acts on them.
//!
//! Nothing that a peer sends is trusted. A frame that makes no sense cuts that peer off, with an
//! error that says so, and leaves all others alone.

use std::io;

use super::inbound::Offer;
use super::link::credit_cost;
use super::receive::Payload;
use super::{Arrival, Owner, Protocol, SMALL};
use crate::error::Fault;
use crate::memory::{Region, Sink, Source};
use crate::transport::{Inbox, RemoteKey};
use crate::wire::{self, Envelope, Frame, Label};
use crate::{ErrorKind, MAX_TAG, Rank};

/// A peer that leaves this much unread, while it goes on asking for answers, is cut off.
const MAX_UNREAD: usize = 1 << 30;

/// What a peer did wrong.
type Violation = &'static str;

/// Where in its stream a peer is.
#[derive(Default)]
#[repr(u8)]
pub(super) enum Reader {
    #[default]
    BetweenFrames,
    InFrame(Vec<u8>),
    /// In an eager payload that goes straight to its receive.
    Filling {
        into: Region,
        filled: usize,
        owner: Owner,
    },
    /// In an eager payload that nobody has asked for yet.
    Keeping {
        bytes: Vec<u8>,
        filled: usize,
        envelope: Envelope,
    },
}

impl Reader {
    pub fn is_filling(&self) -> bool {
        matches!(self, Self::Filling { .. })
    }

    fn target(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Filling { into, filled, .. } => Some(&mut into.bytes_mut()[*filled..]),
            Self::Keeping { bytes, filled, .. } => Some(&mut bytes[*filled..]),
            Self::BetweenFrames | Self::InFrame(_) => None,
        }
    }
}

impl Inbox for Protocol {
    fn priority(&mut self, peer: Rank, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.membership.is_reachable(peer) {
            if let Err(violation) = self.read_some(peer, &mut bytes) {
                let what = format_args!("broke the protocol: it sent {violation}");
                self.lose(peer, self.membership.blame(peer, ErrorKind::PeerDied, what));
            }
        }
    }

    fn priority_target(&mut self, peer: Rank) -> Option<&mut [u8]> {
        self.membership.is_reachable(peer).then(|| self.links.get(peer).reader.target()).flatten()
    }

    fn priority_filled(&mut self, peer: Rank, count: usize) {
        let reader = &mut self.links.get(peer).reader;
        let room = reader.target().map_or(0, |target| target.len());
        assert!(count <= room, "a transport fills no more than its target");
        if let Reader::Filling { filled, .. } | Reader::Keeping { filled, .. } = reader {
            *filled += count;
        }
        if count < room {
            return;
        }
        match std::mem::take(reader) {
            Reader::Filling { into, owner, .. } => self.on_filled(peer, into.len(), owner),
            Reader::Keeping { bytes, envelope, .. } => {
                self.note_eager_payload(peer, bytes.len());
                let arrival = self.arrival(peer, envelope, Payload::Eager(bytes));
                self.on_arrival(arrival);
            }
            other => *reader = other,
        }
    }

    fn writable(&mut self, peer: Rank) {
        self.links.unblock(peer);
    }

    fn sent(&mut self, peer: Rank, source: Source) {
        self.observer.heard(peer);
        self.on_source_returned(source);
    }

    fn received(&mut self, peer: Rank, sink: Sink) {
        self.observer.heard(peer);
        self.on_sink_returned(sink);
    }

    fn accessed(&mut self, number: usize, access: crate::transport::Access) {
        self.on_accessed(number, access);
    }

    fn failed(&mut self, peer: Rank, cause: io::Error) {
        self.on_link_broken(peer, &cause);
    }
}

impl Protocol {
    /// Consumes one frame, or one stretch of a frame or a payload.
    #[inline(always)]
    fn read_some(&mut self, peer: Rank, bytes: &mut &[u8]) -> Result<(), Violation> {
        match (&self.links.get(peer).reader, Envelope::from_compact(bytes)) {
            (Reader::BetweenFrames, Some((envelope, rest))) => {
                *bytes = rest;
                self.on_eager(peer, envelope, bytes)
            }
            _ => self.read_other(peer, bytes),
        }
    }

    #[inline(never)]
    fn read_other(&mut self, peer: Rank, bytes: &mut &[u8]) -> Result<(), Violation> {
        let reader = &mut self.links.get(peer).reader;
        if let Some(target) = reader.target() {
            let stretch = take(bytes, target.len());
            target[..stretch.len()].copy_from_slice(stretch);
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
        if self.links.get(peer).unwritten() > MAX_UNREAD {
            return Err("requests without reading the answers");
        }
        self.count_received(peer, &frame);
        match frame {
            Frame::Eager(_) | Frame::Padding(_) => {}
            Frame::Announce { envelope, transfer, key, is_deferred } => {
                let offer = Offer { transfer, key: key.map(RemoteKey), is_deferred };
                self.on_announce(peer, envelope, offer)?;
            }
            Frame::TypeName { element, name } => element.learn_name(name),
            Frame::Batch { transfers } => self.on_batch(peer, transfers)?,
            Frame::Remote(frame) => {
                if frame.is_small_access() {
                    self.note_message_received(peer, 0);
                }
                self.on_remote_frame(peer, frame)?;
            }
            Frame::Grant { transfer, bytes } => self.on_grant(peer, transfer, bytes)?,
            Frame::Taken { transfer } => self.on_verdict(peer, transfer, true)?,
            Frame::Decline { transfer } => self.on_verdict(peer, transfer, false)?,
            Frame::Receipt { credits, arrived } => self.on_receipt(peer, credits, arrived)?,
            Frame::Hush => self.note_message_received(peer, 0),
            Frame::Probe { round_trip_us } => self.on_probe(peer, round_trip_us),
            Frame::Echo { idle } => self.on_echo(peer, idle),
            Frame::Ping => self.tell(peer, Frame::Pong),
            Frame::Pong => self.on_pong(peer)?,
            Frame::Recall { context } => self.on_recall(peer, context),
            Frame::Poison { next } => self.on_poison(peer, next),
            Frame::Held { number, evidence } => self.on_held(peer, number, evidence),
            Frame::Query(query) => self.on_query(query)?,
            Frame::Flooded { cause } => self.on_flooded(peer, cause),
            Frame::Goodbye { steps_taken } => self.on_goodbye(peer, steps_taken),
            Frame::Farewell => {
                let goodbyes = &mut self.links.get(peer).goodbyes;
                *goodbyes = goodbyes.checked_sub(1).ok_or("a farewell without a goodbye")?;
            }
            Frame::Stalled { collective, signature, expects } => {
                if self.has_room(peer, self.collectives.early_from(peer)) {
                    self.on_stalled(peer, collective, signature, expects);
                }
            }
            Frame::Ended { collective, signature } => self.on_ended(peer, collective, signature),
            Frame::Abort { collective, kind, peer: culprit, cause } => {
                if self.has_room(peer, self.collectives.early_from(peer)) {
                    let culprit =
                        culprit.map(|peer| peer as Rank).filter(|&p| p < self.routes.len());
                    self.on_abort(peer, collective, Fault::about(culprit, kind, cause));
                }
            }
        }
        Ok(())
    }

    fn on_announce(
        &mut self,
        peer: Rank,
        envelope: Envelope,
        offer: Offer,
    ) -> Result<(), Violation> {
        let len = check(&envelope)?;
        let is_chunk = matches!(envelope.label, Label::Chunk(_));
        if offer.is_deferred && (len > self.links.credit / 2 || offer.key.is_some() || is_chunk) {
            return Err("a deferred message that could never be eager");
        }
        let waiting = match envelope.label {
            Label::Step { .. } => self.collectives.early_from(peer),
            _ => self.links.get(peer).announced_here,
        };
        if !is_chunk && !self.has_room(peer, waiting) {
            return Ok(());
        }
        let arrival = self.arrival(peer, envelope, Payload::Announced(offer));
        let link = self.links.get(peer);
        link.announced_here += 1;
        if offer.is_deferred {
            link.deferred_messages.add(arrival.order, offer, len);
        }
        match envelope.label {
            Label::Chunk(label) => self.on_chunk_announced(label, arrival)?,
            _ => self.on_arrival(arrival),
        }
        Ok(())
    }

    #[inline(always)]
    fn on_eager(
        &mut self,
        peer: Rank,
        envelope: Envelope,
        rest: &mut &[u8],
    ) -> Result<(), Violation> {
        if let Label::Chunk(_) = envelope.label {
            return Err("a chunk of a window that was not announced");
        }
        let (len, credit) = (check(&envelope)?, self.links.credit);
        let link = self.links.get(peer);
        link.counters.count_received(false, len as u64);
        let held = &mut link.credits_held;
        if len > credit || *held + credit_cost(len) > credit {
            return Err("more than its credits allow");
        }
        *held += credit_cost(len);
        self.note_message_received(peer, len);
        self.arrivals += 1;
        let claimed = self.claim(peer, &envelope, self.arrivals);
        if self.observer.is_on() {
            self.show_received(peer, Frame::Eager(envelope), claimed.is_some());
        }
        match (claimed, len <= rest.len()) {
            (Some((mut into, owner)), true) => {
                into.bytes_mut().copy_from_slice(take(rest, len));
                self.on_filled(peer, len, owner);
            }
            (Some((into, owner)), false) => {
                self.links.get(peer).reader = Reader::Filling { into, filled: 0, owner };
            }
            (None, true) => {
                self.note_eager_payload(peer, len);
                let arrival =
                    self.arrival(peer, envelope, Payload::Eager(take(rest, len).to_vec()));
                self.keep(arrival);
            }
            (None, false) => {
                let bytes = vec![0; len];
                self.links.get(peer).reader = Reader::Keeping { bytes, filled: 0, envelope };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn on_filled(&mut self, peer: Rank, len: usize, owner: Owner) {
        self.links.free_credits(peer, credit_cost(len));
        self.note_eager_payload(peer, len);
        self.transfer_ended(owner, Ok(()));
    }

    #[inline(always)]
    fn note_eager_payload(&mut self, peer: Rank, len: usize) {
        if len > SMALL && self.path(peer).profile.paced {
            self.links.note_arrived(peer, len);
        }
    }

    fn arrival(&mut self, peer: Rank, envelope: Envelope, payload: Payload) -> Arrival {
        self.arrivals += 1;
        Arrival { peer, envelope, order: self.arrivals, payload }
    }

    /// Envelopes are always read, since the receive may be for the last one. So the number that is
    /// `waiting` from one peer needs a limit. A sender stops at its own, and is cut off at this one.
    fn has_room(&mut self, peer: Rank, waiting: usize) -> bool {
        let limit = self.tuning.max_unexpected;
        if waiting >= limit {
            let what = format_args!(
                "was cut off, because {limit} of its messages are waiting for a receive; \
                 receive sooner, or raise RANKWIRE_MAX_UNEXPECTED"
            );
            self.lose(peer, self.membership.blame(peer, ErrorKind::Limit, what));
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
