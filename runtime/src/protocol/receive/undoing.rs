//! Ending a receive without a result: withdrawing it before it has matched, or offering its
//! message again afterwards.

use super::{Arrival, Delivery, Fill, Match, Payload, Receive, State, Target};
use crate::error::Fault;
use crate::group::Group;
use crate::protocol::{OpId, Protocol};
use crate::wire::{Envelope, Label};
use crate::{ErrorKind, Rank};

impl Protocol {
    /// Offers a dropped receive's message again, now or once it has arrived.
    pub(in crate::protocol) fn give_back(&mut self, op: OpId) {
        self.offer_again(op);
        let Some(Receive { state, .. }) = self.operations.receive(op) else { return };
        if let State::Matched(message, fill @ Fill::Filling) = state {
            self.membership.begin_return(message.delivery.peer);
            *fill = Fill::Returning;
        }
    }

    /// Cancels the operation's receive or probe, unless it has matched.
    pub fn cancel(&mut self, op: OpId) -> bool {
        self.is_unmatched(op)
            && self.withdraw_receive(op, Fault::new(ErrorKind::Cancelled, "it was cancelled"))
    }

    fn is_unmatched(&mut self, op: OpId) -> bool {
        let state = self.operations.receive(op).as_ref().map(|receive| &receive.state);
        matches!(state, Some(State::Posted { .. } | State::Probing { .. }))
    }

    /// Fails the operation's receive or probe, unless it has matched.
    pub(in crate::protocol) fn withdraw_receive(&mut self, op: OpId, fault: Fault) -> bool {
        match self.operations.receive(op).as_ref().map(|receive| &receive.state) {
            Some(&State::Posted { key, .. }) => _ = self.posted.remove(key),
            Some(State::Probing { .. }) => self.probes.retain(|probe| probe.1 != op),
            _ => return false,
        }
        self.receive_ended(op, Err(fault));
        true
    }

    /// Fails the unmatched receives and probes that `verdict` finds a fault for, given their source.
    pub(in crate::protocol) fn withdraw_receives(
        &mut self,
        verdict: impl Fn(&Self, Option<Rank>, Option<&Group>) -> Option<Fault>,
    ) {
        let posted = self.posted.iter().map(|(pattern, &op)| (pattern, op));
        for (pattern, op) in posted.chain(self.probes.iter().copied()).collect::<Vec<_>>() {
            let group = match &self.receive_of(op).state {
                State::Posted { group, .. } => group.clone(),
                State::Probing { group } => Some(group.clone()),
                _ => continue,
            };
            if let Some(fault) = verdict(self, pattern.peer(), group.as_deref()) {
                self.withdraw_receive(op, fault);
            }
        }
    }

    /// Puts back the message of a receive whose result nobody will see.
    pub(in crate::protocol) fn offer_again(&mut self, op: OpId) {
        let Some(Receive { target, state: state @ State::Matched(_, Fill::Full) }) =
            self.operations.receive(op)
        else {
            return;
        };
        let State::Matched(message, _) = std::mem::replace(state, State::Empty) else { return };
        let Match { delivery: Delivery { peer, tag, bytes, block }, context, element, order } =
            message;
        let payload = match (*target, block) {
            (_, Some(mut block)) => block.bytes().to_vec(),
            (Target::Into(into, _) | Target::Spilling(into, _), _) => {
                into.bytes()[..bytes].to_vec()
            }
            _ => return,
        };
        let envelope =
            Envelope { context, len: bytes as u64, label: Label::Tagged { tag, element } };
        self.on_arrival(Arrival { peer, envelope, order, payload: Payload::Returned(payload) });
    }
}
