//! The state of all layers, and the order in which they advance.

use std::task::Waker;
use std::time::Instant;

use super::state::{Agreements, Heartbeat, Leaving, Stalls, Unwinding};
use crate::base::{Fault, Rank};
use crate::collective::{Collectives, Executor};
use crate::flow::Domain;
use crate::remote::{Remote, Rma};
use crate::request::{CompletionQueue, KeepAlive, OpId, Subject};
use crate::tagged::{Queues, Receiver};
use crate::transfer::Port;
use crate::transport::TransportTable;

pub(crate) struct Protocol {
    pub port: Port,
    pub(super) queues: Queues,
    pub collectives: Collectives,
    pub(super) remote: Remote,
    pub(super) leaving: Leaving,
    pub(super) agreements: Agreements,
    pub(super) unwinding: Unwinding,
    pub(super) stalls: Stalls,
    pub(super) heartbeat: Heartbeat,
    /// Peers that are gone, and whose transports have yet to be told.
    pub(super) to_fence: Vec<Rank>,
    /// What the caller that polls is waiting for.
    pub awaited: Option<OpId>,
}

impl Protocol {
    pub(super) fn new(port: Port) -> Self {
        Self {
            queues: Queues::default(),
            collectives: Collectives::default(),
            remote: Remote::new(port.links.credit),
            leaving: Leaving::default(),
            agreements: Agreements::default(),
            unwinding: Unwinding::default(),
            stalls: Stalls::default(),
            heartbeat: Heartbeat::default(),
            to_fence: Vec::new(),
            awaited: None,
            port,
        }
    }

    #[inline(always)]
    pub fn receiver(&mut self) -> Receiver<'_> {
        Receiver { queues: &mut self.queues, port: &mut self.port }
    }

    #[inline(always)]
    pub fn executor(&mut self) -> Executor<'_> {
        Executor { collectives: &mut self.collectives, port: &mut self.port }
    }

    #[inline(always)]
    pub fn rma(&mut self) -> Rma<'_> {
        Rma { remote: &mut self.remote, port: &mut self.port }
    }

    /// Does a bounded amount of what has become possible, and hands the output to the transports.
    #[inline]
    pub(super) fn advance(&mut self, transports: &mut TransportTable) {
        if !self.to_fence.is_empty() {
            self.fence_lost_peers(transports);
        }
        if self.collectives.has_work() || !self.port.ended.steps.is_empty() {
            self.executor().run_schedules(transports);
        }
        if self.remote.has_work() || !self.port.ended.chunks.is_empty() {
            self.rma().advance_remote(transports);
        }
        if self.port.is_moving_bulk() {
            self.port.move_bulk(transports);
        }
        while let Some((op, fault)) = self.port.ended.failed_sends.pop() {
            self.receiver().fail_send(op, fault);
        }
        while let Some(peer) = self.port.ended.new_holders.pop() {
            self.watch_held_sends(peer);
        }
        self.continue_leaving();
        if self.port.links.has_work() {
            self.port.links.write_due(transports);
        }
    }

    /// False only if [`Self::advance`] would do nothing, which is most of the time.
    #[inline(always)]
    pub(super) fn may_advance(&self) -> bool {
        self.has_work() | self.port.is_moving_bulk() | !self.port.membership.is_open()
    }

    /// Whether another [`Self::advance`] has something to do.
    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        // The answer is nearly always no, and then one branch is cheaper than many.
        self.collectives.has_work()
            | self.remote.has_work()
            | self.port.has_work()
            | !self.to_fence.is_empty()
    }

    /// Whether peers would wait for this rank if it stood still while its program computes. The
    /// caller is about to wait for `awaited` of the collectives.
    #[inline(always)]
    pub fn is_needed(&self, awaited: usize) -> bool {
        (self.port.domains.has_network
            && self.port.network_needs_polls(self.queues.may_take_large()))
            | !self.port.membership.is_open()
            | self.port.links.has_unsent()
            | self.remote.has_windows()
            | (self.collectives.count() > awaited)
    }

    /// Acts on the timers that have run out.
    #[inline(always)]
    pub(super) fn expire(&mut self) {
        while let Some((peer, fault)) = self.port.membership.take_overdue(self.port.now) {
            self.lose(peer, fault);
        }
        self.outlive_panics();
        self.executor().report_stalled_collectives();
        self.query_stalled_sends();
    }

    /// When a timer next runs out.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let domains = self.port.domains.iter().filter_map(Domain::deadline);
        let others = [
            self.port.membership.deadline(),
            self.unwinding.deadline(),
            self.collectives.deadline(),
            self.stalls.next_check,
            self.port.copy_deadline(),
        ];
        domains.chain(others.into_iter().flatten()).min()
    }

    /// Has `waker` woken when the pending operation ends. Until then, this rank counts as waiting.
    pub fn watch(&mut self, op: OpId, waker: Waker, now: impl FnOnce() -> Instant) {
        if !self.port.operations.watch(op, Some(waker)) {
            self.port.observer.begin_wait(now);
        }
    }

    pub fn unwatch(&mut self, op: OpId) {
        if self.port.operations.watch(op, None) {
            self.port.observer.end_wait(self.port.now, true);
        }
    }

    /// Has `key` queued when the operation ends. That does not count as waiting.
    pub fn report_to(&mut self, op: OpId, queue: &CompletionQueue, key: usize) {
        self.unwatch(op);
        self.port.operations.report_to(op, queue, key);
    }

    /// Notes that the calling thread does nothing else until the operation ends.
    #[inline]
    pub fn note_blocking(&mut self, op: OpId) {
        self.port.operations.note_blocking(op);
        self.executor().check_for_rivals(op);
    }

    /// Takes over an operation whose request was dropped.
    pub fn abandon(&mut self, op: OpId, name: &'static str, keep_alive: KeepAlive) {
        let port = &mut self.port;
        if port.operations.watch(op, None) {
            port.observer.note_call(crate::observe::Call::Drop);
            port.observer.end_wait(port.now, true);
        }
        match port.operations.subject(op) {
            Subject::Send(transfer) => port.keep_send(transfer),
            Subject::Collective(id) if port.operations.was_awaited(op) => {
                self.collectives.note_given_up(id);
            }
            _ => {}
        }
        self.receiver().undo(op);
        self.port.operations.adopt(op, name, keep_alive);
    }

    /// The first failure that no request was left to report, and that no recovery has excused.
    pub fn take_unreported(&mut self) -> Option<Fault> {
        self.port.operations.unreported.drain(..).find(|fault| !self.port.membership.excuses(fault))
    }
}
