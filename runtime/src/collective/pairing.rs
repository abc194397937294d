//! Finding calls that have the same signature on every rank, or meet none, and still don't belong
//! together: those that threads race to start, and those that only some ranks make.
//!
//! A call that is repeated after a timeout is found by its signature, which the call table marks.

use super::Executor;
use super::executor::Caller;
use crate::base::{ErrorKind, Fault, Rank};
use crate::request::OpId;
use crate::wire::{Kind, Signature};

impl Executor<'_> {
    /// Fails the collectives like this one in which other threads are blocked, and says why.
    #[inline]
    pub(super) fn fail_rivals(&mut self, context: u64, signature: Signature) -> Option<Fault> {
        // It doesn't matter which barrier meets which.
        if self.collectives.is_idle() || signature.kind == Kind::Barrier {
            return None;
        }
        let caller = Caller::current();
        let rivals = self.collectives.runs.iter().filter(|(_, run)| {
            run.caller != caller
                && self.port.operations.is_blocking(run.op)
                && (run.id.context, run.call.schedule.signature) == (context, signature)
        });
        let rivals: Vec<_> = rivals.map(|(key, _)| key).collect();
        let what = format_args!(
            "called {signature} on two threads at once, so the ranks may pair the calls up \
             differently; give each thread a duplicate of the communicator"
        );
        let fault = rivals
            .first()
            .map(|_| self.port.membership.blame(self.port.rank, ErrorKind::Mismatch, what))?;
        rivals.into_iter().for_each(|key| self.fail_and_end(key, fault.clone()));
        Some(fault)
    }

    /// Looks again as a thread blocks, since its rival may have been between starting and blocking.
    #[inline]
    pub fn check_for_rivals(&mut self, op: OpId) {
        if self.collectives.runs.len() > 1
            && let Some(id) = self.port.operations.subject(op).collective()
            && let Some(&key) = self.collectives.running.get(&id)
            && let run = &self.collectives.runs[key]
            && run.caller == Caller::current()
            && let Some(fault) = self.fail_rivals(id.context, run.call.schedule.signature)
        {
            self.fail_and_end(key, fault);
        }
    }

    /// Notes a collective that has ended well here, and that the departing peer never called.
    pub fn check_for_lone_collective(&mut self, peer: Rank) {
        if let Some(kind) = self.port.links.steps(peer).and_then(|steps| steps.unsettled())
            && self.collectives.lone.is_none()
        {
            let (name, me) = (kind.name(), self.port.membership.name(self.port.rank));
            let what = match kind {
                Kind::Exchange | Kind::ExchangeAlloc => format!(
                    "left without taking its block of an {name} from {me}: they disagree on the \
                     neighbours, or on the number of calls"
                ),
                _ => format!("left the job without calling the {name} that {me} called"),
            };
            self.collectives.lone =
                Some(self.port.membership.blame(peer, ErrorKind::Mismatch, what));
        }
    }
}
