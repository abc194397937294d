//! The protocols above the transports: matching, eager and rendezvous, credits, grants, leaving.
//!
//! Nothing here reads a clock or a socket. Arrivals come in through [`Inbox`](crate::transport::Inbox)
//! and only change state. All output happens in [`Protocol::advance`] or when a send is posted.

mod backlog;
mod claims;
mod deadlock;
mod inbound;
mod leaving;
mod link;
mod membership;
mod observed;
mod operations;
mod outbound;
mod path;
mod read_ahead;
mod reader;
mod receive;
mod unreceived;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use crate::Rank;
use crate::collective::Collectives;
use crate::engine::Wires;
use crate::error::Fault;
use crate::matcher::{Pattern, Posted, Unexpected};
use crate::memory::Lender;
use crate::node::{Peer, Tuning};
use crate::observe::{Observer, PeerCounters};
use crate::remote::Remote;
use crate::wire::Frame;
pub(crate) use backlog::LONGEST_BUFFERED;
use deadlock::Stalls;
use inbound::Inbound;
use leaving::Leaving;
use link::Links;
use membership::Membership;
pub(crate) use operations::{Chore, Keepsake, OpId, Operations, Outcome, Owner};
use outbound::Outbound;
pub(crate) use outbound::{Mode, Outgoing};
use path::Path;
use read_ahead::Batches;
use receive::Transits;
pub(crate) use receive::{Arrival, Delivery, Target, Wanted};
use unreceived::Unreceived;

/// Payloads up to this size are small: only credits limit them, and bulk makes way for them.
/// One takes 33 us on a gigabit link.
pub(crate) const SMALL: usize = 4 << 10;

/// One rank's protocol state.
pub(crate) struct Protocol {
    /// The time of the current call into the engine.
    pub now: Instant,
    pub rank: Rank,
    pub operations: Operations,
    pub collectives: Collectives,
    pub remote: Remote,
    pub links: Links,
    pub membership: Membership,
    leaving: Leaving,
    pub tuning: Tuning,
    pub observer: Observer,
    /// The counters of peers that are gone.
    retired: BTreeMap<Rank, PeerCounters>,
    pub lender: Lender,

    posted: Posted<OpId>,
    probes: Vec<(Pattern, OpId)>,
    unexpected: Unexpected<Arrival>,
    arrivals: u64,
    transits: Transits,
    batches: Batches,
    unreceived: Unreceived,
    stalls: Stalls,

    paths: Vec<Path>,
    /// Each peer's index into `paths`.
    routes: Box<[u8]>,
    inbound: Slab<Inbound>,
    outbound: Slab<Outbound>,
    bulk_bytes: usize,
    /// Outbound transfers whose exposure is to be withdrawn.
    withdrawals: Vec<usize>,
}

impl Protocol {
    pub fn new(
        rank: Rank,
        peers: Arc<[Peer]>,
        wires: &Wires,
        tuning: Tuning,
        now: Instant,
    ) -> Self {
        let links = Links::new(peers.len());
        let (paths, routes) = path::lay_out(rank, &peers, wires, &tuning, links.credit, now);
        Self {
            now,
            rank,
            operations: Operations::default(),
            collectives: Collectives::default(),
            remote: Remote::new(links.credit),
            links,
            membership: Membership::new(peers),
            leaving: Leaving::default(),
            observer: Observer::new(now, tuning.timeline),
            tuning,
            retired: BTreeMap::new(),
            lender: Lender::default(),
            posted: Posted::default(),
            probes: Vec::new(),
            unexpected: Unexpected::default(),
            arrivals: 0,
            transits: Transits::default(),
            batches: Batches::default(),
            unreceived: Unreceived::default(),
            stalls: Stalls::default(),
            paths,
            routes,
            inbound: Slab::new(),
            outbound: Slab::new(),
            bulk_bytes: 0,
            withdrawals: Vec::new(),
        }
    }

    /// Does a bounded amount of what has become possible, and hands the output to the transports.
    #[inline]
    pub fn advance(&mut self, wires: &mut Wires) {
        if self.membership.has_work() {
            self.retire_counters(wires);
            self.fence_lost_peers(wires);
        }
        if self.collectives.has_work() {
            self.run_schedules(wires);
        }
        if self.remote.has_work() {
            self.advance_remote(wires);
        }
        if self.is_moving_bulk() {
            self.move_bulk(wires);
        }
        self.continue_leaving();
        if self.links.has_work() {
            self.links.write_due(wires);
        }
    }

    #[inline(never)]
    fn move_bulk(&mut self, wires: &mut Wires) {
        self.withdraw_exposures(wires);
        for path in 0..self.paths.len() {
            self.grant(wires, path);
            self.send_granted(wires, path);
        }
    }

    /// False only if [`Self::advance`] would do nothing, which is most of the time.
    #[inline]
    pub fn may_advance(&self) -> bool {
        self.has_work() | self.is_moving_bulk() | !self.is_open()
    }

    /// Whether another [`Self::advance`] has something to do.
    #[inline]
    pub fn has_work(&self) -> bool {
        // The answer is nearly always no, and then one branch is cheaper than seven.
        self.collectives.has_work()
            | self.remote.has_work()
            | self.membership.has_work()
            | self.links.has_work()
            | !self.withdrawals.is_empty()
    }

    /// Acts on the timers that have run out.
    #[inline]
    pub fn expire(&mut self) {
        self.give_up_broken_links();
        self.outlive_panics();
        self.report_stalled_collectives();
        self.query_stalled_sends();
    }

    /// When a timer next runs out.
    pub fn deadline(&self) -> Option<Instant> {
        let paths = self.paths.iter().filter_map(Path::deadline);
        let others =
            [self.membership.deadline(), self.collectives.deadline(), self.stalls.next_check];
        paths.chain(others.into_iter().flatten()).min()
    }

    #[inline]
    pub fn is_moving_bulk(&self) -> bool {
        !self.inbound.is_empty() | !self.outbound.is_empty()
    }

    /// The length of all open transfers, in both directions.
    pub fn bulk_under_way(&self) -> usize {
        self.bulk_bytes
    }

    /// Sends a frame the way a small message goes: in a burst if it may wait, and ahead of bulk.
    #[inline]
    pub fn tell_small(&mut self, peer: Rank, frame: Frame<'_>, mode: Mode) {
        let batch = if mode == Mode::Standard { self.path(peer).profile.batch } else { 0 };
        self.count_sent(peer, &frame);
        self.links.send_small(peer, frame, &[], batch, self.now);
        self.make_way_for(peer);
    }

    /// Has bulk make way for something small that is on its way to the peer.
    #[inline]
    pub fn make_way_for(&mut self, peer: Rank) {
        self.note_small_message_sent(peer);
    }

    /// Reports that one transfer of an operation has ended, and no longer uses its memory.
    #[inline(always)]
    fn transfer_ended(&mut self, owner: Owner, result: Result<(), Fault>) {
        match owner {
            Owner::Send(op) => self.send_ended(op, result),
            Owner::Receive(op) => self.receive_ended(op, result),
            Owner::Step(step) => self.collectives.step_ended(step, result),
            Owner::Chunk(end) => self.remote.chunk_ended(end, result),
            Owner::Batch(key) => self.batch_ended(key, result),
            Owner::Nobody => {}
        }
    }

    #[inline]
    fn path(&mut self, peer: Rank) -> &mut Path {
        &mut self.paths[usize::from(self.routes[peer])]
    }
}
