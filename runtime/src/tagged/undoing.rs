//! Ending a receive without a result: withdrawing it before it has matched, or offering its
//! message again afterwards.

use super::Receiver;
use crate::base::{ElementType, ErrorKind, Fault, Group};
use crate::matching::Pattern;
use crate::membership::Membership;
use crate::request::{Delivery, Fill, Match, OpId, Receive, ReceiveState, Target};
use crate::transfer::{Arrival, Payload};
use crate::wire::{Envelope, Label};

impl Receiver<'_> {
    /// Offers a dropped receive's message again, in its old place in the queue.
    fn give_back(&mut self, op: OpId, fault: impl FnOnce() -> Fault) {
        self.offer_again(op);
        let Some(Receive { state: ReceiveState::Matched(message, fill @ Fill::Filling), .. }) =
            self.port.operations.receive(op)
        else {
            return;
        };
        let arrival = returned(message);
        *fill = Fill::Returning;
        if self.port.disinherit(arrival.order) {
            self.port.operations.receive_of(op).state = ReceiveState::Empty;
            self.port.part_ended(op, Err(fault()));
        } else {
            self.port.begin_transit(arrival.order, arrival.peer, 0);
        }
        self.on_arrival(arrival);
    }

    /// Cancels the operation's receive or probe, unless it has matched.
    pub fn cancel(&mut self, op: OpId) -> bool {
        self.is_unmatched(op) && self.withdraw_receive(op, cancelled())
    }

    fn is_unmatched(&mut self, op: OpId) -> bool {
        let state = self.port.operations.receive(op).as_ref().map(|receive| &receive.state);
        matches!(state, Some(ReceiveState::Posted { .. } | ReceiveState::Probing { .. }))
    }

    /// Fails the operation's receive or probe, unless it has matched.
    fn withdraw_receive(&mut self, op: OpId, fault: Fault) -> bool {
        match self.port.operations.receive(op).as_ref().map(|receive| &receive.state) {
            Some(&ReceiveState::Posted { key, .. }) => _ = self.queues.posted.remove(key),
            Some(ReceiveState::Probing { .. }) => self.queues.probes.retain(|probe| probe.1 != op),
            _ => return false,
        }
        self.port.receive_ended(op, Err(fault));
        true
    }

    /// Fails the unmatched receives and probes for which no message can come any more.
    pub fn fail_hopeless(&mut self) {
        self.withdraw_all(|membership, pattern, group| {
            let (context, source) = (pattern.context(), pattern.peer());
            let barred = || {
                membership
                    .revocation(context)
                    .or_else(|| membership.poisons.silence(context, source))
            };
            membership.silence(source, group).or_else(barred)
        });
    }

    /// Fails the unmatched receives and probes that `verdict` finds a fault for.
    pub fn withdraw_all(
        &mut self,
        verdict: impl Fn(&Membership, Pattern, Option<&Group>) -> Option<Fault>,
    ) {
        for (pattern, op) in self.queues.receives().chain(self.queues.probes()).collect::<Vec<_>>()
        {
            let group = match &self.port.operations.receive_of(op).state {
                ReceiveState::Posted { group, .. } => group.clone(),
                ReceiveState::Probing { group } => Some(group.clone()),
                _ => continue,
            };
            if let Some(fault) = verdict(&self.port.membership, pattern, group.as_deref()) {
                self.withdraw_receive(op, fault);
            }
        }
    }

    /// Ends a send-receive's send with a failure. Its receive must then take nothing.
    pub fn fail_send(&mut self, op: OpId, fault: Fault) {
        self.port.operations.note_if_orphan(op, &fault);
        self.withdraw_receive(op, fault.clone());
        self.give_back(op, || fault.clone());
        self.port.part_ended(op, Err(fault));
    }

    /// Undoes the receive of an operation whose request was dropped.
    pub fn undo(&mut self, op: OpId) {
        if !self.cancel(op) {
            self.give_back(op, cancelled);
        }
    }

    /// Puts back a serde value that has turned out to be of another type.
    pub fn refuse_value(&mut self, context: u64, mut delivery: Delivery) {
        let Some(mut block) = delivery.block.take() else { return };
        let arrival = returned(&Match { delivery, context, element: ElementType::VALUE });
        self.port.begin_transit(arrival.order, arrival.peer, 0);
        self.port.end_transit(arrival.order, Ok(block.bytes()));
        self.on_arrival(arrival);
    }

    /// Puts back the message of a receive that has ended, and whose result nobody will see.
    fn offer_again(&mut self, op: OpId) {
        let Some(Receive { state: ReceiveState::Matched(message, Fill::Full), target }) =
            self.port.operations.receive(op)
        else {
            return;
        };
        let arrival = (!matches!(target, Target::Nowhere)).then(|| returned(message));
        if let Some(arrival) = &arrival {
            self.port.begin_transit(arrival.order, arrival.peer, 0);
        }
        self.port.end_return(op, Ok(&()));
        arrival.into_iter().for_each(|arrival| self.on_arrival(arrival));
    }
}

fn returned(message: &Match) -> Arrival {
    let Match { delivery: Delivery { peer, tag, bytes, order, .. }, context, element } = *message;
    let envelope = Envelope { context, len: bytes as u64, label: Label::Tagged { tag, element } };
    Arrival { peer, envelope, order, payload: Payload::InTransit }
}

fn cancelled() -> Fault {
    Fault::new(ErrorKind::Cancelled, "it was cancelled")
}
