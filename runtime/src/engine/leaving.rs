//! This rank's way out, with `shutdown` or without.
//!
//! 1. It takes no new operations, declines what it will never receive, and finishes its collectives
//!    and its accesses to windows.
//! 2. It says goodbye on every link. The farewells prove that its envelopes were read, so the news
//!    that it is *leaving* can't overtake one of them on the control channel.
//! 3. It is *done* when its last transfer has ended and its last large byte has an ack. Closing
//!    its sockets can then lose nothing. In `shutdown`, it first serves its windows until all peers
//!    have released them, and waits to hear whether they called the collectives that it did.
//! 4. `shutdown` goes on until every peer is done or lost.

use super::Protocol;
use crate::base::{Rank, Stage, Standing};
use crate::membership::{Phase, closed};
use crate::peer::Link;
use crate::request::{Callback, OpId};

impl Protocol {
    pub fn on_done_reported(&mut self) {
        self.port.membership.phase = Phase::Reported;
    }

    pub fn start_leaving(&mut self) {
        self.port.observer.note_call(crate::observe::Call::Step);
        if self.port.membership.is_open() {
            self.port.membership.begin_leaving();
            self.receiver().discard_all_unreceived();
            self.executor().discard_unstarted_collectives();
        }
    }

    pub fn shutdown(&mut self) -> OpId {
        self.start_leaving();
        let op = self.port.operations.start();
        self.leaving.shutdowns.push(op);
        self.port.membership.is_shutting_down = true;
        op
    }

    /// Leaves because the process is ending, so that no receive can be collected any more.
    pub fn exit(&mut self) -> OpId {
        self.start_leaving();
        self.receiver().withdraw_all(|_, _, _| Some(closed()));
        let op = self.port.operations.start();
        self.leaving.exits.push(op);
        op
    }

    #[inline]
    pub(super) fn continue_leaving(&mut self) {
        if !self.port.membership.is_open() {
            self.take_next_steps_out();
        }
    }

    #[cold]
    fn take_next_steps_out(&mut self) {
        if self.port.membership.phase == Phase::Finishing
            && self.collectives.is_idle()
            && self.remote.is_idle()
            && !self.is_voting()
        {
            self.port.membership.phase = Phase::SayingGoodbye;
            for peer in self.port.links.open().map(|(peer, _)| peer).collect::<Vec<_>>() {
                self.port.confirm_before_leaving(peer);
            }
        }
        let confirmed = |this: &Self| this.port.links.open().all(|(_, link)| link.goodbyes == 0);
        let mut stage = None;
        if self.port.membership.phase == Phase::SayingGoodbye && confirmed(self) {
            self.port.membership.phase = Phase::Leaving;
            self.on_standing(self.port.rank, Standing::Leaving);
            stage = Some(Stage::Leaving);
        }
        if self.port.membership.phase == Phase::Leaving {
            let owed = self.port.links.open().filter(|(_, link)| link.owes_credits());
            for peer in owed.map(|(peer, _)| peer).collect::<Vec<_>>() {
                self.port.confirm_before_leaving(peer);
            }
        }
        if self.port.membership.phase == Phase::Leaving && self.is_drained() && confirmed(self) {
            self.port.warn_of_unreceived();
            self.port.membership.phase = Phase::Done;
            self.port.membership.ignore_broken_links();
            stage = Some(Stage::Done);
        }
        self.port.operations.callbacks.extend(stage.map(Callback::Report));
        if self.port.membership.phase != Phase::Reported {
            return;
        }
        while let Some(op) = self.leaving.exits.pop() {
            self.port.part_ended(op, Ok(()));
        }
        if self.port.membership.all_gone_but(self.port.rank) {
            while let Some(op) = self.leaving.shutdowns.pop() {
                let lone = self
                    .collectives
                    .lone
                    .take()
                    .filter(|_| !self.port.membership.has_seen_failure());
                let unreported = self.take_unreported().or(lone);
                self.port.part_ended(
                    op,
                    self.port.membership.first_loss().or(unreported).map_or(Ok(()), Err),
                );
            }
        }
    }

    fn is_drained(&self) -> bool {
        let owes_count = |(peer, link): (Rank, &Link)| {
            link.steps.unsettled().is_some() && self.port.membership.is_active(peer)
        };
        let stays = !self.leaving.shutdowns.is_empty()
            && (self.remote.has_windows() || self.port.links.open().any(owes_count));
        !(self.remote.has_work()
            || !self.port.ended.chunks.is_empty()
            || stays
            || self.queues.has_posted())
            && self.port.has_delivered_bulk()
            && self.port.links.open().all(|(_, link)| !link.reader.is_filling())
    }
}
