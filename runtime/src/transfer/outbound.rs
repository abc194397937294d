//! Sending: eagerly if credits and the window allow, and otherwise by announcement and grants.

use std::sync::Arc;

use super::Port;
use super::staging::{Packing, SHORTEST_EXPORT};
use crate::base::{
    Block, ErrorKind, Fault, Map, Piece, Rank, Region, SMALL, Source, StagedLoan, Tag,
};
use crate::flow::Domain;
use crate::peer::{Batching, credit_cost};
use crate::recovery::RankSet;
use crate::request::Owner;
use crate::transport::{Profile, RemoteKey, TransportTable};
use crate::wire::{Compact, Envelope, Frame, Label, Violation};

/// Behind no more than this, a medium message is quicker in one write with its envelope than pushed.
const EAGER_BURST: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// May wait to share a system call with the sends that follow it.
    Standard,
    /// A standard send that can't go eagerly, and whose memory is free again when the call returns.
    Buffered,
    /// A flush is likely to follow, so even the first of a burst waits for a batch.
    Unhurried,
    /// Leaves with the next advance.
    Prompt,
    /// Ends only once it has been matched.
    Synchronous,
    /// Like `Synchronous`, and the receiver copies it from this offset of the sender's board.
    OnBoard(u32),
}

impl Mode {
    /// A send within memory costs little, and a batch would cost a timer. So only long bursts wait.
    #[inline(always)]
    pub(super) fn batching(self, profile: &Profile) -> Batching {
        match self {
            Self::Standard | Self::Buffered => {
                Batching { bytes: profile.batch, after: if profile.is_memory { 8 } else { 1 } }
            }
            Self::Unhurried => Batching { bytes: profile.batch, after: 0 },
            _ => Batching::default(),
        }
    }
}

/// A message to send.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing {
    pub peer: Rank,
    pub context: u64,
    pub label: Label,
    pub payload: Region,
    /// In place of the payload. Such a message goes eagerly only within a host.
    pub staged: Option<StagedLoan>,
    pub mode: Mode,
}

impl Outgoing {
    fn envelope(&self) -> Envelope {
        Envelope { context: self.context, len: self.len() as u64, label: self.label }
    }

    #[inline]
    fn len(&self) -> usize {
        self.staged.map_or(self.payload.len(), |staged| staged.len())
    }
}

/// How a user's announced message counts in the backlog.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Custody {
    /// It is too long to copy, or synchronous, or on its way.
    Lent,
    /// With its key in the backlog's `held`.
    Held(u64),
    Kept,
}

/// An announced message. It ends when it has a result and all of its sources are back.
pub(crate) struct Outbound {
    pub peer: Rank,
    pub owner: Owner,
    /// The context and tag of a user's message.
    pub address: Option<(u64, Tag)>,
    /// Why it was recalled, if it was.
    recall: Option<Fault>,
    /// Once its communicator is freed: that one's context, and those that it was made from.
    falls_with: Option<Arc<[u64]>>,
    pub mode: Mode,
    /// Whether the receiver may fetch it ahead of its match.
    pub is_deferred: bool,
    /// Only a user's message has one.
    pub(super) custody: Option<Custody>,
    /// Holds the payload, unless the owner does.
    pub(super) copy: Option<Block>,
    payload: Region,
    /// In place of the payload.
    pub(super) packing: Option<Box<Packing>>,
    granted: usize,
    sent: usize,
    pub(super) lent: usize,
    key: Option<RemoteKey>,
    result: Option<Result<(), Fault>>,
}

impl Outbound {
    pub fn len(&self) -> usize {
        self.packing.as_ref().map_or(self.payload.len(), |packing| packing.staged.len())
    }

    pub fn bytes(&self) -> &[u8] {
        self.payload.bytes()
    }

    pub fn is_granted(&self) -> bool {
        self.granted > 0
    }

    pub fn replace_payload(&mut self, mut copy: Block) {
        assert!(self.lent == 0 && !self.is_granted(), "nobody is using the payload");
        self.payload = copy.region();
        self.copy = Some(copy);
    }

    /// Whether it is as good as an eager message, which may go unreceived without an error.
    fn is_buffered(&self) -> bool {
        self.is_deferred && self.custody == Some(Custody::Kept)
    }
}

/// Granted bytes that have not yet been handed to the transport.
#[derive(Clone, Copy)]
pub(super) struct Granted {
    transfer: usize,
    len: usize,
}

impl Port {
    /// The short way for a user's small message, while nothing is amiss or observed. Returns
    /// whether it has left the engine anything to do.
    #[inline(always)]
    pub fn send_compact(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        frame: &Compact,
        payload: &[u8],
    ) -> Option<bool> {
        let Domain { profile, outgoing, neighbours, .. } = self.domains.of(peer);
        if self.membership.has_trouble()
            | self.observer.is_on()
            | (payload.len() > profile.eager_limit)
        {
            return None;
        }
        let batch = Mode::Standard.batching(profile);
        let meets_bulk = (outgoing.in_flight() > 0) | neighbours.are_streaming();
        let has_joined =
            self.links.send_compact(transports, peer, (frame, payload), batch, self.now)?;
        if meets_bulk {
            self.note_small_message_sent(peer);
        }
        Some(meets_bulk | !has_joined)
    }

    /// Sends the message with its envelope if it may go that way. Its memory is then free again.
    pub fn send_eager(&mut self, transports: &mut TransportTable, message: &Outgoing) -> bool {
        let (peer, len) = (message.peer, message.len());
        let domain = self.domains.of(peer);
        // A peer that is leaving must be asked, or the message could vanish with it.
        if matches!(message.mode, Mode::Synchronous | Mode::OnBoard(_))
            || len > domain.profile.eager_limit
            || message.staged.is_some_and(|it| it.is_on_device() || !domain.profile.is_memory)
            || !self.membership.welcomes(peer, message.context)
        {
            return false;
        }
        let (paced, holds_bulk) = (len > SMALL && domain.profile.paced, domain.profile.holds_bulk);
        let ahead = domain.outgoing.in_flight() + domain.eager_unconfirmed;
        if paced && holds_bulk && ahead > EAGER_BURST && self.may_push(message) {
            return false;
        }
        let (credit, domain) = (self.links.credit, self.domains.of(peer));
        let link = self.links.get(peer);
        if (paced && !domain.admits_eager(peer, len, self.now))
            || link.spend_credits(len, credit).is_none()
        {
            return false;
        }
        link.introduce(message.label.element());
        let (frame, payload) = (Frame::Eager(message.envelope()), message.payload.bytes());
        match (paced, holds_bulk) {
            (true, true) => domain.eager_unconfirmed += len,
            (true, false) => domain.outgoing.depart(peer, len, self.now),
            (false, _) => {}
        }
        let batch = message.mode.batching(&domain.profile);
        if self.observer.is_on() {
            self.show_sent(peer, Frame::Eager(message.envelope()));
        }
        if let Some(staged) = message.staged {
            self.links.send_packing(transports, peer, frame, &staged);
        } else if len <= SMALL {
            self.links.send_small(peer, frame, payload, batch, self.now);
            self.note_small_message_sent(peer);
        } else {
            self.links.send_large(transports, peer, frame, payload, batch, self.now);
        }
        true
    }

    /// Whether the message lacks only credits or room in the window to go eagerly.
    pub(super) fn is_deferred(&mut self, message: &Outgoing) -> bool {
        match (message.mode, message.label) {
            (Mode::Synchronous | Mode::OnBoard(_), _) | (_, Label::Chunk(_)) => false,
            _ if message.staged.is_some() => false,
            (Mode::Buffered, _) => true,
            _ => message.payload.len() <= self.domains.of(message.peer).profile.eager_limit,
        }
    }

    /// Sends the envelope alone. The owner is told when the payload's memory is free again.
    /// Returns the transfer, unless it has failed at once.
    pub fn announce(
        &mut self,
        transports: &mut TransportTable,
        message: &Outgoing,
        owner: Owner,
    ) -> Option<usize> {
        let Outgoing { peer, payload, mode, .. } = *message;
        if let Some(fault) = self.membership.gone(peer) {
            self.transfer_ended(owner, Err(fault));
            return None;
        }
        let address = match message.label {
            Label::Tagged { tag, .. } => Some((message.context, tag)),
            _ => None,
        };
        let (transfer, is_deferred) = (self.outbound.vacant_key(), self.is_deferred(message));
        let is_pushed = is_deferred && self.may_push(message);
        // A deferred payload may yet be replaced by a copy, so no peer may read it in place.
        let key = (payload.len() > 0 && !is_deferred && !matches!(mode, Mode::OnBoard(_)))
            .then(|| {
                self.lender.offer(payload, transfer, |it| transports.to(peer).expose(peer, it))
            })
            .flatten();
        let lent = usize::from(key.is_some());
        self.bulk_bytes += message.len();
        self.outbound.insert(Outbound {
            peer,
            owner,
            address,
            recall: None,
            falls_with: None,
            mode,
            is_deferred: is_deferred && !is_pushed,
            custody: None,
            copy: None,
            payload,
            packing: message.staged.map(|staged| Box::new(Packing::new((*staged).clone()))),
            granted: 0,
            sent: 0,
            lent,
            key,
            result: None,
        });
        let (envelope, key) = (message.envelope(), key.map(|key| key.0));
        let frame = match mode {
            _ if is_pushed => Frame::Push(envelope),
            Mode::OnBoard(offset) => Frame::OnBoard { envelope, transfer: transfer as u64, offset },
            _ => Frame::Rts { envelope, transfer: transfer as u64, key, is_deferred },
        };
        let batch = mode.batching(&self.domains.of(peer).profile);
        self.count_sent(peer, &frame);
        self.links.introduce(peer, message.label.element());
        if let Some(staged) = message.staged.filter(|it| it.len() >= SHORTEST_EXPORT)
            && self.domains.neighbours().contains(&peer)
            && let Some(export) = staged.export()
        {
            self.links.send(peer, Frame::Export { handle: &export.handle, offset: export.offset });
        }
        self.links.send_small(peer, frame, &[], batch, self.now);
        self.peers.get(peer).grantable += 1;
        if is_pushed {
            self.links.get(peer).credits_spent += credit_cost(payload.len());
            self.outbound[transfer].granted = payload.len();
            self.send_piece(transports, peer, Granted { transfer, len: payload.len() }, None);
        } else {
            self.note_rendezvous(peer);
        }
        Some(transfer)
    }

    /// The peer's open transfer of this number.
    pub(super) fn named_transfer(
        &mut self,
        peer: Rank,
        transfer: u64,
    ) -> Result<&mut Outbound, Violation> {
        let outbound = usize::try_from(transfer).ok().and_then(|key| self.outbound.get_mut(key));
        let open = outbound.filter(|outbound| outbound.peer == peer && outbound.result.is_none());
        open.ok_or("an answer to a message that was never announced")
    }

    pub fn on_grant(&mut self, peer: Rank, transfer: u64, bytes: u64) -> Result<(), Violation> {
        let outbound = self.named_transfer(peer, transfer)?;
        if bytes == 0 || bytes > (outbound.len() - outbound.granted) as u64 {
            return Err("a grant that does not fit its message");
        }
        outbound.granted += bytes as usize;
        let (transfer, bytes) = (transfer as usize, bytes as usize);
        let step = outbound.packing.as_ref().map_or(bytes, |packing| packing.staged.piece_len());
        let lens = (0..bytes).step_by(step).map(move |start| step.min(bytes - start));
        outbound.packing.iter_mut().for_each(|packing| packing.granted.extend(lens.clone()));
        self.stop_holding(transfer);
        let pieces = &mut self.peers.get(peer).granted;
        if pieces.is_empty() {
            self.domains.of(peer).granted.push_back(peer);
        }
        pieces.extend(lens.map(|len| Granted { transfer, len }));
        Ok(())
    }

    /// The peer has taken a message without the bulk lane, or has declined it.
    pub fn on_verdict(&mut self, peer: Rank, transfer: u64, taken: bool) -> Result<(), Violation> {
        let outbound = self.named_transfer(peer, transfer)?;
        if outbound.is_granted() {
            return Err("a second answer to a message");
        }
        let is_fine = taken || outbound.is_buffered();
        let result = if is_fine { Ok(()) } else { Err(self.never_received(transfer as usize)) };
        self.settle_outbound(transfer as usize, result);
        Ok(())
    }

    fn never_received(&self, transfer: usize) -> Fault {
        let Outbound { peer, recall, .. } = &self.outbound[transfer];
        recall.clone().unwrap_or_else(|| {
            self.membership.blame(*peer, ErrorKind::PeerLeft, "left without receiving the message")
        })
    }

    pub fn on_ack(
        &mut self,
        peer: Rank,
        credits: u64,
        arrived: u64,
        eager: u64,
    ) -> Result<(), Violation> {
        const EXCESS: &str = "an ack for more than it was sent";
        let (now, spent) = (self.now, &mut self.links.get(peer).credits_spent);
        *spent = spent.checked_sub(credits as usize).ok_or(EXCESS)?;
        let Domain { outgoing, eager_unconfirmed, .. } = self.domains.of(peer);
        // What has arrived shows that the NIC has passed on what came before it.
        *eager_unconfirmed =
            if arrived > 0 { 0 } else { eager_unconfirmed.saturating_sub(eager as usize) };
        let known = arrived == 0 || outgoing.arrive(peer, arrived as usize, now);
        known.then_some(()).ok_or(EXCESS)
    }

    /// Hands granted pieces to the transport, taking the peers in turn. One receiver alone sets its
    /// own pace; several share the outgoing window.
    pub(super) fn send_granted(&mut self, transports: &mut TransportTable, domain: usize) {
        if self.domains[domain].granted.is_empty() {
            return;
        }
        self.domains[domain].outgoing.two_way = !self.inbound.is_empty();
        self.domains[domain].outgoing.set_aside_stalled(self.now);
        let mut unready = 0;
        while unready < self.domains[domain].granted.len()
            && let Some(peer) = self.next_turn(domain)
        {
            let granted = self.peers.get(peer).granted[0];
            let is_staged = self.outbound[granted.transfer].packing.is_some();
            let piece = self.packed_piece(
                granted.transfer,
                granted.len,
                is_staged && transports.to(peer).packs(),
            );
            let (is_ready, pieces) =
                (piece.is_some() == is_staged, &mut self.peers.get(peer).granted);
            unready += usize::from(!is_ready);
            pieces.drain(..usize::from(is_ready));
            if !pieces.is_empty() {
                self.domains[domain].granted.push_back(peer);
            }
            if is_ready {
                self.send_piece(transports, peer, granted, piece);
            }
            // It leaves before the next is packed, so that the receiver unpacks meanwhile.
            if is_ready && is_staged {
                return;
            }
        }
    }

    fn send_piece(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        Granted { transfer, len }: Granted,
        packed: Option<Piece>,
    ) {
        self.domains.of(peer).outgoing.depart(peer, len, self.now);
        let outbound = &mut self.outbound[transfer];
        let source = match packed {
            Some(piece) => self.lender.staged_source(piece, transfer),
            None => self.lender.source(outbound.payload.part(outbound.sent, len), transfer),
        };
        outbound.sent += len;
        outbound.lent += 1;
        transports.to(peer).send_bulk(peer, source);
        if outbound.sent == outbound.len() {
            let result = outbound.packing.as_deref().map_or(Ok(()), Packing::result);
            self.settle_outbound(transfer, result);
        }
    }

    /// Takes the next peer that has granted, if the window has room.
    fn next_turn(&mut self, domain: usize) -> Option<Rank> {
        let domain = &mut self.domains[domain];
        let peer = *domain.granted.front()?;
        let alone = domain.granted.len() == 1 && domain.outgoing.peers().all(|other| other == peer);
        if !domain.outgoing.admits(1, self.now) && domain.profile.paced && !alone {
            return None;
        }
        domain.granted.pop_front()
    }

    pub(super) fn settle_outbound(&mut self, transfer: usize, result: Result<(), Fault>) {
        let outbound = &mut self.outbound[transfer];
        if outbound.key.is_some() && outbound.result.is_none() {
            self.withdrawals.push(transfer);
        }
        // A peer that is gone has no state, and its transfers may be settled again.
        if let (None, Some(state)) =
            (outbound.result.replace(result), self.peers.find_mut(outbound.peer))
        {
            state.grantable = state.grantable.saturating_sub(1);
        }
        self.end_outbound_if_free(transfer);
    }

    pub(super) fn withdraw_exposures(&mut self, transports: &mut TransportTable) {
        while let Some(transfer) = self.withdrawals.pop() {
            let outbound = &mut self.outbound[transfer];
            if let Some(key) = outbound.key.take() {
                transports.to(outbound.peer).withdraw(outbound.peer, key);
            }
            self.end_outbound_if_free(transfer);
        }
    }

    pub fn on_source_returned(&mut self, source: Source) {
        let transfer = self.lender.redeem_source(source);
        self.outbound[transfer].lent -= 1;
        self.end_outbound_if_free(transfer);
    }

    fn end_outbound_if_free(&mut self, transfer: usize) {
        if let Outbound { lent: 0, key: None, result: Some(_), .. } = self.outbound[transfer] {
            self.change_custody(transfer, None);
            self.bulk_bytes -= self.outbound[transfer].len();
            let Outbound { owner, result, packing, .. } = self.outbound.remove(transfer);
            // This waits for the device's copies.
            drop(packing);
            self.observer.note_bulk(self.is_moving_bulk());
            self.transfer_ended(owner, result.unwrap_or(Ok(())));
        }
    }

    /// Lets the dropped sends of a freed communicator be recalled with any of its `line`.
    pub fn note_freed(&mut self, context: u64, line: &Arc<[u64]>) {
        for (_, outbound) in &mut self.outbound {
            if outbound.address.is_some_and(|(on, _)| on == context) {
                outbound.falls_with = Some(line.clone());
            }
        }
    }

    /// `fault` is for the sends of freed communicators that fall with `revoked`.
    pub fn recall_revoked_sends(&mut self, revoked: u64, fault: &Fault) {
        let mut receivers = Map::<u64, RankSet>::default();
        for (_, outbound) in &mut self.outbound {
            let falls = outbound.falls_with.as_ref().is_some_and(|line| line.contains(&revoked));
            if let (Some((context, _)), None) = (outbound.address, &outbound.recall)
                && let Some(fault) =
                    self.membership.revocation(context).or_else(|| falls.then(|| fault.clone()))
            {
                outbound.recall = Some(fault);
                receivers.entry(context).or_default().insert(outbound.peer);
            }
        }
        for (context, peers) in receivers {
            peers.iter().for_each(|peer| self.tell(peer, Frame::Recall { context }));
        }
    }

    /// Ends the transfers to a peer that is being fenced, which also ends their exposures.
    pub(super) fn drop_outbound(&mut self, peer: Rank, fault: &Fault) {
        self.withdrawals.retain(|&transfer| self.outbound[transfer].peer != peer);
        let theirs = self.outbound.iter().filter(|(_, outbound)| outbound.peer == peer);
        for transfer in theirs.map(|(transfer, _)| transfer).collect::<Vec<_>>() {
            let left = fault.kind == ErrorKind::PeerLeft;
            let fault = if left { self.never_received(transfer) } else { fault.clone() };
            let outbound = &mut self.outbound[transfer];
            outbound.key = None;
            if left && outbound.result.is_none() && outbound.is_buffered() {
                outbound.result = Some(Ok(()));
                self.note_unreceived_by(peer);
            }
            let outbound = &mut self.outbound[transfer];
            // A peer that left in good order has everything that it granted.
            let result = outbound.result.take().filter(|_| left).unwrap_or(Err(fault));
            self.settle_outbound(transfer, result);
        }
    }
}
