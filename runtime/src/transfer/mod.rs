//! Moving a message's payload: eagerly within the credits, or by rendezvous within the window.
//!
//! The layers above see all of this as one [`Port`]. They start sends, and give arrivals memory or
//! discard them. The port ends requests by itself, and queues the ends of the other layers' transfers
//! for them to take.

mod arrival;
mod backlog;
mod counting;
mod inbound;
mod outbound;
mod pacing;
mod push;
mod read_ahead;
mod staging;
mod transit;
mod unreceived;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use crate::base::cuda::Export;
use crate::base::{ErrorKind, Fault, Lender, Map, Peer, PerPeer, Rank, Tuning};
use crate::flow::Domains;
use crate::membership::{Membership, Phase};
use crate::observe::{Observer, PeerCounters};
use crate::peer::{Links, Reader};
use crate::request::{ChunkEnd, Fill, OpId, Operations, Owner, ReceiveState, StepOf, Subject};
use crate::transport::TransportTable;
use crate::wire::Frame;
pub(crate) use arrival::{Arrival, Payload, Unpackable};
use backlog::Backlog;
pub(crate) use backlog::LONGEST_BUFFERED;
pub(crate) use inbound::Offer;
use inbound::{Inbound, Wanting};
use outbound::Granted;
pub(crate) use outbound::{Mode, Outbound, Outgoing};
use read_ahead::{Batches, Deferred};
use staging::Copying;
use transit::Transits;
use unreceived::Unreceived;

/// The transfers, and the lower layers that they need.
pub(crate) struct Port {
    /// The time of the current call into the engine.
    pub now: Instant,
    pub rank: Rank,
    pub tuning: Tuning,
    pub observer: Observer,
    pub operations: Operations,
    pub membership: Membership,
    pub domains: Domains,
    pub links: Links,
    pub lender: Lender,
    pub ended: Ended,

    peers: PerPeer<PeerTransfers>,
    arrivals: u64,
    /// Until then, peers across the network are likely to wait for this rank's answers.
    attentive_until: Instant,
    lossy_until: Instant,
    cohorts: u64,
    cohort_began: Option<Instant>,
    inbound: Slab<Inbound>,
    outbound: Slab<Outbound>,
    bulk_bytes: usize,
    /// Outbound transfers whose exposure is to be withdrawn.
    withdrawals: Vec<usize>,
    /// Inbound transfers that are to be copied from their senders' boards.
    board_reads: VecDeque<usize>,
    /// Inbound transfers that were pushed, and have no sink yet.
    pushes: VecDeque<usize>,
    copying: Copying,
    /// Where announced messages lie on their senders' devices, by their order of arrival.
    exports: Map<u64, Box<Export>>,
    transits: Transits,
    batches: Batches,
    unreceived: Unreceived,
    /// The counters of peers that are gone.
    retired: BTreeMap<Rank, PeerCounters>,
}

/// What the layers above have yet to hear of.
#[derive(Default)]
pub(crate) struct Ended {
    pub steps: VecDeque<(StepOf, Result<(), Fault>)>,
    pub chunks: VecDeque<(ChunkEnd, Result<(), Fault>)>,
    /// The sends of operations that also receive. Each one's part is still open.
    pub failed_sends: Vec<(OpId, Fault)>,
    /// Receivers that have begun to hold a send back.
    pub new_holders: Vec<Rank>,
}

#[derive(Default)]
struct PeerTransfers {
    wanting: Wanting,
    granted: VecDeque<Granted>,
    /// The transfers to it that have bytes which only a grant would send.
    grantable: usize,
    backlog: Backlog,
    /// The peer's announcements that wait here, and those of them that are deferred.
    announced_here: usize,
    deferred_messages: Deferred,
    taken: u64,
    next_export: Option<Box<Export>>,
    loss_reported_at: Option<Instant>,
}

impl Port {
    pub fn new(
        rank: Rank,
        peers: Arc<[Peer]>,
        transports: &TransportTable,
        tuning: Tuning,
        now: Instant,
    ) -> Self {
        let links = Links::new(peers.len());
        Self {
            now,
            rank,
            observer: Observer::new(now, tuning.timeline),
            operations: Operations::new(),
            domains: Domains::new(rank, &peers, transports, &tuning, links.credit, now),
            tuning,
            links,
            lender: Lender::default(),
            ended: Ended::default(),
            peers: PerPeer::new(peers.len()),
            membership: Membership::new(peers),
            arrivals: 0,
            attentive_until: now,
            lossy_until: now,
            cohorts: 0,
            cohort_began: None,
            inbound: Slab::new(),
            outbound: Slab::new(),
            bulk_bytes: 0,
            withdrawals: Vec::new(),
            board_reads: VecDeque::new(),
            pushes: VecDeque::new(),
            copying: Copying::default(),
            exports: Map::default(),
            transits: Transits::default(),
            batches: Batches::default(),
            unreceived: Unreceived::default(),
            retired: BTreeMap::new(),
        }
    }

    /// Grants, and sends what was granted, as far as the windows allow.
    #[inline(never)]
    pub fn move_bulk(&mut self, transports: &mut TransportTable) {
        self.withdraw_exposures(transports);
        self.read_board(transports);
        self.post_pushed_sinks(transports);
        self.poll_unpacking();
        self.copying.is_packing = false;
        self.observer.note_bulk(self.is_moving_bulk());
        for domain in 0..self.domains.count() {
            self.grant(transports, domain);
            self.send_granted(transports, domain);
        }
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        let Ended { steps, chunks, failed_sends, new_holders } = &self.ended;
        let has_no_news =
            steps.is_empty() & chunks.is_empty() & failed_sends.is_empty() & new_holders.is_empty();
        self.links.has_work()
            | !self.withdrawals.is_empty()
            | !self.board_reads.is_empty()
            | !self.pushes.is_empty()
            | !has_no_news
    }

    #[inline(always)]
    pub fn is_moving_bulk(&self) -> bool {
        !self.inbound.is_empty() | !self.outbound.is_empty()
    }

    /// Whether no large payload is still on its way.
    pub fn has_delivered_bulk(&self) -> bool {
        !self.is_moving_bulk()
            && self.domains.iter().all(|domain| domain.outgoing.peers().next().is_none())
    }

    /// Whether nobody needs this rank to answer any more.
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.membership.phase == Phase::Reported && self.membership.all_gone_but(self.rank)
    }

    /// The length of all open transfers, in both directions.
    pub fn bulk_under_way(&self) -> usize {
        self.bulk_bytes
    }

    pub fn outbound(&self) -> &Slab<Outbound> {
        &self.outbound
    }

    /// The sender and the owner of each payload that is being fetched.
    pub fn fetches(&self) -> impl Iterator<Item = (Rank, Owner)> {
        self.inbound.iter().map(|(_, inbound)| (inbound.peer, inbound.owner))
    }

    /// Sends a frame, unless the peer is gone.
    pub fn tell(&mut self, peer: Rank, frame: Frame<'_>) {
        if self.membership.is_reachable(peer) {
            self.links.send(peer, frame);
        }
    }

    /// Sends a frame the way a small message goes: in a burst if it may wait, and ahead of bulk.
    #[inline]
    pub fn tell_small(&mut self, peer: Rank, frame: Frame<'_>, mode: Mode) {
        let batch = mode.batching(&self.domains.of(peer).profile);
        self.count_sent(peer, &frame);
        self.links.send_small(peer, frame, &[], batch, self.now);
        self.note_small_message_sent(peer);
    }

    /// Makes sure that the peer reads what it has just been sent before it hears that we are done.
    pub fn confirm_before_leaving(&mut self, peer: Rank) {
        if self.membership.phase >= Phase::SayingGoodbye {
            let link = self.links.get(peer);
            link.goodbyes += 1;
            // Credits that never come back tell the peer that a message was never read.
            link.append_ack();
            let steps_taken =
                Some(link.steps.taken).filter(|_| !self.membership.has_seen_failure());
            self.links.send(peer, Frame::Goodbye { steps_taken });
        }
    }

    /// Ends all transfers with a peer that is gone.
    pub fn cut_off(&mut self, peer: Rank, fault: &Fault) {
        self.domains.of(peer).forget(peer);
        self.peers.remove(peer);
        let Some(link) = self.links.remove(peer) else { return };
        if link.credits_spent > 0 && fault.kind == ErrorKind::PeerLeft {
            self.note_unreceived_by(peer);
        }
        if let Reader::Filling { owner, .. } | Reader::Unpacking { owner, .. } = link.reader {
            self.transfer_ended(owner, Err(fault.clone()));
        }
        self.drop_inbound(peer, fault);
        self.drop_outbound(peer, fault);
    }

    /// Reports that a transfer has ended, and no longer uses its owner's memory.
    #[inline(always)]
    pub fn transfer_ended(&mut self, owner: Owner, result: Result<(), Fault>) {
        match owner {
            Owner::Send(op) => self.send_ended(op, result),
            Owner::Receive(op) => self.receive_ended(op, result),
            Owner::Step(step) => self.ended.steps.push_back((step, result)),
            Owner::Chunk(end) => self.ended.chunks.push_back((end, result)),
            Owner::Batch(key) => self.batch_ended(key, result),
            Owner::Nobody => {}
        }
    }

    fn send_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        self.operations.set_subject(op, Subject::Other);
        match result {
            Err(fault) if self.operations.receive(op).is_some() => {
                self.ended.failed_sends.push((op, fault))
            }
            result => self.part_ended(op, result),
        }
    }

    #[inline(always)]
    pub fn receive_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        match (&mut self.operations.receive_of(op).state, &result) {
            (ReceiveState::Matched(_, Fill::Returning), _) => self.end_return(op, result.as_ref()),
            (ReceiveState::Matched(_, fill), Ok(())) => {
                *fill = Fill::Full;
                self.operations.received += 1;
            }
            (state, _) => *state = ReceiveState::Empty,
        }
        self.part_ended(op, result);
    }

    /// Ends one part of an operation.
    #[inline(always)]
    pub fn part_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        if self.operations.end_part(op, result) {
            self.observer.end_wait(self.now, true);
        }
    }
}
