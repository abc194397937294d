//! Ending a receive without a result: withdrawing it before it has matched, or offering its
//! message again afterwards.

use super::{Arrival, Delivery, Fill, Match, Payload, Receive, State, Target};
use crate::error::Fault;
use crate::group::Group;
use crate::memory::Region;
use crate::protocol::{OpId, Protocol};
use crate::wire::{Envelope, Label};
use crate::{ElementType, ErrorKind, Rank};

impl Protocol {
    /// Offers a dropped receive's message again, in its old place in the queue.
    pub(in crate::protocol) fn give_back(&mut self, op: OpId) {
        self.offer_again(op);
        let Some(Receive { state: State::Matched(message, fill @ Fill::Filling), .. }) =
            self.operations.receive(op)
        else {
            return;
        };
        let arrival = message.returned();
        *fill = Fill::Returning;
        if self.disinherit(arrival.order) {
            self.receive_of(op).state = State::Empty;
            self.part_ended(op, Err(cancelled()));
        } else {
            self.begin_transit(arrival.order, arrival.peer, 0);
        }
        self.on_arrival(arrival);
    }

    /// Passes on what a dropped receive has finished fetching.
    #[cold]
    pub(super) fn end_return(&mut self, op: OpId, result: Result<&(), &Fault>) {
        let Receive { target, state } = self.receive_of(op);
        let (target, state) = (*target, std::mem::replace(state, State::Empty));
        let State::Matched(mut message, _) = state else { return };
        if let Some(payload) = message.payload(target) {
            self.end_transit(message.delivery.order, result.map(|()| payload.bytes()));
        }
    }

    /// Cancels the operation's receive or probe, unless it has matched.
    pub fn cancel(&mut self, op: OpId) -> bool {
        self.is_unmatched(op) && self.withdraw_receive(op, cancelled())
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

    /// Puts back a serde value that has turned out to be of another type.
    pub fn refuse_value(&mut self, context: u64, mut delivery: Delivery) {
        let Some(mut block) = delivery.block.take() else { return };
        let arrival = Match { delivery, context, element: ElementType::VALUE }.returned();
        self.begin_transit(arrival.order, arrival.peer, 0);
        self.end_transit(arrival.order, Ok(block.bytes()));
        self.on_arrival(arrival);
    }

    /// Puts back the message of a receive that has ended, and whose result nobody will see.
    pub(in crate::protocol) fn offer_again(&mut self, op: OpId) {
        let Some(Receive { state: State::Matched(message, Fill::Full), target }) =
            self.operations.receive(op)
        else {
            return;
        };
        let arrival = message.payload(*target).map(|_| message.returned());
        if let Some(arrival) = &arrival {
            self.begin_transit(arrival.order, arrival.peer, 0);
        }
        self.end_return(op, Ok(&()));
        arrival.into_iter().for_each(|arrival| self.on_arrival(arrival));
    }
}

impl Match {
    fn returned(&self) -> Arrival {
        let Self { delivery: Delivery { peer, tag, bytes, order, .. }, context, element } = *self;
        let label = Label::Tagged { tag, element };
        let envelope = Envelope { context, len: bytes as u64, label };
        Arrival { peer, envelope, order, payload: Payload::Returned }
    }

    /// The memory that the message goes to. A probe has none.
    fn payload(&mut self, target: Target) -> Option<Region> {
        match (target, &mut self.delivery.block) {
            (_, Some(block)) => Some(block.region()),
            (Target::Into(into, _) | Target::Spilling(into, _), _) => {
                Some(into.part(0, self.delivery.bytes))
            }
            _ => None,
        }
    }
}

fn cancelled() -> Fault {
    Fault::new(ErrorKind::Cancelled, "it was cancelled")
}
