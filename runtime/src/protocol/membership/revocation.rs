//! Giving up a communicator, so that nobody waits on it for a rank that has gone to `shrink`.
//!
//! Receives, sends and collectives fail, on it and on all that was made from it. A send that was
//! announced ends only when its receiver lets go of it, so it is recalled.

use std::sync::Arc;

use crate::error::Fault;
use crate::matcher::Pattern;
use crate::protocol::Protocol;
use crate::recovery::{Call, RankSet, Series};
use crate::wire::Frame;
use crate::{ErrorKind, Map, Rank};

#[derive(Default)]
pub(super) struct Revocations {
    revoked: Map<u64, Revocation>,
    /// What each communicator was made from, directly or not. The world has no entry.
    ancestors: Map<u64, Vec<u64>>,
}

struct Revocation {
    fault: Fault,
    /// It is an ancestor that is being shrunk.
    inherited: bool,
}

impl Revocations {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.revoked.is_empty()
    }

    #[inline]
    pub fn of(&self, context: u64) -> Option<&Fault> {
        self.revoked.get(&context).map(|revocation| &revocation.fault)
    }

    /// Why the call can't be made. Only a communicator's own shrink outlives its revocation.
    pub fn bars(&self, call: Call) -> Option<&Fault> {
        let Revocation { fault, inherited } = self.revoked.get(&call.context)?;
        (*inherited || call.series != Series::Shrink).then_some(fault)
    }
}

impl Protocol {
    /// Notes a new communicator. One that `replaces` its parent does not fall with it.
    pub fn note_descent(&mut self, context: u64, parent: u64, replaces: bool) {
        let Revocations { revoked, ancestors } = &mut self.membership.revocations;
        let earlier = ancestors.get(&parent).into_iter().flatten().copied();
        let line: Vec<_> = earlier
            .filter(|ancestor| *ancestor == 0 || ancestors.contains_key(ancestor))
            .chain((!replaces).then_some(parent))
            .collect();
        let fault = line.iter().find_map(|ancestor| Some(revoked.get(ancestor)?.fault.clone()));
        ancestors.insert(context, line);
        if let Some(fault) = fault {
            revoked.insert(context, Revocation { fault, inherited: true });
            self.drop_barred_ballots();
        }
    }

    pub(super) fn revoke(&mut self, context: u64, by: Rank) {
        self.membership.note_failure();
        let blame = |what| self.membership.blame(by, ErrorKind::Revoked, what);
        let own = blame("has given up the communicator; call shrink on it too");
        let inherited = blame("has given up a communicator that this one was made from");
        let Revocations { revoked, ancestors } = &mut self.membership.revocations;
        if self.collectives.may_be_used(context) {
            revoked.entry(context).or_insert(Revocation { fault: own, inherited: false });
        }
        for (&heir, _) in ancestors.iter().filter(|(_, line)| line.contains(&context)) {
            revoked.insert(heir, Revocation { fault: inherited.clone(), inherited: true });
        }
        self.drop_barred_ballots();
        self.fail_revoked_receives();
        self.recall_revoked_sends(context, &inherited);
        self.fail_hopeless_collectives();
    }

    /// Forgets a freed communicator. Its dropped sends run on, and can still be recalled.
    pub(super) fn forget_descent(&mut self, context: u64) {
        self.membership.poisons.forget(context);
        let Revocations { revoked, ancestors } = &mut self.membership.revocations;
        revoked.remove(&context);
        let mut line = ancestors.remove(&context).unwrap_or_default();
        line.push(context);
        let line = Arc::<[u64]>::from(line);
        for (_, outbound) in &mut self.outbound {
            if outbound.address.is_some_and(|(on, _)| on == context) {
                outbound.falls_with = Some(line.clone());
            }
        }
    }

    fn fail_revoked_receives(&mut self) {
        let posted = self.posted.iter().map(|(pattern, &op)| (pattern, op));
        for (pattern, op) in posted.chain(self.probes.iter().copied()).collect::<Vec<_>>() {
            if let Some(fault) = self.membership.revocation(pattern.context()) {
                self.withdraw_receive(op, fault);
            }
        }
    }

    /// `fault` is for the sends of freed communicators that fall with `revoked`.
    fn recall_revoked_sends(&mut self, revoked: u64, fault: &Fault) {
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

    /// Lets go of all of the peer's messages there, so that none is received out of order.
    pub(in crate::protocol) fn on_recall(&mut self, peer: Rank, context: u64) {
        while let Some((key, _)) = self.unexpected.find(Pattern::new(context, Some(peer), None)) {
            let arrival = self.unexpected.remove(key);
            self.discard(arrival);
        }
    }
}
