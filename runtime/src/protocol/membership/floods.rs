//! Ranks that have passed a hard limit with messages that nobody receives.
//!
//! The flooder sends that receiver no more messages. Those that it has sent are still delivered,
//! and after them a receive from it fails. Collectives and all other ranks go on.

use crate::error::Fault;
use crate::protocol::Protocol;
use crate::wire::{self, Frame};
use crate::{ErrorKind, Map, Rank};

#[derive(Default)]
pub(super) struct Floods {
    /// By the receiver that this rank has flooded.
    pub caused: Map<Rank, Fault>,
    /// By the flooder.
    pub suffered: Map<Rank, Fault>,
}

impl Floods {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.caused.is_empty() && self.suffered.is_empty()
    }
}

impl Protocol {
    pub(in crate::protocol) fn stop_flood(&mut self, receiver: Rank, excess: &str) -> Fault {
        let (sender, name) = (self.membership.name(self.rank), self.membership.name(receiver));
        let cause = format!("{sender} has flooded {name}, which has yet to receive {excess}");
        self.tell(receiver, Frame::Flooded { cause: wire::clip(&cause) });
        let fault = Fault::about(Some(receiver), ErrorKind::Limit, cause);
        self.membership.note_failure();
        self.membership.floods.caused.insert(receiver, fault.clone());
        fault
    }

    pub(in crate::protocol) fn on_flooded(&mut self, sender: Rank, cause: &str) {
        let fault = Fault::about(Some(sender), ErrorKind::Limit, cause);
        self.membership.note_failure();
        if self.membership.floods.suffered.insert(sender, fault).is_none() {
            self.fail_hopeless_receives();
        }
    }
}
