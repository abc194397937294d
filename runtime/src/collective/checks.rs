//! Matches a collective's messages, and turns every disagreement or absence into an error.
//!
//! Collectives are numbered at the call, and every message carries its sender's signature. Ranks
//! that disagree may send each other nothing at all, so one that has waited for a while sends its
//! signature by itself. A run that fails tells its partners, and they tell theirs.

use std::time::Instant;

use super::executor::{Run, STALL, State};
use super::history::Unexpected;
use super::place::Area;
use super::schedule::{Action, StepId};
use super::{Collectives, Executor, Place};
use crate::base::{CollectiveId, ErrorKind, Fault, Group, Rank, Region};
use crate::request::{Owner, StepOf};
use crate::transfer::Arrival;
use crate::wire::{self, Envelope, Frame, Label, Signature};

impl Collectives {
    /// The id that the communicator's next collective will have, on every rank.
    pub fn next_id(&self, context: u64) -> CollectiveId {
        CollectiveId { context, sequence: self.calls.started(context) }
    }

    /// How many of the peer's messages wait for their collective to be called.
    pub fn early_from(&self, peer: Rank) -> usize {
        self.calls.early_from(peer)
    }

    /// Notes that the program has waited for the collective, and has then dropped it.
    pub fn note_given_up(&mut self, id: CollectiveId) {
        self.calls.note_given_up(id);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_stall_check.filter(|_| !self.is_idle())
    }
}

impl Run {
    /// The receive that a message is for, and its place.
    fn receive_for(&self, peer: Rank, index: u32) -> Option<(StepId, Place)> {
        let step = *self.call.schedule.partners.get(&peer)?.receives.get(index as usize)?;
        let Action::Receive { into } = self.action(step) else { return None };
        Some((step, into))
    }

    fn receives_from(&self, peer: Rank) -> &[StepId] {
        self.call.schedule.partners.get(&peer).map_or(&[], |partner| &partner.receives)
    }

    fn awaits(&self, peer: Rank) -> bool {
        self.receives_from(peer).iter().any(|&step| {
            matches!(self.states[step as usize], State::Blocked(_, None) | State::Posted)
        })
    }

    pub(super) fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.call.schedule.partners.keys().copied().filter(|&peer| self.awaits(peer))
    }
}

fn identify(envelope: &Envelope) -> (CollectiveId, u32, Signature) {
    let Label::Step { sequence, index, signature } = envelope.label else {
        unreachable!("users' messages go to the matcher");
    };
    (CollectiveId { context: envelope.context, sequence }, index, signature)
}

fn fits(place: Place, len: u64) -> bool {
    len == place.len as u64 || matches!(place.area, Area::Found(_))
}

impl Executor<'_> {
    /// Gives a message to its step, if that is waiting for just this one.
    pub fn claim_for_step(&mut self, peer: Rank, envelope: &Envelope) -> Option<(Region, Owner)> {
        let (id, index, signature) = identify(envelope);
        let key = *self.collectives.running.get(&id)?;
        let run = &mut self.collectives.runs[key];
        let (step, into) = run.receive_for(peer, index)?;
        let wanted = matches!(run.states[step as usize], State::Posted)
            && fits(into, envelope.len)
            && run.signature().difference(&signature).is_none();
        if !wanted {
            return None;
        }
        run.states[step as usize] = State::Started;
        run.under_way += 1;
        let step = StepOf { run: key, step };
        Some((self.make_room_for_step(step, into, peer, envelope.len)?, Owner::Step(step)))
    }

    /// Deals with a message that no step was waiting for: it is early, late or wrong.
    pub fn keep_for_step(&mut self, arrival: Arrival) {
        let (peer, (id, index, signature)) = (arrival.peer, identify(&arrival.envelope));
        if self.is_yet_to_come(id) {
            return self.collectives.calls.keep(id, Unexpected::Message(arrival));
        }
        let sent = arrival.envelope.len;
        let Some(key) = self.compare(peer, id, signature) else {
            self.note_stray_message(peer, id, sent);
            return self.port.discard(arrival);
        };
        let run = &mut self.collectives.runs[key];
        let fault = match run.receive_for(peer, index) {
            Some((step, into)) => match &mut run.states[step as usize] {
                State::Blocked(_, held @ None) if fits(into, sent) => {
                    return *held = Some(Box::new(arrival));
                }
                _ => {
                    let (me, element) =
                        (self.port.membership.name(self.port.rank), run.signature().element);
                    let (sent, len) = (element.amount(sent), element.amount(into.len as u64));
                    let what = format_args!(
                        "sent {sent} where {me} expected {len}: they disagree on a count"
                    );
                    self.port.membership.blame(peer, ErrorKind::Mismatch, what)
                }
            },
            None => self.unexpected_message(peer, signature, sent),
        };
        self.fail_and_end(key, fault);
        self.port.discard(arrival);
    }

    /// A message came for a collective that has ended here, and that may have seemed to go well.
    fn note_stray_message(&mut self, peer: Rank, id: CollectiveId, sent: u64) {
        if let Some(&mut (ours, false)) = self.collectives.calls.record(id) {
            let fault = self.unexpected_message(peer, ours, sent);
            self.tell_abort(id, peer, &fault);
            self.port.membership.note_failure();
            self.port.operations.note_unreported(ours.kind.name(), fault);
        }
    }

    fn unexpected_message(&self, peer: Rank, signature: Signature, sent: u64) -> Fault {
        let (me, sent) =
            (self.port.membership.name(self.port.rank), signature.element.amount(sent));
        let what =
            format_args!("sent {sent} that {me} did not expect: they disagree on the neighbours");
        self.port.membership.blame(peer, ErrorKind::Mismatch, what)
    }

    /// The peer waits for some of the `expects` messages that it thinks this rank sends it.
    pub fn on_stalled(&mut self, peer: Rank, id: CollectiveId, signature: Signature, expects: u32) {
        if self.is_yet_to_come(id) {
            return self.collectives.calls.keep(id, Unexpected::Stalled(peer, signature, expects));
        }
        let Some(key) = self.compare(peer, id, signature) else { return };
        let partners = &self.collectives.runs[key].call.schedule.partners;
        let sends = partners.get(&peer).map_or(0, |partner| partner.sends);
        if sends < expects {
            let me = self.port.membership.name(self.port.rank);
            let what = format_args!(
                "expects {expects} blocks where {me} sends {sends}: they disagree on the neighbours"
            );
            let fault = self.port.membership.blame(peer, ErrorKind::Mismatch, what);
            self.tell_abort(id, peer, &fault);
            self.fail_and_end(key, fault);
        }
    }

    pub fn on_ended(&mut self, peer: Rank, id: CollectiveId, signature: Option<Signature>) {
        let Some(key) = self.healthy_run(id) else { return };
        let run = &self.collectives.runs[key];
        let what = match signature {
            Some(_) => "ended it without sending its part: the ranks disagree on the neighbours",
            None => "will not send its part: it has freed the communicator, or is far ahead",
        };
        let unsent = || {
            run.awaits(peer).then(|| self.port.membership.blame(peer, ErrorKind::Mismatch, what))
        };
        let differs = signature.and_then(|theirs| self.mismatch(run.signature(), peer, theirs));
        if let Some(fault) = differs.or_else(unsent) {
            self.fail_and_end(key, fault);
        }
    }

    pub fn on_abort(&mut self, from: Rank, id: CollectiveId, fault: Fault) {
        if let Some(key) = self.healthy_run(id) {
            self.fail_and_end(key, fault);
        } else if self.is_yet_to_come(id) {
            // This rank may never call it, and a sender can't end until its message is let go.
            let mut first = None;
            for early in self.collectives.calls.take_early(id) {
                match early {
                    Unexpected::Message(arrival) => {
                        self.tell_abort(id, arrival.peer, &fault);
                        self.port.discard(arrival);
                    }
                    Unexpected::Stalled(peer, ..) => self.tell_abort(id, peer, &fault),
                    Unexpected::Abort(..) => first = Some(early),
                }
            }
            self.collectives.calls.keep(id, first.unwrap_or(Unexpected::Abort(from, fault)));
        }
    }

    /// Whether this rank may still call the collective.
    fn is_yet_to_come(&mut self, id: CollectiveId) -> bool {
        self.port.membership.is_open()
            && !self.collectives.calls.has_begun(id)
            && !self.collectives.running.contains_key(&id)
            && self.port.membership.contexts.may_be_used(id.context)
    }

    /// Checks a peer's signature for a collective that is not yet to come. Returns the run if it is
    /// under way and they agree, and otherwise makes sure that the peer doesn't wait for it.
    fn compare(&mut self, peer: Rank, id: CollectiveId, theirs: Signature) -> Option<usize> {
        if let Some(key) = self.healthy_run(id) {
            let ours = self.collectives.runs[key].signature();
            let Some(fault) = self.mismatch(ours, peer, theirs) else { return Some(key) };
            self.tell_abort(id, peer, &fault);
            self.fail_and_end(key, fault);
            return None;
        }
        if !self.port.membership.is_open()
            && self.port.membership.contexts.exists(id.context)
            && !self.collectives.calls.has_begun(id)
        {
            // The news that this rank is leaving may itself wait for a collective with that peer.
            self.tell_abort(id, peer, &self.absence(self.port.rank));
            return None;
        }
        let record = self.collectives.calls.record(id).copied();
        self.port
            .tell(peer, Frame::Ended { collective: id, signature: record.map(|record| record.0) });
        if let Some((ours, false)) = record
            && let Some(fault) = self.mismatch(ours, peer, theirs)
        {
            self.mark_failed(id);
            self.port.operations.note_unreported(ours.kind.name(), fault);
        }
        None
    }

    fn mismatch(&self, ours: Signature, peer: Rank, theirs: Signature) -> Option<Fault> {
        let (what, me) = (ours.difference(&theirs)?, self.port.membership.name(self.port.rank));
        let what =
            format_args!("called {theirs}, but {me} called {ours}: they disagree on the {what}");
        Some(self.port.membership.blame(peer, ErrorKind::Mismatch, what))
    }

    fn healthy_run(&self, id: CollectiveId) -> Option<usize> {
        let key = *self.collectives.running.get(&id)?;
        self.collectives.runs[key].fault.is_none().then_some(key)
    }

    /// Acts on what happened before a run began.
    pub(super) fn catch_up(&mut self, key: usize) {
        let id = self.collectives.runs[key].id;
        self.replay_early(id);
        if self.port.membership.has_trouble() {
            self.fail_if_hopeless(key);
        }
    }

    fn replay_early(&mut self, id: CollectiveId) {
        if !self.collectives.calls.has_early() {
            return;
        }
        for early in self.collectives.calls.take_early(id) {
            match early {
                Unexpected::Message(arrival) => self.keep_for_step(arrival),
                Unexpected::Stalled(peer, signature, expects) => {
                    self.on_stalled(peer, id, signature, expects)
                }
                Unexpected::Abort(from, fault) => self.on_abort(from, id, fault),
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
        let (id, _) = self.collectives.calls.begin(group.context, signature);
        let what = format_args!("could not start it: {}", fault.cause);
        let told = self.port.membership.blame(self.port.rank, ErrorKind::Mismatch, what);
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
                self.port.discard(*arrival);
            }
        }
    }

    pub(super) fn fail_and_end(&mut self, key: usize, fault: Fault) {
        self.fail_run(key, fault);
        self.end_run_if_over(key);
    }

    fn abort(&mut self, id: CollectiveId, peers: impl Iterator<Item = Rank>, fault: &Fault) {
        self.mark_failed(id);
        for peer in peers {
            self.tell_abort(id, peer, fault);
        }
    }

    fn mark_failed(&mut self, id: CollectiveId) {
        self.port.membership.note_failure();
        if let Some((_, failed)) = self.collectives.calls.record(id) {
            *failed = true;
        }
    }

    fn tell_abort(&mut self, collective: CollectiveId, to: Rank, fault: &Fault) {
        let (peer, cause) = (fault.peer.map(|peer| peer as u32), wire::clip(&fault.cause));
        self.port.tell(to, Frame::Abort { collective, kind: fault.kind, peer, cause });
    }

    pub fn fail_hopeless_collectives(&mut self) {
        for key in self.collectives.runs.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.fail_if_hopeless(key);
        }
    }

    fn fail_if_hopeless(&mut self, key: usize) {
        let run = &self.collectives.runs[key];
        let poisoned = || self.port.membership.poisons.absence(run.id);
        let absent = || {
            let mut partners = run.call.schedule.partners.keys().copied();
            let peer =
                partners.find(|&peer| !self.port.membership.is_active(peer) && run.awaits(peer))?;
            Some(self.absence(peer))
        };
        if let Some(fault) =
            self.port.membership.break_in(&run.call.group).or_else(poisoned).or_else(absent)
        {
            self.fail_and_end(key, fault);
        }
    }

    fn absence(&self, peer: Rank) -> Fault {
        self.port.membership.blame(
            peer,
            ErrorKind::PeerLeft,
            "has left the job without calling this collective",
        )
    }

    /// Turns down what has come for the collectives that this rank will now never call.
    pub fn discard_unstarted_collectives(&mut self) {
        for id in self.collectives.calls.awaited().collect::<Vec<_>>() {
            self.replay_early(id);
        }
    }

    /// Forgets a freed communicator. Its collectives that are under way run on.
    pub fn forget_context(&mut self, context: u64) {
        self.collectives.calls.free(context);
        let awaited = self.collectives.calls.awaited().filter(|id| id.context == context);
        for id in awaited.collect::<Vec<_>>() {
            self.replay_early(id);
        }
    }

    #[inline]
    pub fn report_stalled_collectives(&mut self) {
        if self.collectives.next_stall_check.take_if(|at| *at <= self.port.now).is_some() {
            self.check_for_stalls();
        }
    }

    #[cold]
    fn check_for_stalls(&mut self) {
        let now = self.port.now;
        let mut notices = Vec::new();
        for (_, run) in &mut self.collectives.runs {
            if run.quiet_since.take_if(|since| *since + STALL <= now).is_some() {
                let (collective, signature) = (run.id, run.signature());
                notices.extend(run.awaited().map(|peer| {
                    let expects = run.receives_from(peer).len() as u32;
                    (peer, Frame::Stalled { collective, signature, expects })
                }));
            }
        }
        let quiet = self.collectives.runs.iter().filter_map(|(_, run)| run.quiet_since);
        self.collectives.next_stall_check = quiet.min().map(|since| since + STALL);
        for (peer, notice) in notices {
            self.port.tell(peer, notice);
        }
    }
}
