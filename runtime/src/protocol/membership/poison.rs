//! Communicators that a panic has dropped.
//!
//! Nobody knows yet whether such a panic will be caught. If it is not, the peers must hear of a death
//! and its cause. So the rank says nothing for a moment, and if it then still lives, it *poisons* the
//! communicator: the members treat it as dead there, and only there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::Fault;
use crate::group::Group;
use crate::matcher::Pattern;
use crate::protocol::Protocol;
use crate::wire::{CollectiveId, Frame};
use crate::{ErrorKind, Map, Rank};

/// For the rest of the unwinding, and the 200 ms in which a failing rank delivers its last words.
const UNWINDING_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Poisons {
    /// What this rank's panics have dropped, each with the end of its grace, earliest first.
    dropped: VecDeque<(Instant, Dropped)>,
    /// Those of peers, by context.
    received: Map<u64, Vec<Poison>>,
}

enum Dropped {
    Communicator(Arc<Group>),
    LastHandle,
}

struct Poison {
    peer: Rank,
    /// How many collectives the peer had begun. It still does its part in those.
    collectives: u64,
    fault: Fault,
}

impl Poisons {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.received.is_empty()
    }

    /// Why no new message may come in the context from the peer or, with no peer, from any.
    pub fn silence(&self, context: u64, peer: Option<Rank>) -> Option<Fault> {
        self.find(context, |poison| peer.is_none_or(|peer| peer == poison.peer))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.dropped.front().map(|&(at, _)| at)
    }

    pub fn forget(&mut self, context: u64) {
        self.received.remove(&context);
    }

    fn find(&self, context: u64, applies: impl Fn(&Poison) -> bool) -> Option<Fault> {
        let poison = self.received.get(&context)?.iter().find(|poison| applies(poison))?;
        Some(poison.fault.clone())
    }
}

impl Protocol {
    /// Poisons and frees a communicator, unless the panic ends this rank first.
    pub fn free_after_panic(&mut self, group: Arc<Group>) {
        self.await_unwinding(Dropped::Communicator(group));
    }

    /// Leaves the job, unless the panic ends this rank first.
    pub fn leave_after_panic(&mut self) {
        self.await_unwinding(Dropped::LastHandle);
    }

    fn await_unwinding(&mut self, dropped: Dropped) {
        self.membership.poisons.dropped.push_back((self.now + UNWINDING_GRACE, dropped));
    }

    #[inline]
    pub(in crate::protocol) fn outlive_panics(&mut self) {
        if !self.membership.poisons.dropped.is_empty() {
            self.give_up_dropped();
        }
    }

    #[cold]
    fn give_up_dropped(&mut self) {
        while self.membership.poisons.deadline().is_some_and(|at| at <= self.now)
            && let Some((_, dropped)) = self.membership.poisons.dropped.pop_front()
        {
            match dropped {
                Dropped::Communicator(group) => self.poison(&group),
                Dropped::LastHandle => self.start_leaving(),
            }
        }
    }

    fn poison(&mut self, group: &Group) {
        self.membership.note_failure();
        // The peers of a rank that is leaving hear of that instead.
        if self.is_open() {
            let (own, next) = (self.rank, self.collectives.next_id(group.context));
            for &peer in group.peers().iter().filter(|&&peer| peer != own) {
                self.tell(peer, Frame::Poison { next });
            }
        }
        self.free_context(group.context);
    }

    pub(in crate::protocol) fn on_poison(&mut self, peer: Rank, next: CollectiveId) {
        let CollectiveId { context, sequence: collectives } = next;
        let poisons = &self.membership.poisons;
        // While a communicator is being made any context may be in use, so their number needs a limit.
        if poisons.received.len() >= self.tuning.max_unexpected
            || poisons.silence(context, Some(peer)).is_some()
            || !self.collectives.may_be_used(context)
        {
            return;
        }
        self.membership.note_failure();
        let what = "panicked in a task that owned this communicator, and has dropped it";
        let fault = self.membership.blame(peer, ErrorKind::Panicked, what);
        let poison = Poison { peer, collectives, fault: fault.clone() };
        self.membership.poisons.received.entry(context).or_default().push(poison);

        let needs_peer = |pattern: &Pattern| {
            pattern.context() == context && pattern.peer().is_none_or(|source| source == peer)
        };
        let posted = self.posted.iter().map(|(pattern, &op)| (pattern, op));
        let pending = posted.chain(self.probes.iter().copied());
        for (_, op) in pending.filter(|(pattern, _)| needs_peer(pattern)).collect::<Vec<_>>() {
            self.withdraw_receive(op, fault.clone());
        }
        self.fail_hopeless_collectives();
    }

    /// Why a member will never join the collective.
    pub fn poison_of(&self, id: CollectiveId) -> Option<Fault> {
        self.membership.poisons.find(id.context, |poison| poison.collectives <= id.sequence)
    }
}
