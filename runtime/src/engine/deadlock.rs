//! Finding out whether held sends are part of a deadlock, and letting them go on copies if so.
//!
//! A sender whose held sends have stalled sends their receiver a *query*. Each rank passes it on to
//! the ranks that its program is waiting for. One that comes back has found a cycle, and earns the
//! sender a larger allowance. One that meets a rank that is merely busy ends there.
//!
//! A wait is only evidence, since another task of that rank may be about to receive. So the weakest
//! wait on the cycle sets how much is earned, and what was earned is forfeited as soon as the
//! receiver takes a message. The allowance is the most that was ever earned.

use std::time::Duration;

use super::Protocol;
use super::state::{Stall, Stalls};
use crate::base::{Map, Rank};
use crate::request::{OpId, Subject};
use crate::transfer::{Mode, Outbound};
use crate::wire::{Evidence, Frame, Query, Violation};

/// Queries are this far apart while they come back, and back off to the longer pause otherwise.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A test that was in vain counts as waiting for one or two of these.
const EPOCH: Duration = Duration::from_secs(1);

/// What one query earns: at most 1 MiB, 32 MiB and 2 GiB a second.
fn earnings(evidence: Evidence) -> usize {
    match evidence {
        Evidence::Faint => 2 << 10,
        Evidence::Likely => 64 << 10,
        Evidence::Sure => 4 << 20,
    }
}

impl Protocol {
    pub(super) fn watch_held_sends(&mut self, peer: Rank) {
        let due = self.port.now + SHORTEST_PAUSE;
        let Stalls { watched, next_check, .. } = &mut self.stalls;
        watched.entry(peer).or_insert_with(|| {
            *next_check = Some(next_check.map_or(due, |next| next.min(due)));
            Stall { oldest_held: None, pause: SHORTEST_PAUSE, due }
        });
    }

    #[inline]
    pub(super) fn query_stalled_sends(&mut self) {
        if self.stalls.next_check.is_some_and(|at| at <= self.port.now) {
            self.check_held_sends();
        }
    }

    #[cold]
    fn check_held_sends(&mut self) {
        let (now, mut stalled) = (self.port.now, Map::<Rank, Option<Evidence>>::default());
        self.stalls.watched.retain(|&peer, stall| {
            let oldest = self.port.oldest_held(peer);
            if stall.due <= now {
                let is_stalled = std::mem::replace(&mut stall.oldest_held, oldest) == oldest;
                stalled.extend(is_stalled.then_some((peer, None)));
                stall.pause =
                    if is_stalled { LONGEST_PAUSE.min(2 * stall.pause) } else { SHORTEST_PAUSE };
                stall.due = now + stall.pause;
            }
            oldest.is_some()
        });
        self.stalls.next_check = self.stalls.watched.values().map(|stall| stall.due).min();
        if stalled.is_empty() {
            return;
        }
        for (op, _) in self.awaited_operations() {
            if let Subject::Send(transfer) = self.port.operations.subject(op)
                && let outbound = &self.port.outbound()[transfer]
                && outbound.is_deferred
                && let Some(evidence) = stalled.get_mut(&outbound.peer)
            {
                // Other sends are allowed to wait, so their users may rely on that for a bound.
                let is_buffered = outbound.mode == Mode::Buffered;
                let most = if is_buffered { Evidence::Sure } else { Evidence::Likely };
                *evidence = Some(most).max(*evidence);
            }
        }
        for (receiver, evidence) in stalled.into_iter().filter_map(|(to, it)| Some((to, it?))) {
            self.stalls.queries_sent += 1;
            self.port.tell(receiver, Frame::Held { number: self.stalls.queries_sent, evidence });
        }
    }

    pub(super) fn on_held(&mut self, sender: Rank, number: u64, evidence: Evidence) {
        let (origin, receiver) = (sender as u32, self.port.rank as u32);
        let (taken, received) = (self.port.taken_from(sender), self.port.operations.received);
        self.pass_on(Query { origin, receiver, number, taken, received, evidence });
    }

    pub(super) fn on_query(&mut self, query: Query) -> Result<(), Violation> {
        let (origin, receiver) = (query.origin as Rank, query.receiver as Rank);
        if origin.max(receiver) >= self.port.membership.size() {
            return Err("a query about a rank that does not exist");
        }
        let latest = self.stalls.queries_seen.entry(origin).or_default();
        if query.number > *latest {
            *latest = query.number;
            if origin == self.port.rank {
                self.on_cycle(receiver, query)
            } else {
                self.pass_on(query)
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, query: Query) {
        let mut awaited = Map::<Rank, Evidence>::default();
        let mut add = |peer: Option<Rank>, evidence: Evidence| {
            // Any rank would do, the origin among them.
            let most = if peer.is_some() { Evidence::Sure } else { Evidence::Likely };
            let strongest = awaited.entry(peer.unwrap_or(query.origin as Rank));
            let strongest = strongest.or_insert(Evidence::Faint);
            *strongest = evidence.min(most).max(*strongest);
        };
        for (op, evidence) in self.awaited_operations() {
            self.each_peer_awaited_by(op, |peer| add(peer, evidence));
        }
        self.port
            .operations
            .evidence_of_probes()
            .into_iter()
            .for_each(|evidence| add(None, evidence));
        if self.is_voting() || self.remote.closing_awaits().is_some() {
            add(None, Evidence::Likely);
        }
        for (peer, evidence) in awaited {
            self.port.tell(
                peer,
                Frame::Query(Query { evidence: evidence.min(query.evidence), ..query }),
            );
        }
    }

    /// Visits `None` if any rank could end the wait.
    fn each_peer_awaited_by(&mut self, op: OpId, mut visit: impl FnMut(Option<Rank>)) {
        self.receiver()
            .pattern_awaited_by(op)
            .into_iter()
            .for_each(|pattern| visit(pattern.peer()));
        let unanswered = |transfer: &&Outbound| !transfer.is_granted();
        match self.port.operations.subject(op) {
            Subject::Send(transfer) => {
                self.port
                    .outbound()
                    .get(transfer)
                    .filter(unanswered)
                    .inspect(|it| visit(Some(it.peer)));
            }
            Subject::Collective(id) => {
                let transfers = self.port.outbound().iter().map(|(_, it)| it).filter(unanswered);
                let sends = transfers.filter_map(|it| Some((it.owner.step()?, it.peer)));
                self.collectives.awaited_by(id, sends).iter().for_each(|peer| visit(Some(peer)));
            }
            Subject::Other => {}
        }
    }

    fn awaited_operations(&mut self) -> Vec<(OpId, Evidence)> {
        let began = self.stalls.epoch_began.get_or_insert(self.port.now);
        let epochs = self.port.now.saturating_duration_since(*began).as_secs() / EPOCH.as_secs();
        if epochs > 0 {
            *began = self.port.now;
            self.port.operations.begin_epoch(epochs.min(2) as u32);
        }
        self.port.operations.awaited()
    }

    fn on_cycle(&mut self, receiver: Rank, query: Query) {
        let Some(stall) = self.stalls.watched.get_mut(&receiver) else { return };
        let findings = self.stalls.findings.entry(receiver).or_default();
        if std::mem::replace(&mut findings.taken, query.taken) != query.taken {
            findings.earned = 0;
        }
        let is_busy = std::mem::replace(&mut findings.received, query.received) != query.received;
        findings.earned += earnings(if is_busy { Evidence::Faint } else { query.evidence });
        (stall.pause, stall.due) =
            (SHORTEST_PAUSE / 2, stall.due.min(self.port.now + SHORTEST_PAUSE));
        self.stalls.next_check = self.stalls.next_check.min(Some(stall.due));
        self.port.release_held_sends(receiver, findings.earned);
    }
}
