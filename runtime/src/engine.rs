//! Joins the protocol to the transports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Rank;
use crate::loopback::Loopback;
use crate::node::{Peer, Tuning};
use crate::progress::{Driven, Fuse};
use crate::protocol::{OpId, Operations, Outgoing, Protocol};
use crate::transport::{Profile, Transport};

/// Output can complete work that causes more output. What is left after this waits for a turn.
const MAX_ROUNDS: usize = 4;
/// How long the rest of a burst waits for company when no caller holds the lease.
const DEFERRAL: Duration = Duration::from_micros(100);

/// The transports, and which one reaches each peer.
pub(crate) struct Wires {
    transports: Vec<Box<dyn Transport>>,
    routes: Box<[u8]>,
    /// A bit for each transport that is owed a flush.
    touched: u64,
}

impl Wires {
    pub fn new(rank: Rank, peers: &[Peer], mut transports: Vec<Box<dyn Transport>>) -> Self {
        let loopback = transports.len();
        transports.push(Box::new(Loopback::default()));
        let route =
            |(index, peer): (Rank, &Peer)| if index == rank { loopback } else { peer.transport };
        let routes = peers.iter().enumerate().map(|peer| route(peer) as u8).collect();
        Self { transports, routes, touched: 0 }
    }

    #[inline]
    pub fn route(&self, peer: Rank) -> usize {
        usize::from(self.routes[peer])
    }

    pub fn profile(&self, peer: Rank) -> Profile {
        self.transports[self.route(peer)].profile()
    }

    pub fn retransmits(&self, peer: Rank) -> u64 {
        self.transports[self.route(peer)].retransmits(peer)
    }

    #[inline(always)]
    pub fn to(&mut self, peer: Rank) -> &mut dyn Transport {
        let route = self.route(peer);
        self.touched |= 1 << route;
        &mut *self.transports[route]
    }

    /// The route of the transport that does windows' accesses by itself, if there is one.
    pub fn nic_route(&mut self) -> Option<usize> {
        self.transports.iter_mut().position(|transport| transport.nic().is_some())
    }

    pub fn nic(&mut self) -> Option<&mut dyn crate::transport::Nic> {
        let route = self.nic_route()?;
        self.touched |= 1 << route;
        self.transports[route].nic()
    }

    pub fn transports(&self) -> impl Iterator<Item = &dyn Transport> {
        self.transports.iter().map(|transport| &**transport)
    }
}

pub(crate) struct Engine {
    pub protocol: Protocol,
    pub wires: Wires,
    /// The last pump ran out of rounds.
    unsettled: bool,
}

impl Engine {
    pub fn new(rank: Rank, peers: Arc<[Peer]>, wires: Wires, tuning: Tuning, now: Instant) -> Self {
        Self { protocol: Protocol::new(rank, peers, &wires, tuning, now), wires, unsettled: false }
    }

    /// Sends a user's message with its envelope if it may go that way.
    #[inline(never)]
    pub fn send_eager(&mut self, message: &Outgoing) -> bool {
        self.protocol.send_eager(&mut self.wires, message)
    }

    /// Starts a user's send. Returns its operation, unless it has completed already.
    #[inline]
    pub fn send(&mut self, message: &Outgoing) -> Option<OpId> {
        if self.send_eager(message) { None } else { self.announce(message) }
    }

    /// Starts a user's send that can't go eagerly.
    pub fn announce(&mut self, message: &Outgoing) -> Option<OpId> {
        self.protocol.send_announced(&mut self.wires, message, Operations::start)
    }

    /// Starts a user's send as part of an operation that also receives.
    pub fn send_within(&mut self, op: OpId, message: &Outgoing) {
        if !self.send_eager(message) {
            self.protocol.send_announced(&mut self.wires, message, |operations| {
                operations.add_part(op);
                op
            });
        }
    }

    /// Hands the protocol's output to the transports.
    #[inline(always)]
    pub fn pump(&mut self) {
        if self.protocol.may_advance() || (self.flush_touched() && self.protocol.may_advance()) {
            self.pump_rounds();
        }
    }

    #[inline(never)]
    fn pump_rounds(&mut self) {
        for _ in 0..MAX_ROUNDS {
            self.protocol.advance(&mut self.wires);
            if !self.flush_touched() || !self.protocol.may_advance() {
                return;
            }
        }
        self.unsettled = true;
    }

    /// Returns whether any transport was owed a flush.
    #[inline(always)]
    fn flush_touched(&mut self) -> bool {
        let any = self.wires.touched != 0;
        while self.wires.touched != 0 {
            let transport =
                &mut self.wires.transports[self.wires.touched.trailing_zeros() as usize];
            self.wires.touched &= self.wires.touched - 1;
            transport.flush(self.protocol.now, &mut self.protocol);
        }
        any
    }
}

/// The transports go first, since their spans point into memory that the protocol keeps alive.
impl Drop for Engine {
    fn drop(&mut self) {
        let fuse = Fuse::arm();
        self.wires.transports.clear();
        let is_kept =
            self.protocol.lender.has_spans_out() || self.protocol.remote.abandon_accesses();
        assert!(
            !is_kept,
            "a transport was dropped, but a source or sink that it was given lives on"
        );
        fuse.disarm();
    }
}

impl Driven for Engine {
    #[inline(always)]
    fn turn(&mut self, now: Instant) -> bool {
        self.protocol.now = now;
        let mut moved = std::mem::take(&mut self.unsettled) | self.protocol.has_work();
        self.flush();
        // The last is the loopback, whose poll only copies bulk.
        let polled = self.wires.transports.len() - usize::from(!self.protocol.is_moving_bulk());
        for (index, transport) in self.wires.transports[..polled].iter_mut().enumerate() {
            if transport.poll(now, &mut self.protocol) {
                self.wires.touched |= 1 << index;
                moved = true;
            }
        }
        self.protocol.expire();
        self.pump();
        moved
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.protocol.links.release_deferred() {
            self.pump_rounds();
        }
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        if self.unsettled || self.protocol.has_work() {
            return Some(now);
        }
        let transports = self.wires.transports.iter_mut().filter_map(|t| t.prepare_sleep(now));
        let deferred = self.protocol.links.has_deferred().then(|| now + DEFERRAL);
        transports.chain(self.protocol.deadline()).chain(deferred).min()
    }
}
