//! What is kept for each peer that this rank has talked to, and the writing of its frames.
//!
//! Frames collect in an outbox. A link is *due* when they should leave with the next advance, and
//! *batching* when they are batched: until the next poll, or until the alarm rings.

mod reader;
mod steps;

use std::io::IoSlice;
use std::time::{Duration, Instant};

use crate::base::{ElementType, Gapped, Map, PerPeer, Rank, SMALL, Staged};
use crate::observe::PeerCounters;
use crate::transport::TransportTable;
use crate::wire::{self, Compact, Frame, Violation};
pub(crate) use reader::Reader;
use steps::StepCounts;

/// A rank holds at most this much unexpected payload from all peers, or `MIN_CREDIT` from each.
const CREDIT_BUDGET: usize = 64 << 20;
const MIN_CREDIT: usize = 256 << 10;
/// Also the longest queue of small messages: 8 ms of a gigabit link.
const MAX_CREDIT: usize = 1 << 20;
/// Charged for every eager message, so that empty ones are bounded too.
const ENVELOPE_CREDIT: usize = 64;

/// Sends closer together than this are a burst: a few times the cost of a system call.
const BURST_GAP: Duration = Duration::from_micros(60);
/// A batch needs a timer, which costs more than it saves in a burst of up to this many sends.
const SHORT_BURST: u32 = 3;
/// After more than this many of those in a row, the next is taken to be one too.
const SHORT_BURSTS_EXPECTED: u8 = 4;
/// A payload this long likely starts 16 bytes into a page of its own, just as it would in the
/// kernel's buffer after a bare envelope. AMD's Zen 3 copies 20 times slower between the two.
const PADDED: usize = 64 << 10;
/// An empty outbox keeps at most this much memory.
const KEPT_OUTBOX: usize = 64 << 10;

/// The credits that an eager message uses.
#[inline(always)]
pub fn credit_cost(len: usize) -> usize {
    len + ENVELOPE_CREDIT
}

/// How a burst of sends is gathered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Batching {
    /// The most that waits. With none, each send leaves at once.
    pub bytes: usize,
    /// This many leave singly first.
    pub after: u32,
}

#[derive(Default)]
pub(crate) struct Link {
    outbox: Vec<u8>,
    /// How much of the outbox the transport has taken.
    written: usize,
    blocked: bool,
    due: bool,
    batching: bool,
    /// The poll and time of the last send.
    last_send: Option<(u64, Instant)>,
    /// How many sends of the current burst came before that one.
    burst: u32,
    /// How many bursts have passed since the last long one.
    short_bursts: u8,

    /// Credits of ours that the peer has not yet returned.
    pub credits_spent: usize,
    /// Credits of the peer's that we have not yet returned.
    pub credits_held: usize,
    /// Those of `credits_held` that the next ack returns.
    credits_freed: usize,
    /// Large bytes that the next ack reports.
    arrived: usize,
    /// The same for eager bytes that the peer doesn't wait to hear of, so that the ack waits for company.
    pub eager_arrived: usize,

    pub reader: Reader,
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

    /// Notes a send of `len` bytes, and returns whether it may wait for more: it closely follows
    /// others with no poll in between, and the batch has room.
    #[inline(always)]
    fn may_wait(&mut self, len: usize, poll: u64, batch: Batching, now: Instant) -> bool {
        let follows = |(then, at)| then == poll && (now == at || now < at + BURST_GAP);
        let continues = self.last_send.replace((poll, now)).is_some_and(follows);
        if continues {
            self.burst = self.burst.saturating_add(1);
        } else if std::mem::take(&mut self.burst) < SHORT_BURST {
            self.short_bursts = self.short_bursts.saturating_add(1);
        } else {
            self.short_bursts = 0;
        }
        let is_worth_it = self.burst >= SHORT_BURST
            || self.short_bursts <= SHORT_BURSTS_EXPECTED
            || batch.after == 0;
        self.burst >= batch.after && is_worth_it && self.unwritten() + len < batch.bytes
    }

    #[inline(always)]
    fn append(&mut self, frame: Frame<'_>, payload: &[u8]) {
        frame.append_to(&mut self.outbox);
        self.outbox.extend_from_slice(payload);
    }

    /// Offers the transport the outbox, or else `head`, and then `payload`. Keeps what it doesn't
    /// take, and returns whether that has blocked the link.
    #[inline(always)]
    fn write(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        head: &[u8],
        payload: &[u8],
    ) -> bool {
        let first = if head.is_empty() { &self.outbox[self.written..] } else { head };
        let taken = match (self.blocked, first.is_empty(), payload.is_empty()) {
            (true, ..) | (_, true, true) => 0,
            (.., true) => transports.to(peer).send_priority(peer, &[IoSlice::new(first)]),
            _ => transports.to(peer).send_priority(peer, &[first, payload].map(IoSlice::new)),
        };
        if taken < first.len() + payload.len() {
            return self.keep_untaken(taken, head, payload);
        }
        self.outbox.clear();
        self.written = 0;
        if self.outbox.capacity() > KEPT_OUTBOX {
            self.outbox.shrink_to(KEPT_OUTBOX);
        }
        false
    }

    #[cold]
    fn keep_untaken(&mut self, taken: usize, head: &[u8], payload: &[u8]) -> bool {
        self.outbox.extend_from_slice(head);
        let of_outbox = taken.min(self.unwritten());
        self.written += of_outbox;
        self.outbox.extend_from_slice(&payload[taken - of_outbox..]);
        if self.written > self.unwritten() {
            self.outbox.drain(..self.written);
            self.written = 0;
        }
        !std::mem::replace(&mut self.blocked, true)
    }

    /// Writes the outbox, with the ack that is owed.
    #[inline(never)]
    fn write_outbox(&mut self, transports: &mut TransportTable, peer: Rank) -> bool {
        if self.owes_ack() && !self.blocked {
            self.append_ack();
        }
        self.write(transports, peer, &[], &[])
    }

    /// Counts an eager message, unless that would take more than `credit` in all.
    #[inline(always)]
    pub fn spend_credits(&mut self, len: usize, credit: usize) -> Option<()> {
        self.credits_spent =
            Some(self.credits_spent + credit_cost(len)).filter(|&spent| spent <= credit)?;
        self.counters.count_sent(false, len as u64);
        Some(())
    }

    /// Charges a peer's message to its credits.
    #[inline(always)]
    pub fn hold_credits(&mut self, len: usize, credit: usize) -> Result<(), Violation> {
        if len > credit || self.credits_held + credit_cost(len) > credit {
            return Err("more than its credits allow");
        }
        self.credits_held += credit_cost(len);
        Ok(())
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

    /// Counts eager messages that went straight to their receives, and so held no credits.
    #[inline(always)]
    pub fn count_taken(&mut self, messages: usize, bytes: usize) -> usize {
        let credits = bytes + messages * ENVELOPE_CREDIT;
        self.counters.priority.messages_received += messages as u64;
        self.counters.priority.bytes_received += bytes as u64;
        self.credits_held += credits;
        credits
    }

    #[inline(always)]
    fn owes_ack(&self) -> bool {
        self.arrived | self.eager_arrived > 0
    }

    pub fn owes_credits(&self) -> bool {
        self.credits_freed > 0
    }

    pub fn append_ack(&mut self) {
        let (credits, arrived) = (self.credits_freed as u64, self.arrived as u64);
        Frame::Ack { credits, arrived, eager: self.eager_arrived as u64 }
            .append_to(&mut self.outbox);
        self.credits_held -= self.credits_freed;
        (self.credits_freed, self.arrived, self.eager_arrived) = (0, 0, 0);
    }
}

pub(crate) struct Links {
    links: PerPeer<Link>,
    due: Vec<Rank>,
    batching: Vec<Rank>,
    /// Whether more than acks is batched.
    has_batched_sends: bool,
    /// How many links have bytes that their transport would not take.
    blocked: usize,
    poll: u64,
    /// The counters of links that were removed, until they are retired.
    pub closed: Vec<(Rank, PeerCounters)>,
    /// How much eager payload each peer may have waiting here. The same on all ranks.
    pub credit: usize,
}

impl Links {
    pub fn new(size: usize) -> Self {
        Self {
            links: PerPeer::new(size),
            due: Vec::new(),
            batching: Vec::new(),
            has_batched_sends: false,
            blocked: 0,
            poll: 0,
            closed: Vec::new(),
            credit: (CREDIT_BUDGET / size).clamp(MIN_CREDIT, MAX_CREDIT),
        }
    }

    #[inline(always)]
    pub fn get(&mut self, peer: Rank) -> &mut Link {
        self.links.get(peer)
    }

    pub fn find(&self, peer: Rank) -> Option<&Link> {
        self.links.find(peer)
    }

    pub fn introduce(&mut self, peer: Rank, element: ElementType) {
        self.links.find_mut(peer).into_iter().for_each(|link| link.introduce(element));
    }

    #[inline]
    pub fn steps(&mut self, peer: Rank) -> Option<&mut StepCounts> {
        self.links.find_mut(peer).map(|link| &mut link.steps)
    }

    pub fn open(&self) -> impl Iterator<Item = (Rank, &Link)> {
        self.links.iter()
    }

    pub fn remove(&mut self, peer: Rank) -> Option<Box<Link>> {
        let link = self.links.remove(peer)?;
        self.closed.push((peer, link.counters));
        self.blocked -= usize::from(link.blocked);
        Some(link)
    }

    /// Sends a frame with the next advance.
    pub fn send(&mut self, peer: Rank, frame: Frame<'_>) {
        frame.append_to(&mut self.get(peer).outbox);
        self.make_due(peer);
    }

    /// Sends a frame and a small payload with the next advance. Within a burst, they wait for more.
    #[inline]
    pub fn send_small(
        &mut self,
        peer: Rank,
        frame: Frame<'_>,
        payload: &[u8],
        batch: Batching,
        now: Instant,
    ) {
        let poll = self.poll;
        let link = self.get(peer);
        link.append(frame, payload);
        if link.may_wait(0, poll, batch, now) {
            self.start_batch(peer);
        } else {
            self.make_due(peer);
        }
    }

    /// Sends a user's small message if there are credits for it: at once, unless it continues a
    /// burst. Returns whether it has only joined a batch that was waiting already.
    #[inline(always)]
    pub fn send_compact(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        (frame, payload): (&Compact, &[u8]),
        batch: Batching,
        now: Instant,
    ) -> Option<bool> {
        let link = self.links.get(peer);
        link.spend_credits(payload.len(), self.credit)?;
        let may_wait = link.may_wait(frame.len() + payload.len(), self.poll, batch, now);
        if !may_wait && link.outbox.is_empty() && !link.owes_ack() {
            self.blocked += usize::from(link.write(transports, peer, frame, payload));
            return Some(false);
        }
        link.outbox.extend_from_slice(frame);
        match <&[u8; 8]>::try_from(payload) {
            // One number is the commonest payload, and is spared a call.
            Ok(word) => link.outbox.extend_from_slice(word),
            Err(_) => link.outbox.extend_from_slice(payload),
        }
        if !may_wait {
            self.blocked += usize::from(link.write_outbox(transports, peer));
        } else if link.batching & self.has_batched_sends {
            return Some(true);
        } else {
            self.start_batch(peer);
        }
        Some(false)
    }

    /// Sends a frame and its payload at once, copying only what the transport can't take. Within a
    /// burst, one that leaves room in the batch waits for more.
    pub fn send_large(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        frame: Frame<'_>,
        payload: &[u8],
        batch: Batching,
        now: Instant,
    ) {
        let link = self.links.get(peer);
        if link.may_wait(2 * payload.len() - 1, self.poll, batch, now) {
            link.append(frame, payload);
            return self.start_batch(peer);
        }
        if link.owes_ack() {
            link.append_ack();
        }
        if payload.len() >= PADDED {
            Frame::Padding(&[0; 128]).append_to(&mut link.outbox);
        }
        frame.append_to(&mut link.outbox);
        self.blocked += usize::from(link.write(transports, peer, &[], payload));
    }

    /// Sends a frame at once, and packs its payload in pieces that each leave as they are ready.
    pub fn send_packing(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        frame: Frame<'_>,
        staged: &Staged,
    ) {
        let (link, mut rest) = (self.links.get(peer), Gapped::new(staged, 0..staged.len()));
        frame.append_to(&mut link.outbox);
        self.blocked += usize::from(link.write(transports, peer, &[], &[]));
        if !link.blocked {
            transports.to(peer).pack_priority(peer, &mut rest);
        }
        for at in (staged.len() - rest.size()..staged.len()).step_by(SMALL) {
            let write = |piece: &[u8]| link.write(transports, peer, &[], piece);
            self.blocked += usize::from(staged.with_packed(at, write));
        }
    }

    /// Owes the peer an ack for large bytes, which opens its window again.
    pub fn note_arrived(&mut self, peer: Rank, bytes: usize) {
        self.get(peer).arrived += bytes;
        self.list_as_batching(peer);
    }

    /// Gives credits back. They travel once a quarter has collected, or with another ack.
    #[inline(always)]
    pub fn free_credits(&mut self, peer: Rank, credits: usize) {
        let enough = self.credit / 4;
        // A peer that is gone has no link, and needs no credits.
        let Some(link) = self.links.find_mut(peer) else { return };
        link.credits_freed += credits;
        if link.credits_freed >= enough {
            link.append_ack();
            self.make_due(peer);
        }
    }

    pub fn unblock(&mut self, peer: Rank) {
        if let Some(link) = self.links.find_mut(peer) {
            self.blocked -= usize::from(std::mem::take(&mut link.blocked));
            self.make_due(peer);
        }
    }

    fn make_due(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.get(peer).due, true) {
            self.due.push(peer);
        }
    }

    fn start_batch(&mut self, peer: Rank) {
        self.has_batched_sends = true;
        self.list_as_batching(peer);
    }

    fn list_as_batching(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.get(peer).batching, true) {
            self.batching.push(peer);
        }
    }

    /// Whether frames wait in a batch, or for room.
    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        self.has_batched_sends | (self.blocked > 0)
    }

    #[inline(always)]
    pub fn is_batching(&self) -> bool {
        !self.batching.is_empty()
    }

    /// Ends every burst, and makes the batches due. Returns whether there was any.
    #[inline(always)]
    pub fn flush_batches(&mut self) -> bool {
        self.poll += 1;
        let any = self.is_batching();
        if any {
            self.make_batches_due();
        }
        any
    }

    fn make_batches_due(&mut self) {
        self.has_batched_sends = false;
        while let Some(peer) = self.batching.pop() {
            if let Some(link) = self.links.find_mut(peer) {
                link.batching = false;
                self.make_due(peer);
            }
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn write_due(&mut self, transports: &mut TransportTable) {
        for peer in self.due.drain(..) {
            let Some(link) = self.links.find_mut(peer) else { continue };
            link.due = false;
            self.blocked += usize::from(link.write_outbox(transports, peer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_batches_from_the_second_send_only_while_its_bursts_are_long() {
        let (mut link, mut poll, now) = (Link::default(), 0, Instant::now());
        let mut singles_in = |sends: usize| {
            poll += 1;
            let batch = Batching { bytes: 1000, after: 1 };
            (0..sends).filter(|_| !link.may_wait(8, poll, batch, now)).count()
        };
        let bursts = [2, 2, 2, 2, 2, 3, 20, 20, 1, 20];
        assert_eq!(bursts.map(&mut singles_in), [1, 1, 1, 1, 2, 3, 3, 1, 1, 1]);
    }
}
