//! The one warning about messages that no receive took.
//!
//! A receiver answers for those that it reads before it is done, and a sender for the rest.

use super::{Arrival, Port};
use crate::base::Rank;
use crate::request::Callback;
use crate::wire::Label;

#[derive(Default)]
pub(super) struct Unreceived {
    count: u64,
    /// Describes the first.
    first: Option<String>,
}

impl Port {
    pub fn discard_unreceived(&mut self, arrival: Arrival) {
        if self.membership.is_done() {
            return;
        }
        let Arrival { peer, envelope, .. } = arrival;
        tracing::warn!(peer, ?envelope, "a message was never received");
        self.unreceived.count += 1;
        if let (None, Label::Tagged { tag, .. }) = (&self.unreceived.first, envelope.label) {
            let sender = self.membership.name(peer);
            self.unreceived.first = Some(format!("one from {sender} with tag {tag}"));
        }
        let is_announced = arrival.is_announced();
        self.discard(arrival);
        if is_announced && self.membership.is_reachable(peer) {
            self.confirm_before_leaving(peer);
        }
    }

    /// Notes a send that has completed, and that its receiver left too soon to read.
    pub(super) fn note_unreceived_by(&mut self, receiver: Rank) {
        self.unreceived.count += 1;
        if self.unreceived.first.is_none() {
            let receiver = self.membership.name(receiver);
            self.unreceived.first = Some(format!("one to {receiver}, which had left"));
        }
    }

    /// After a failure, such messages are to be expected.
    pub fn warn_of_unreceived(&mut self) {
        let Unreceived { count, first: Some(first) } = std::mem::take(&mut self.unreceived) else {
            return;
        };
        if self.membership.has_seen_failure() {
            return;
        }
        let what = match count {
            1 => format!("a message was never received: {first}"),
            _ => format!("{count} messages were never received, such as {first}"),
        };
        let line = format!("rankwire: warning: rank {}: {what}\n", self.rank);
        self.operations.callbacks.push(Callback::Run(Box::new(move || eprint!("{line}"))));
    }
}
