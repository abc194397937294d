//! This rank's way out, with `shutdown` or without.
//!
//! 1. It takes no new operations, declines what it will never receive, and finishes its collectives
//!    and its accesses to windows.
//! 2. It says goodbye on every link. The farewells prove that its envelopes were read, so the news
//!    that it is *leaving* can't overtake one of them on the control channel.
//! 3. It is *done* when its last transfer has ended and its last large byte has a receipt. Closing
//!    its sockets can then lose nothing. In `shutdown`, it first serves its windows until all peers
//!    have released them, and waits to hear whether they called the collectives that it did.
//! 4. `shutdown` goes on until every peer is done or lost.

use super::link::Link;
use super::{Chore, OpId, Protocol};
use crate::error::Fault;
use crate::node::{Stage, Standing};
use crate::observe::Call;
use crate::wire::Frame;
use crate::{ErrorKind, Rank};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Open,
    Finishing,
    SayingGoodbye,
    Leaving,
    Done,
    /// The control channel has been told, so the process may end.
    Reported,
}

#[derive(Default)]
pub(super) struct Leaving {
    phase: Phase,
    /// Operations that end once this rank is done.
    exits: Vec<OpId>,
    /// Operations that end once all ranks are.
    shutdowns: Vec<OpId>,
}

impl Protocol {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.leaving.phase == Phase::Open
    }

    pub fn is_done(&self) -> bool {
        self.leaving.phase >= Phase::Done
    }

    /// False for a rank that is leaving without `shutdown`, which peers could otherwise keep for ever.
    pub fn serves_large_accesses(&self) -> bool {
        self.leaving.phase < Phase::SayingGoodbye
            || (!self.leaving.shutdowns.is_empty() && !self.is_done())
    }

    pub fn on_done_reported(&mut self) {
        self.leaving.phase = Phase::Reported;
    }

    /// Whether nobody needs this rank to answer any more.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.leaving.phase == Phase::Reported && self.membership.all_gone_but(self.rank)
    }

    #[inline]
    pub fn check_open(&self) -> Result<(), Fault> {
        if self.is_open() { Ok(()) } else { Err(closed()) }
    }

    pub fn start_leaving(&mut self) {
        self.observer.note_call(Call::Step);
        if self.is_open() {
            self.leaving.phase = Phase::Finishing;
            for arrival in std::mem::take(&mut self.unexpected).into_values() {
                self.discard_unreceived(arrival);
            }
            self.discard_unstarted_collectives();
        }
    }

    pub fn shutdown(&mut self) -> OpId {
        self.start_leaving();
        let op = self.operations.start();
        self.leaving.shutdowns.push(op);
        op
    }

    /// Leaves because the process is ending, so that no receive can be collected any more.
    pub fn exit(&mut self) -> OpId {
        self.start_leaving();
        self.withdraw_receives(|_, _, _| Some(closed()));
        let op = self.operations.start();
        self.leaving.exits.push(op);
        op
    }

    /// Makes sure that the peer reads what it has just been sent before it hears that we are done.
    pub(super) fn confirm_before_leaving(&mut self, peer: Rank) {
        if self.leaving.phase >= Phase::SayingGoodbye {
            let link = self.links.get(peer);
            link.goodbyes += 1;
            // Credits that never come back tell the peer that a message was never read.
            link.append_receipt();
            let steps_taken =
                Some(link.steps.taken).filter(|_| !self.membership.has_seen_failure());
            self.links.send(peer, Frame::Goodbye { steps_taken });
        }
    }

    #[inline]
    pub(super) fn continue_leaving(&mut self) {
        if !self.is_open() {
            self.take_next_steps_out();
        }
    }

    #[cold]
    fn take_next_steps_out(&mut self) {
        if self.leaving.phase == Phase::Finishing
            && self.collectives.is_idle()
            && self.remote.is_idle()
            && !self.is_voting()
        {
            self.leaving.phase = Phase::SayingGoodbye;
            for peer in self.links.open().map(|(peer, _)| peer).collect::<Vec<_>>() {
                self.confirm_before_leaving(peer);
            }
        }
        let confirmed = |this: &Self| this.links.open().all(|(_, link)| link.goodbyes == 0);
        let mut stage = None;
        if self.leaving.phase == Phase::SayingGoodbye && confirmed(self) {
            self.leaving.phase = Phase::Leaving;
            self.on_standing(self.rank, Standing::Leaving);
            stage = Some(Stage::Leaving);
        }
        if self.leaving.phase == Phase::Leaving {
            let owed = self.links.open().filter(|(_, link)| link.owes_credits());
            for peer in owed.map(|(peer, _)| peer).collect::<Vec<_>>() {
                self.confirm_before_leaving(peer);
            }
        }
        if self.leaving.phase == Phase::Leaving && self.is_drained() && confirmed(self) {
            self.warn_of_unreceived();
            self.leaving.phase = Phase::Done;
            self.membership.ignore_broken_links();
            stage = Some(Stage::Done);
        }
        self.operations.chores.extend(stage.map(Chore::Report));
        if self.leaving.phase != Phase::Reported {
            return;
        }
        while let Some(op) = self.leaving.exits.pop() {
            self.part_ended(op, Ok(()));
        }
        if self.membership.all_gone_but(self.rank) {
            while let Some(op) = self.leaving.shutdowns.pop() {
                let lone =
                    self.collectives.lone.take().filter(|_| !self.membership.has_seen_failure());
                let unreported = self.operations.take_unreported().or(lone);
                self.part_ended(
                    op,
                    self.membership.first_loss().or(unreported).map_or(Ok(()), Err),
                );
            }
        }
    }

    fn is_drained(&self) -> bool {
        let owes_count = |(peer, link): (Rank, &Link)| {
            link.steps.unsettled().is_some() && self.membership.is_active(peer)
        };
        let stays = !self.leaving.shutdowns.is_empty()
            && (self.remote.has_windows() || self.links.open().any(owes_count));
        !(self.is_moving_bulk() || self.remote.has_work() || stays)
            && self.posted.is_empty()
            && self.paths.iter().all(|path| path.outgoing.peers().next().is_none())
            && self.links.open().all(|(_, link)| !link.reader.is_filling())
    }
}

#[cold]
fn closed() -> Fault {
    Fault::new(ErrorKind::Closed, "this rank has shut down")
}
