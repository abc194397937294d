//! Matches a collective's messages, and turns every disagreement or absence into an error.
//!
//! Collectives are numbered at the call, and every message carries its sender's signature. Ranks
//! that disagree may send each other nothing at all, so one that has waited for a while sends its
//! signature by itself. A run that fails tells its partners, and they tell theirs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::executor::{Run, State};
use super::schedule::Action;
use super::{Collectives, Signature, StepOf};
use crate::error::Fault;
use crate::group::Group;
use crate::memory::Region;
use crate::protocol::{Arrival, Owner, Protocol};
use crate::wire::{self, CollectiveId, Envelope, Frame, Label};
use crate::{ErrorKind, Map, Rank};

const STALL: Duration = Duration::from_millis(500);
/// How many signatures a communicator remembers, to word the error for a rank that lags.
const HISTORY: usize = 32;

/// What is known of the collectives that are not running.
#[derive(Default)]
pub(super) struct Ledger {
    contexts: Map<u64, History>,
    /// What has come for collectives that this rank has not called yet.
    early: Map<CollectiveId, Vec<Early>>,
    early_count: usize,
    next_stall_check: Option<Instant>,
}

#[derive(Default)]
struct History {
    started: u64,
    /// The latest first, each with whether its caller has been told of a failure.
    recent: VecDeque<(Signature, bool)>,
}

enum Early {
    Message(Arrival),
    Stalled(Rank, Signature),
    Abort(Fault),
}

impl Ledger {
    pub fn begin(&mut self, context: u64, signature: Signature, now: Instant) -> CollectiveId {
        let history = self.contexts.entry(context).or_default();
        history.recent.truncate(HISTORY - 1);
        history.recent.push_front((signature, false));
        history.started += 1;
        self.next_stall_check.get_or_insert(now + STALL);
        CollectiveId { context, sequence: history.started - 1 }
    }

    fn has_begun(&self, id: CollectiveId) -> bool {
        self.contexts.get(&id.context).is_some_and(|history| id.sequence < history.started)
    }

    fn record(&mut self, id: CollectiveId) -> Option<&mut (Signature, bool)> {
        let history = self.contexts.get_mut(&id.context)?;
        history.recent.get_mut(history.started.checked_sub(id.sequence + 1)? as usize)
    }

    fn keep(&mut self, id: CollectiveId, early: Early) {
        self.early.entry(id).or_default().push(early);
        self.early_count += 1;
    }

    fn take_early(&mut self, id: CollectiveId) -> Vec<Early> {
        let early = self.early.remove(&id).unwrap_or_default();
        self.early_count -= early.len();
        early
    }
}

impl Collectives {
    /// The id that the communicator's next collective will have, on every rank.
    pub fn next_id(&self, context: u64) -> CollectiveId {
        let sequence = self.ledger.contexts.get(&context).map_or(0, |history| history.started);
        CollectiveId { context, sequence }
    }

    /// How many messages wait for their collective to be called.
    pub fn early(&self) -> usize {
        self.ledger.early_count
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.ledger.next_stall_check.filter(|_| !self.is_idle())
    }
}

impl Run {
    /// The receive that a message is for, and its memory.
    fn receive_for(&self, peer: Rank, index: u32) -> Option<(u32, Region)> {
        let step = *self.call.schedule.partners.get(&peer)?.receives.get(index as usize)?;
        let Action::Receive { into } = self.action(step) else { return None };
        Some((step, self.region(into)))
    }

    fn awaits(&self, peer: Rank) -> bool {
        let mut steps =
            self.call.schedule.partners.get(&peer).into_iter().flat_map(|p| &p.receives);
        steps.any(|&step| {
            matches!(self.states[step as usize], State::Blocked(_, None) | State::Posted)
        })
    }

    fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.call.schedule.partners.keys().copied().filter(|&peer| self.awaits(peer))
    }
}

fn identify(envelope: &Envelope) -> (CollectiveId, u32, Signature) {
    let Label::Step { sequence, index, signature } = envelope.label else {
        unreachable!("users' messages go to the matcher");
    };
    (CollectiveId { context: envelope.context, sequence }, index, signature)
}

impl Protocol {
    /// Gives a message to its step, if that is waiting for just this one.
    pub fn claim_for_step(&mut self, peer: Rank, envelope: &Envelope) -> Option<(Region, Owner)> {
        let (id, index, signature) = identify(envelope);
        let key = *self.collectives.running.get(&id)?;
        let run = &mut self.collectives.runs[key];
        let (step, into) = run.receive_for(peer, index)?;
        let state = &mut run.states[step as usize];
        let fits = run.call.signature.difference(&signature).is_none()
            && envelope.len == into.len() as u64;
        if !(fits && matches!(state, State::Posted)) {
            return None;
        }
        *state = State::Started;
        run.under_way += 1;
        Some((into, Owner::Step(StepOf { run: key, step })))
    }

    /// Deals with a message that no step was waiting for: it is early, late or wrong.
    pub fn keep_for_step(&mut self, arrival: Arrival) {
        let (peer, (id, index, signature)) = (arrival.peer, identify(&arrival.envelope));
        if !self.collectives.ledger.has_begun(id) && self.is_open() {
            return self.collectives.ledger.keep(id, Early::Message(arrival));
        }
        let Some(key) = self.compare(peer, id, signature) else { return self.discard(arrival) };
        let (run, sent) = (&mut self.collectives.runs[key], arrival.envelope.len);
        let what = match run.receive_for(peer, index) {
            Some((step, into)) => match &mut run.states[step as usize] {
                State::Blocked(_, held @ None) if sent == into.len() as u64 => {
                    return *held = Some(Box::new(arrival));
                }
                _ => format!("sent {sent} bytes where {} were expected", into.len()),
            },
            None => format!("sent {sent} bytes that were not expected"),
        };
        let what = format_args!("{what}: the ranks disagree on a count");
        self.fail_and_end(key, self.membership.blame(peer, ErrorKind::Mismatch, what));
        self.discard(arrival);
    }

    pub fn on_stalled(&mut self, peer: Rank, id: CollectiveId, signature: Signature) {
        if self.collectives.ledger.has_begun(id) {
            self.compare(peer, id, signature);
        } else {
            self.collectives.ledger.keep(id, Early::Stalled(peer, signature));
        }
    }

    pub fn on_ended(&mut self, peer: Rank, id: CollectiveId, signature: Option<Signature>) {
        let Some(key) = self.healthy_run(id) else { return };
        let run = &self.collectives.runs[key];
        let unsent = || {
            let what =
                "finished this collective without sending its part: the ranks disagree on it";
            run.awaits(peer).then(|| self.membership.blame(peer, ErrorKind::Mismatch, what))
        };
        let differs = signature.and_then(|theirs| self.mismatch(run.call.signature, peer, theirs));
        if let Some(fault) = differs.or_else(unsent) {
            self.fail_and_end(key, fault);
        }
    }

    pub fn on_abort(&mut self, id: CollectiveId, fault: Fault) {
        if let Some(key) = self.healthy_run(id) {
            self.fail_and_end(key, fault);
        } else if !self.collectives.ledger.has_begun(id) {
            self.collectives.ledger.keep(id, Early::Abort(fault));
        }
    }

    /// Checks a peer's signature. Returns the run if it is under way and they agree, and otherwise
    /// makes sure that the peer doesn't wait for it.
    fn compare(&mut self, peer: Rank, id: CollectiveId, theirs: Signature) -> Option<usize> {
        if let Some(key) = self.healthy_run(id) {
            let ours = self.collectives.runs[key].call.signature;
            let Some(fault) = self.mismatch(ours, peer, theirs) else { return Some(key) };
            self.fail_and_end(key, fault);
        }
        if !self.collectives.ledger.has_begun(id) {
            return None;
        }
        let record = self.collectives.ledger.record(id).copied();
        self.tell(peer, Frame::Ended { collective: id, signature: record.map(|record| record.0) });
        if let Some((ours, false)) = record
            && let Some(fault) = self.mismatch(ours, peer, theirs)
        {
            self.note_unreported(ours.kind.name(), fault);
        }
        None
    }

    fn mismatch(&self, ours: Signature, peer: Rank, theirs: Signature) -> Option<Fault> {
        let (what, me) = (ours.difference(&theirs)?, self.membership.name(self.rank));
        let what =
            format_args!("called {theirs}, but {me} called {ours}: they disagree on the {what}");
        Some(self.membership.blame(peer, ErrorKind::Mismatch, what))
    }

    fn healthy_run(&self, id: CollectiveId) -> Option<usize> {
        let key = *self.collectives.running.get(&id)?;
        self.collectives.runs[key].fault.is_none().then_some(key)
    }

    /// Acts on what happened before a run began.
    pub(super) fn catch_up(&mut self, key: usize) {
        let id = self.collectives.runs[key].id;
        self.replay_early(id);
        if self.membership.has_departures() {
            self.fail_if_hopeless(key);
        }
    }

    fn replay_early(&mut self, id: CollectiveId) {
        if self.collectives.ledger.early_count == 0 {
            return;
        }
        for early in self.collectives.ledger.take_early(id) {
            match early {
                Early::Message(arrival) => self.keep_for_step(arrival),
                Early::Stalled(peer, signature) => self.on_stalled(peer, id, signature),
                Early::Abort(fault) => self.on_abort(id, fault),
            }
        }
    }

    /// Uses up a collective's number without running it, so that the ranks stay in step and none
    /// waits for this one.
    pub fn refuse_collective(
        &mut self,
        group: &Group,
        signature: Signature,
        fault: Fault,
    ) -> Fault {
        let id = self.collectives.ledger.begin(group.context, signature, self.now);
        let what = format_args!("could not start it: {}", fault.cause);
        let told = self.membership.blame(self.rank, ErrorKind::Mismatch, what);
        self.abort(id, group.peers().iter().copied(), &told);
        self.replay_early(id);
        fault
    }

    /// Fails a run. It ends once its steps that are under way have.
    pub(super) fn fail_run(&mut self, key: usize, fault: Fault) {
        let run = &mut self.collectives.runs[key];
        if run.fault.is_some() {
            return;
        }
        run.fault = Some(fault.clone());
        let states: Vec<_> =
            run.states.iter_mut().map(|s| std::mem::replace(s, State::Started)).collect();
        let (id, schedule) = (run.id, run.call.schedule.clone());
        self.abort(id, schedule.partners.keys().copied(), &fault);
        for state in states {
            if let State::Blocked(_, Some(arrival)) = state {
                self.discard(*arrival);
            }
        }
    }

    fn fail_and_end(&mut self, key: usize, fault: Fault) {
        self.fail_run(key, fault);
        self.end_run_if_over(key);
    }

    fn abort(&mut self, id: CollectiveId, peers: impl Iterator<Item = Rank>, fault: &Fault) {
        if let Some((_, failed)) = self.collectives.ledger.record(id) {
            *failed = true;
        }
        let (kind, peer, cause) =
            (fault.kind, fault.peer.map(|p| p as u32), wire::clip(&fault.cause));
        for partner in peers {
            self.tell(partner, Frame::Abort { collective: id, kind, peer, cause });
        }
    }

    pub fn fail_hopeless_collectives(&mut self) {
        for key in self.collectives.runs.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.fail_if_hopeless(key);
        }
    }

    fn fail_if_hopeless(&mut self, key: usize) {
        let run = &self.collectives.runs[key];
        let absent = || {
            let peer = run.awaited().find(|&peer| !self.membership.is_active(peer))?;
            Some(self.membership.blame(
                peer,
                ErrorKind::PeerLeft,
                "has left the job without joining it",
            ))
        };
        if let Some(fault) = self.membership.loss_in(&run.call.group).or_else(absent) {
            self.fail_and_end(key, fault);
        }
    }

    pub fn discard_unstarted_collectives(&mut self) {
        self.collectives.ledger.early_count = 0;
        for early in std::mem::take(&mut self.collectives.ledger.early).into_values().flatten() {
            if let Early::Message(arrival) = early {
                self.discard(arrival);
            }
        }
    }

    #[inline]
    pub fn report_stalled_collectives(&mut self) {
        let now = self.now;
        if self.collectives.ledger.next_stall_check.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut notices = Vec::new();
        for (_, run) in &mut self.collectives.runs {
            if run.quiet_since.take_if(|since| *since + STALL <= now).is_some() {
                let notice = Frame::Stalled { collective: run.id, signature: run.call.signature };
                notices.extend(run.awaited().map(|peer| (peer, notice)));
            }
        }
        let quiet = self.collectives.runs.iter().filter_map(|(_, run)| run.quiet_since);
        self.collectives.ledger.next_stall_check = quiet.min().map(|since| since + STALL);
        for (peer, notice) in notices {
            self.tell(peer, notice);
        }
    }
}
