//! One rank's engine: it owns the layers below, dispatches what arrives, and acts across them when a
//! peer or a communicator goes.
//!
//! Nothing here reads a clock or a socket. Arrivals come in through
//! [`Inbox`](crate::transport::Inbox) and only change state. All output happens in
//! [`Protocol::advance`] or when a send is posted.

mod agreement;
mod communicators;
mod deadlock;
mod departures;
mod dispatch;
mod heartbeat;
mod leaving;
mod protocol;
mod snapshot;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::{Fuse, Peer, Rank, Tuning};
use crate::request::{OpId, Operations};
use crate::transfer::{Outgoing, Port};
use crate::transport::TransportTable;
pub(crate) use protocol::Protocol;

/// Output can complete work that causes more output. What is left after this waits for a poll.
const MAX_ROUNDS: usize = 4;
/// How long batched sends wait for more when no caller holds the lease.
const BATCH_DELAY: Duration = Duration::from_micros(100);

pub(crate) struct Engine {
    pub protocol: Protocol,
    pub transports: TransportTable,
    /// The last pump ran out of rounds.
    unsettled: bool,
}

impl Engine {
    pub fn new(
        rank: Rank,
        peers: Arc<[Peer]>,
        transports: TransportTable,
        tuning: Tuning,
        now: Instant,
    ) -> Self {
        Self {
            protocol: Protocol::new(Port::new(rank, peers, &transports, tuning, now)),
            transports,
            unsettled: false,
        }
    }

    /// Sends a user's message with its envelope if it may go that way.
    #[inline]
    pub fn send_eager(&mut self, message: &Outgoing) -> bool {
        self.protocol.port.send_eager(&mut self.transports, message)
    }

    /// Starts a user's send. Returns its operation, unless it has completed already.
    #[inline]
    pub fn send(&mut self, message: &Outgoing) -> Option<OpId> {
        if self.send_eager(message) { None } else { self.announce(message) }
    }

    /// Starts a user's send that can't go eagerly.
    pub fn announce(&mut self, message: &Outgoing) -> Option<OpId> {
        self.protocol.port.send_announced(&mut self.transports, message, Operations::start)
    }

    /// Starts a user's send as part of an operation that also receives.
    pub fn send_within(&mut self, op: OpId, message: &Outgoing) {
        if !self.send_eager(message) {
            self.protocol.port.send_announced(&mut self.transports, message, |operations| {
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
            self.protocol.advance(&mut self.transports);
            if !self.flush_touched() || !self.protocol.may_advance() {
                return;
            }
        }
        self.unsettled = true;
    }

    /// Returns whether any transport was owed a flush.
    #[inline(always)]
    fn flush_touched(&mut self) -> bool {
        self.transports.flush(self.protocol.port.now, &mut self.protocol)
    }

    /// Polls once, and returns whether anything moved.
    #[inline(always)]
    pub fn progress(&mut self, now: Instant) -> bool {
        self.protocol.port.now = now;
        let had_work = std::mem::take(&mut self.unsettled) | self.protocol.has_work();
        self.flush();
        let moved =
            self.transports.poll(now, self.protocol.port.is_moving_bulk(), &mut self.protocol);
        self.protocol.expire();
        self.pump();
        had_work | moved
    }

    /// Flushes batched sends.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.protocol.port.links.flush_batches() {
            self.pump_rounds();
        }
    }

    /// Makes the descriptors report new work, and returns when to poll regardless.
    pub fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        if self.unsettled || self.protocol.has_work() {
            return Some(now);
        }
        let batches = self.protocol.port.links.is_batching().then(|| now + BATCH_DELAY);
        [self.transports.prepare_sleep(now), self.protocol.deadline(), batches]
            .into_iter()
            .flatten()
            .min()
    }
}

/// The transports go first, since their spans point into memory that the protocol keeps alive.
impl Drop for Engine {
    fn drop(&mut self) {
        let fuse = Fuse::arm();
        self.transports.close();
        let is_kept =
            self.protocol.port.lender.has_spans_out() || self.protocol.remote.abandon_accesses();
        assert!(
            !is_kept,
            "a transport was dropped, but a source or sink that it was given lives on"
        );
        fuse.disarm();
    }
}
