//! What is kept for each peer that this rank has talked to, and the writing of its frames.
//!
//! Frames collect in an outbox. A link is *due* when they should leave with the next advance, and
//! *deferred* when they may wait for company: until the next turn, or until the alarm rings.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::deadlock::Findings;
use super::inbound::Wanting;
use super::outbound::Piece;
use super::read_ahead::Deferred;
use super::reader::Reader;
use crate::collective::StepCounts;
use crate::engine::Wires;
use crate::observe::PeerCounters;
use crate::wire::{self, Frame};
use crate::{ElementType, Map, Rank};

/// A rank holds at most this much unexpected payload from all peers, or `MIN_CREDIT` from each.
const CREDIT_BUDGET: usize = 64 << 20;
const MIN_CREDIT: usize = 256 << 10;
/// Also the longest queue of small messages: 8 ms of a gigabit link.
const MAX_CREDIT: usize = 1 << 20;
/// Charged for every eager message, so that empty ones are bounded too.
const ENVELOPE_CREDIT: usize = 64;

/// Sends closer together than this are a burst: a few times the cost of a system call.
const BURST_GAP: Duration = Duration::from_micros(60);
/// A payload this long likely starts 16 bytes into a page of its own, just as it would in the
/// kernel's buffer after a bare envelope. AMD's Zen 3 copies 20 times slower between the two.
const PADDED: usize = 64 << 10;
/// An empty outbox keeps at most this much memory.
const KEPT_OUTBOX: usize = 64 << 10;

/// The credits that an eager message uses.
pub(super) fn credit_cost(len: usize) -> usize {
    len + ENVELOPE_CREDIT
}

#[derive(Default)]
pub(super) struct Link {
    outbox: Vec<u8>,
    /// How much of the outbox the transport has taken.
    written: usize,
    blocked: bool,
    due: bool,
    deferred: bool,
    /// The turn and time of the last send.
    last_send: Option<(u64, Instant)>,

    /// Credits of ours that the peer has not yet returned.
    pub credits_spent: usize,
    /// Credits of the peer's that we have not yet returned.
    pub credits_held: usize,
    /// Those of `credits_held` that the next receipt returns.
    credits_freed: usize,
    /// Large bytes that the next receipt reports.
    arrived: usize,

    pub reader: Reader,
    pub wanting: Wanting,
    pub granted: VecDeque<Piece>,
    pub backlog: Backlog,
    pub findings: Findings,
    /// The peer's announcements that wait here, and those of them that are deferred.
    pub announced_here: usize,
    pub deferred_messages: Deferred,
    /// How many of the peer's messages a receive has found waiting.
    pub taken: u64,
    pub steps: StepCounts,
    /// The composite types whose names the peer has been told.
    named: Map<ElementType, ()>,
    /// Goodbyes that the peer has yet to answer.
    pub goodbyes: u32,
    pub counters: PeerCounters,
}

impl Link {
    /// The bytes that the transport has yet to take.
    pub fn unwritten(&self) -> usize {
        self.outbox.len() - self.written
    }

    /// Notes a send, and returns whether it closely follows another with no wait in between.
    #[inline(always)]
    fn continues_burst(&mut self, turn: u64, now: Instant) -> bool {
        let continues = matches!(self.last_send, Some((then, at)) if then == turn && (now == at || now < at + BURST_GAP));
        self.last_send = Some((turn, now));
        continues
    }

    /// Notes a small send, and returns whether the outbox may wait for more.
    #[inline(always)]
    fn may_wait(&mut self, turn: u64, batch: usize, now: Instant) -> bool {
        self.continues_burst(turn, now) && self.unwritten() < batch
    }

    #[inline(always)]
    fn append(&mut self, frame: Frame<'_>, payload: &[u8]) {
        frame.append_to(&mut self.outbox);
        self.outbox.extend_from_slice(payload);
    }

    /// Offers the outbox to the transport, with the receipt that is owed.
    #[inline(always)]
    fn write_outbox(&mut self, wires: &mut Wires, peer: Rank) {
        if self.arrived > 0 && !self.blocked {
            self.append_receipt();
        }
        self.write(wires, peer, &[]);
    }

    /// Offers the outbox to the transport, with `payload` after it, and keeps what is not taken.
    #[inline(always)]
    fn write(&mut self, wires: &mut Wires, peer: Rank, payload: &[u8]) {
        let waiting = &self.outbox[self.written..];
        let taken = match (self.blocked, waiting.is_empty(), payload.is_empty()) {
            (true, ..) | (_, true, true) => 0,
            (.., true) => wires.to(peer).send_priority(peer, &[IoSlice::new(waiting)]),
            _ => wires.to(peer).send_priority(peer, &[waiting, payload].map(IoSlice::new)),
        };
        let of_outbox = taken.min(waiting.len());
        self.written += of_outbox;
        self.outbox.extend_from_slice(&payload[taken - of_outbox..]);
        self.blocked = self.unwritten() > 0;
        if !self.blocked {
            self.outbox.clear();
            if self.outbox.capacity() > KEPT_OUTBOX {
                self.outbox.shrink_to(KEPT_OUTBOX);
            }
            self.written = 0;
        } else if self.written > self.unwritten() {
            self.outbox.drain(..self.written);
            self.written = 0;
        }
    }

    /// Makes sure that the peer can name the type in an error.
    #[inline(always)]
    pub fn introduce(&mut self, element: ElementType) {
        #[inline(never)]
        fn send_name(link: &mut Link, element: ElementType) {
            if link.named.insert(element, ()).is_none()
                && let Some(name) = element.name()
            {
                Frame::TypeName { element, name: wire::clip(&name) }.append_to(&mut link.outbox);
            }
        }
        if element.is_composite() {
            send_name(self, element);
        }
    }

    pub fn owes_credits(&self) -> bool {
        self.credits_freed > 0
    }

    pub fn append_receipt(&mut self) {
        let (credits, arrived) = (self.credits_freed as u64, self.arrived as u64);
        Frame::Receipt { credits, arrived }.append_to(&mut self.outbox);
        self.credits_held -= self.credits_freed;
        (self.credits_freed, self.arrived) = (0, 0);
    }
}

pub(crate) struct Links {
    links: Box<[Option<Box<Link>>]>,
    due: Vec<Rank>,
    deferred: Vec<Rank>,
    turn: u64,
    /// The counters of links that were removed, until they are retired.
    pub(super) closed: Vec<(Rank, PeerCounters)>,
    /// How much eager payload each peer may have waiting here. The same on all ranks.
    pub(super) credit: usize,
}

impl Links {
    pub(super) fn new(size: usize) -> Self {
        Self {
            links: (0..size).map(|_| None).collect(),
            due: Vec::new(),
            deferred: Vec::new(),
            turn: 0,
            closed: Vec::new(),
            credit: (CREDIT_BUDGET / size).clamp(MIN_CREDIT, MAX_CREDIT),
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, peer: Rank) -> &mut Link {
        #[cold]
        fn open(place: &mut Option<Box<Link>>) -> &mut Link {
            place.insert(Box::default())
        }
        match &mut self.links[peer] {
            Some(link) => link,
            place => open(place),
        }
    }

    pub(super) fn find(&self, peer: Rank) -> Option<&Link> {
        self.links[peer].as_deref()
    }

    /// Unlike [`Self::get`], it never brings back the link of a peer that is gone.
    #[inline]
    pub(super) fn find_mut(&mut self, peer: Rank) -> Option<&mut Link> {
        self.links[peer].as_deref_mut()
    }

    pub fn introduce(&mut self, peer: Rank, element: ElementType) {
        self.find_mut(peer).into_iter().for_each(|link| link.introduce(element));
    }

    #[inline]
    pub fn steps(&mut self, peer: Rank) -> Option<&mut StepCounts> {
        self.find_mut(peer).map(|link| &mut link.steps)
    }

    pub(super) fn open(&self) -> impl Iterator<Item = (Rank, &Link)> {
        self.links.iter().enumerate().filter_map(|(peer, link)| Some((peer, link.as_deref()?)))
    }

    pub(super) fn remove(&mut self, peer: Rank) -> Option<Box<Link>> {
        self.links[peer].take().inspect(|link| self.closed.push((peer, link.counters)))
    }

    /// Sends a frame with the next advance.
    pub fn send(&mut self, peer: Rank, frame: Frame<'_>) {
        frame.append_to(&mut self.get(peer).outbox);
        self.make_due(peer);
    }

    /// Sends a frame and a small payload with the next advance. If `batch` is not zero and this
    /// continues a burst, they wait for more, up to that many bytes.
    #[inline]
    pub(super) fn send_small(
        &mut self,
        peer: Rank,
        frame: Frame<'_>,
        payload: &[u8],
        batch: usize,
        now: Instant,
    ) {
        let turn = self.turn;
        let link = self.get(peer);
        link.append(frame, payload);
        if link.may_wait(turn, batch, now) {
            self.defer(peer);
        } else {
            self.make_due(peer);
        }
    }

    /// The same, where no other frame is about to follow: what may not wait leaves at once.
    #[inline(always)]
    pub(super) fn send_lone_small(
        &mut self,
        wires: &mut Wires,
        peer: Rank,
        frame: Frame<'_>,
        payload: &[u8],
        batch: usize,
        now: Instant,
    ) {
        let turn = self.turn;
        let link = self.get(peer);
        link.append(frame, payload);
        if link.may_wait(turn, batch, now) {
            self.defer(peer);
        } else {
            link.write_outbox(wires, peer);
        }
    }

    /// Sends a frame and its payload at once, copying only what the transport can't take. Within a
    /// burst, one that leaves room in the batch waits for more.
    pub(super) fn send_large(
        &mut self,
        wires: &mut Wires,
        peer: Rank,
        frame: Frame<'_>,
        payload: &[u8],
        batch: usize,
        now: Instant,
    ) {
        let turn = self.turn;
        let link = self.get(peer);
        if link.continues_burst(turn, now) && link.unwritten() + 2 * payload.len() <= batch {
            return self.send_small(peer, frame, payload, batch, now);
        }
        if link.arrived > 0 {
            link.append_receipt();
        }
        if payload.len() >= PADDED {
            Frame::Padding(&[0; 128]).append_to(&mut link.outbox);
        }
        frame.append_to(&mut link.outbox);
        link.write(wires, peer, payload);
    }

    /// Owes the peer a receipt for large bytes, which opens its window again.
    pub(super) fn note_arrived(&mut self, peer: Rank, bytes: usize) {
        self.get(peer).arrived += bytes;
        self.defer(peer);
    }

    /// Gives credits back. They travel once a quarter has collected, or with another receipt.
    #[inline(always)]
    pub(super) fn free_credits(&mut self, peer: Rank, credits: usize) {
        let enough = self.credit / 4;
        // A peer that is gone has no link, and needs no credits.
        let Some(link) = &mut self.links[peer] else { return };
        link.credits_freed += credits;
        if link.credits_freed >= enough {
            link.append_receipt();
            self.make_due(peer);
        }
    }

    pub(super) fn unblock(&mut self, peer: Rank) {
        if let Some(link) = &mut self.links[peer] {
            link.blocked = false;
            self.make_due(peer);
        }
    }

    fn make_due(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.get(peer).due, true) {
            self.due.push(peer);
        }
    }

    fn defer(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.get(peer).deferred, true) {
            self.deferred.push(peer);
        }
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Ends every burst, and makes what was deferred due. Returns whether there was any.
    #[inline(always)]
    pub fn release_deferred(&mut self) -> bool {
        self.turn += 1;
        let any = self.has_deferred();
        if any {
            self.make_deferred_due();
        }
        any
    }

    fn make_deferred_due(&mut self) {
        while let Some(peer) = self.deferred.pop() {
            if let Some(link) = &mut self.links[peer] {
                link.deferred = false;
                self.make_due(peer);
            }
        }
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn write_due(&mut self, wires: &mut Wires) {
        for peer in self.due.drain(..) {
            let Some(link) = &mut self.links[peer] else { continue };
            link.due = false;
            link.write_outbox(wires, peer);
        }
    }
}
