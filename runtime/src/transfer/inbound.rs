//! Fetching the payloads of matched announcements, piece by piece within the incoming window.
//!
//! The next piece goes to the shortest message, by its power of two. Among equals that were matched at
//! about the same time, each rank starts with the peer after itself, and stays with it. So where all send
//! to all, each sender serves one receiver, and no switch port queues. A sender that lags, being busy with
//! others, comes after those with less in flight. Every eighth piece goes to the oldest and longest
//! message, so that none starves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Port;
use crate::base::cuda::Export;
use crate::base::{Fault, Rank, Region, STAGED_BYTES, Sink, StagedLoan};
use crate::flow::{Domain, take_turn};
use crate::request::Owner;
use crate::transport::{RemoteKey, TransportTable};
use crate::wire::Frame;

const OLDEST_EVERY: u64 = 8;
/// Messages that are matched within this time of the first are one cohort, and count as equally old.
const COHORT_SPAN: Duration = Duration::from_millis(5);

/// An announcement, as its sender numbered and exposed it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Offer {
    pub transfer: u64,
    pub key: Option<RemoteKey>,
    pub is_deferred: bool,
    pub board_offset: Option<u32>,
    pub is_pushed: bool,
}

/// A matched announcement. It ends when nothing is left to ask for and all of its sinks are back.
pub(super) struct Inbound {
    pub peer: Rank,
    pub owner: Owner,
    offer: Offer,
    into: Region,
    /// In place of that region.
    pub staged: Option<StagedLoan>,
    len: usize,
    asked: usize,
    pub lent: usize,
    /// It is being copied from the sender's device.
    is_imported: bool,
    /// Why it will fail, once the lane has carried the rest of it.
    pub spoiled: Option<Fault>,
    cohort: u64,
    fault: Option<Fault>,
}

impl Inbound {
    fn new(peer: Rank, owner: Owner, offer: Offer, into: Region) -> Self {
        Self {
            peer,
            owner,
            offer,
            into,
            staged: None,
            len: into.len(),
            asked: 0,
            lent: 0,
            is_imported: false,
            spoiled: None,
            cohort: 0,
            fault: None,
        }
    }

    pub fn is_sound(&self) -> bool {
        self.fault.is_none() && self.spoiled.is_none()
    }

    pub fn is_offered_as(&self, peer: Rank, transfer: u64) -> bool {
        self.peer == peer && self.offer.transfer == transfer && !self.offer.is_pushed
    }

    /// The most to ask for now.
    fn room(&self) -> usize {
        let left = self.len - self.asked;
        match self.staged.map(|staged| staged.piece_len()) {
            Some(piece) if self.lent >= STAGED_BYTES / piece => 0,
            piece => left.min(piece.unwrap_or(left)),
        }
    }

    /// Counts all of its memory as one sink that is out, and returns that with the sender.
    pub fn lend_whole(&mut self) -> (Rank, Region) {
        (self.asked, self.lent) = (self.into.len(), 1);
        (self.peer, self.into)
    }
}

/// One peer's transfers that have bytes left to ask for.
#[derive(Default)]
pub(super) struct Wanting {
    /// The logarithm of the length, and the age.
    by_size: BTreeSet<(u32, u64)>,
    by_age: BTreeMap<u64, usize>,
}

impl Port {
    /// Starts fetching an announced payload into memory of its exact length.
    pub(super) fn fetch(&mut self, peer: Rank, offer: Offer, into: Region, owner: Owner) {
        if let Some(fault) = self.membership.gone(peer) {
            return self.transfer_ended(owner, Err(fault));
        }
        if into.len() == 0 {
            self.send_fin(peer, offer);
            return self.fetch_ended(peer, offer, owner, Ok(()));
        }
        let transfer = self.inbound.insert(Inbound::new(peer, owner, offer, into));
        self.bulk_bytes += into.len();
        if offer.board_offset.is_some() {
            return self.board_reads.push_back(transfer);
        }
        if offer.is_pushed {
            return self.pushes.push_back(transfer);
        }
        self.want(transfer);
    }

    /// The same for the first `len` bytes of staged memory, which are more than none.
    pub(super) fn fetch_staged(
        &mut self,
        peer: Rank,
        (offer, export): (Offer, Option<&Export>),
        (staged, len): (StagedLoan, usize),
        owner: Owner,
    ) {
        if let Some(fault) = self.membership.gone(peer) {
            return self.transfer_ended(owner, Err(fault));
        }
        let mut inbound = Inbound {
            staged: Some(staged),
            len,
            ..Inbound::new(peer, owner, offer, Region::EMPTY)
        };
        self.bulk_bytes += len;
        let Some(import) = export.and_then(|export| staged.start_importing(export, len)) else {
            let transfer = self.inbound.insert(inbound);
            return self.want(transfer);
        };
        (inbound.asked, inbound.lent, inbound.is_imported) = (len, 1, true);
        self.copying.unpacking.push((self.inbound.insert(inbound), Box::new(import)));
    }

    /// Lists a transfer for grants.
    fn want(&mut self, transfer: usize) {
        let Inbound { peer, len, .. } = self.inbound[transfer];
        self.arrivals += 1;
        self.cohorts += u64::from(take_turn(&mut self.cohort_began, COHORT_SPAN, self.now));
        self.inbound[transfer].cohort = self.cohorts;
        let wanting = &mut self.peers.get(peer).wanting;
        wanting.by_size.insert((len.ilog2(), self.arrivals));
        wanting.by_age.insert(self.arrivals, transfer);
        if wanting.by_age.len() == 1 {
            let domain = self.domains.of(peer);
            let is_idle = domain.wanting.is_empty() && domain.incoming.in_flight() == 0;
            if is_idle && domain.is_behind_nic && domain.peers > 1 {
                domain.incoming.start_slowly();
            }
            domain.wanting.push(peer);
        }
    }

    /// Copies the next payload that lies on a board. It needs no grant, since nothing queues.
    pub(super) fn read_board(&mut self, transports: &mut TransportTable) {
        let Some(transfer) = self.board_reads.pop_front() else { return };
        let Inbound { peer, offer, into, asked, .. } = &mut self.inbound[transfer];
        let (peer, offset) = (*peer, offer.board_offset.unwrap_or_default() as usize);
        match transports.to(peer).read_board(peer, offset, into.bytes_mut()) {
            Ok(()) => *asked = into.len(),
            Err(cause) => self.membership.note_broken_link(peer, &cause, self.now),
        }
        self.observer.heard(peer);
        self.end_inbound_if_free(transfer);
    }

    /// Asks for as many pieces as the window has room for.
    pub(super) fn grant(&mut self, transports: &mut TransportTable, index: usize) {
        if self.domains[index].wanting.is_empty() {
            return;
        }
        self.domains[index].limit_incoming_queue();
        let Domain { incoming: window, outgoing, .. } = &mut self.domains[index];
        window.two_way = !self.outbound.is_empty() || outgoing.in_flight() > 0;
        window.set_aside_stalled(self.now);
        // Grants for short messages go in groups, which share their system calls and wake-ups.
        if !window.admits(window.piece(self.now), self.now) {
            return;
        }
        while let Some((peer, age)) = self.next_wanted(index) {
            let domain = &mut self.domains[index];
            let transfer = self.peers.get(peer).wanting.by_age[&age];
            let inbound = &self.inbound[transfer];
            let (left, class) = (inbound.len - inbound.asked, inbound.len.ilog2());
            let len =
                inbound.room().min(domain.incoming.piece(self.now)).min(domain.profile.max_piece);
            if len == 0 || !domain.incoming.admits(len, self.now) {
                return;
            }
            if domain.profile.paced && domain.round_trip.is_due(self.now) {
                if domain.incoming.in_flight() > 0 {
                    return;
                }
                self.send_probe(peer);
            }
            self.ask(transports, transfer, len);

            if len == left {
                let wanting = &mut self.peers.get(peer).wanting;
                wanting.by_size.remove(&(class, age));
                wanting.by_age.remove(&age);
                if wanting.by_age.is_empty() {
                    self.domains[index].wanting.retain(|&other| other != peer);
                }
            }
        }
    }

    fn next_wanted(&mut self, domain: usize) -> Option<(Rank, u64)> {
        let domain = &self.domains[domain];
        let oldest_first = domain.pieces_granted % OLDEST_EVERY == OLDEST_EVERY - 1;
        let moving = domain.wanting.iter().filter(|&&peer| !domain.incoming.is_stalled(peer));
        let ranked = moving.filter_map(|&peer| {
            let wanting = &self.peers.get(peer).wanting;
            let age = match oldest_first {
                true => *wanting.by_age.first_key_value()?.0,
                false => wanting.by_size.first()?.1,
            };
            let Inbound { len, cohort, .. } = &self.inbound[wanting.by_age[&age]];
            let class = u64::from(len.ilog2());
            let merit = match oldest_first {
                true => (*cohort, !class, 0),
                false => (domain.incoming.lagging_bytes(peer) as u64, class, *cohort),
            };
            Some((merit, peer.wrapping_sub(self.rank), peer, age))
        });
        ranked.min().map(|(.., peer, age)| (peer, age))
    }

    fn ask(&mut self, transports: &mut TransportTable, transfer: usize, len: usize) {
        let inbound = &mut self.inbound[transfer];
        let (peer, offset) = (inbound.peer, inbound.asked);
        let transport = transports.to(peer);
        if offset == 0 && inbound.offer.key.is_some() && !transport.should_read(peer, inbound.len) {
            inbound.offer.key = None;
        }
        inbound.asked += len;
        inbound.lent += 1;
        let sink = match inbound.staged {
            Some(staged) => {
                let in_place = (transport.packs() && inbound.offer.key.is_none())
                    .then(|| staged.in_place(offset, len))
                    .flatten();
                self.lender
                    .staged_sink(in_place.unwrap_or_else(|| staged.piece(offset, len)), transfer)
            }
            None => self.lender.sink(inbound.into.part(offset, len), transfer).within(inbound.into),
        };
        match inbound.offer {
            Offer { key: Some(key), .. } => transport.read(peer, key, offset as u64, sink),
            Offer { transfer, .. } => {
                transport.recv_bulk(peer, sink);
                self.links.send(peer, Frame::Grant { transfer, bytes: len as u64 });
            }
        }
        let now = self.now;
        let domain = self.domains.of(peer);
        domain.incoming.depart(peer, len, now);
        domain.pieces_granted += 1;
    }

    pub fn on_sink_returned(&mut self, sink: Sink) {
        let (len, now) = (sink.size(), self.now);
        let (transfer, piece) = self.lender.redeem_staged_sink(sink);
        let inbound = &mut self.inbound[transfer];
        inbound.lent -= 1;
        if let Inbound { fault: None, peer, offer, .. } = *inbound {
            if !offer.is_pushed {
                self.domains.of(peer).incoming.arrive(peer, len, now);
            }
            if offer.key.is_none() {
                self.links.note_arrived(peer, len);
            }
        }
        piece.into_iter().for_each(|piece| self.unpack(transfer, piece));
        self.end_inbound_if_free(transfer);
    }

    pub(super) fn end_inbound_if_free(&mut self, transfer: usize) {
        let inbound = &self.inbound[transfer];
        if inbound.lent > 0 || (inbound.fault.is_none() && inbound.asked < inbound.len) {
            return;
        }
        let Inbound { peer, owner, offer, fault, spoiled, len, is_imported, .. } =
            self.inbound.remove(transfer);
        self.bulk_bytes -= len;
        self.observer.note_bulk(self.is_moving_bulk());
        if fault.is_none() && (offer.key.is_some() || offer.board_offset.is_some() || is_imported) {
            self.send_fin(peer, offer);
        }
        self.fetch_ended(peer, offer, owner, fault.or(spoiled).map_or(Ok(()), Err));
    }

    fn fetch_ended(&mut self, peer: Rank, offer: Offer, owner: Owner, result: Result<(), Fault>) {
        self.transfer_ended(owner, result);
        if offer.is_deferred {
            self.end_miss(peer);
        }
    }

    fn send_fin(&mut self, peer: Rank, offer: Offer) {
        self.links.send(peer, Frame::Fin { transfer: offer.transfer });
        self.confirm_before_leaving(peer);
    }

    /// Fails the transfers from a peer that is being fenced.
    pub(super) fn drop_inbound(&mut self, peer: Rank, fault: &Fault) {
        for queue in [&mut self.board_reads, &mut self.pushes] {
            queue.retain(|&transfer| self.inbound[transfer].peer != peer);
        }
        let theirs = self.inbound.iter().filter(|(_, inbound)| inbound.peer == peer);
        for transfer in theirs.map(|(transfer, _)| transfer).collect::<Vec<_>>() {
            self.inbound[transfer].fault = Some(fault.clone());
            self.end_inbound_if_free(transfer);
        }
    }
}
