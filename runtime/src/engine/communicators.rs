//! Making, freeing, revoking and poisoning communicators, in every layer.
//!
//! A *revoked* communicator is given up, so that nobody waits on it for a rank that has gone to
//! `shrink`. Receives, sends and collectives fail, on it and on all that was made from it.
//!
//! When a panic drops a communicator, nobody knows yet whether it will be caught. If it is not, the
//! peers must hear of a death and its cause. So the rank says nothing for a moment, and if it then
//! still lives, it *poisons* the communicator.

use std::sync::Arc;
use std::time::Duration;

use super::Protocol;
use super::state::Dropped;
use crate::base::{CollectiveId, ErrorKind, Group, Rank};
use crate::wire::Frame;

/// For the rest of the unwinding, and the 200 ms in which a failing rank delivers its last words.
const UNWINDING_GRACE: Duration = Duration::from_secs(1);

impl Protocol {
    /// Follows `begin_making`. A communicator that `replaces` its parent does not fall with it.
    pub fn end_making_context(&mut self, made: Option<u64>, parent: u64, replaces: bool) {
        let revocations = &mut self.port.membership.revocations;
        if made.is_some_and(|context| revocations.note_descent(context, parent, replaces)) {
            self.drop_barred_agreements();
        }
        for context in self.port.membership.contexts.end_making(made) {
            self.free_context(context);
        }
    }

    /// Forgets a communicator. Its collectives and its dropped sends run on.
    pub fn free_context(&mut self, context: u64) {
        self.port.membership.contexts.free(context);
        self.port.membership.poisons.forget(context);
        self.port.membership.acknowledged.remove(&context);
        let line = self.port.membership.revocations.forget(context);
        self.port.note_freed(context, &line);
        self.abstain_in(context);
        self.receiver().discard_unreceived_in(context);
        self.executor().forget_context(context);
    }

    pub(super) fn revoke(&mut self, context: u64, by: Rank) {
        let members = &mut self.port.membership;
        members.note_failure();
        let may_be_used = members.contexts.may_be_used(context);
        let blame = |what| members.blame(by, ErrorKind::Revoked, what);
        let own =
            may_be_used.then(|| blame("has given up the communicator; call shrink on it too"));
        let inherited = blame("has given up a communicator that this one was made from");
        members.revocations.revoke(context, own, &inherited);
        self.drop_barred_agreements();
        self.receiver().fail_hopeless();
        self.port.recall_revoked_sends(context, &inherited);
        self.executor().fail_hopeless_collectives();
    }

    /// Poisons and frees a communicator, unless the panic ends this rank first.
    pub fn free_after_panic(&mut self, group: Arc<Group>) {
        self.await_unwinding(Dropped::Communicator(group));
    }

    /// Leaves the job, unless the panic ends this rank first.
    pub fn leave_after_panic(&mut self) {
        self.await_unwinding(Dropped::LastHandle);
    }

    fn await_unwinding(&mut self, dropped: Dropped) {
        self.unwinding.0.push_back((self.port.now + UNWINDING_GRACE, dropped));
    }

    #[inline]
    pub(super) fn outlive_panics(&mut self) {
        if !self.unwinding.0.is_empty() {
            self.give_up_dropped();
        }
    }

    #[cold]
    fn give_up_dropped(&mut self) {
        while self.unwinding.deadline().is_some_and(|at| at <= self.port.now)
            && let Some((_, dropped)) = self.unwinding.0.pop_front()
        {
            match dropped {
                Dropped::Communicator(group) => self.poison(&group),
                Dropped::LastHandle => self.start_leaving(),
            }
        }
    }

    fn poison(&mut self, group: &Group) {
        self.port.membership.note_failure();
        // The peers of a rank that is leaving hear of that instead.
        if self.port.membership.is_open() {
            let (own, next) = (self.port.rank, self.collectives.next_id(group.context));
            for &peer in group.peers().iter().filter(|&&peer| peer != own) {
                self.port.tell(peer, Frame::Poison { next });
            }
        }
        self.free_context(group.context);
    }

    pub(super) fn on_poison(&mut self, peer: Rank, next: CollectiveId) {
        let members = &mut self.port.membership;
        // While a communicator is being made any context may be in use, so their number needs a limit.
        if members.poisons.count() >= self.port.tuning.max_unexpected
            || members.poisons.silence(next.context, Some(peer)).is_some()
            || !members.contexts.may_be_used(next.context)
        {
            return;
        }
        members.note_failure();
        let what = "panicked in a task that owned this communicator, and has dropped it";
        members.poisons.add(peer, next, members.blame(peer, ErrorKind::Panicked, what));
        self.receiver().fail_hopeless();
        self.executor().fail_hopeless_collectives();
    }
}
