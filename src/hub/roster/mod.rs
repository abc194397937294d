//! What the hub knows of each rank, and what follows from it. No I/O and no clock.
//!
//! A rank is dead if it ends without `Done`, exits with a failure at any time, or falls silent. Each
//! death is announced once.

mod blame;
mod deadlock;
mod inquiry;
mod wait_graph;

use std::io;
use std::time::{Duration, Instant};

use rankwire_runtime::recovery::{Decision, RankSet, Tally};

use crate::Rank;
use crate::control::table::Table;
use crate::control::wire::{Down, End, Stall, Up, clip};
pub(crate) use blame::Failure;
use blame::{Failing, Panic, Signs};
use deadlock::Search;
use inquiry::Inquiry;

/// A closed connection and an exit status are reported separately. Either waits this long for the
/// other, which gives a better cause. On one host they are under a millisecond apart.
const SETTLE: Duration = Duration::from_millis(200);

/// How long the exit handlers of a failing rank have to leave the job, as with a late `MPI_Finalize`.
/// They would wait for ever for a peer that still needs this rank.
const HANDLERS: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct RankState {
    host: String,
    entered: bool,
    connected: bool,
    endpoint: Option<Vec<u8>>,
    left: Option<Instant>,
    done: bool,
    /// It was done before the job's first failure.
    done_in_time: bool,
    /// Its status of zero stands even if it ends before it is done.
    hurried: bool,
    signs: Signs,
    stall: Option<Stall>,
    end: Option<End>,
    /// When the first of its connection and its process ended.
    half_ended: Option<Instant>,
    dead: bool,
    /// The survivors have agreed to go on without it.
    excused: bool,
}

#[derive(Debug)]
enum Phase {
    Gathering { endpoints: usize, deadline: Option<(Instant, Duration)> },
    Running,
    Refused(String),
}

#[derive(Debug)]
pub(crate) struct Roster {
    /// A death ends nobody else, and is no failure once it is excused.
    pub keep_going: bool,
    states: Vec<RankState>,
    phase: Phase,
    /// Ranks of which only the connection or only the process has ended, oldest first.
    settling: Vec<(Instant, Rank)>,
    /// Failing ranks whose exit handlers are running, oldest first.
    exiting: Vec<(Instant, Rank)>,
    /// A rank that ended well without joining: a failure only if another one tries to join.
    absent: Option<Rank>,
    /// How many ranks are done or dead.
    gone: usize,
    ended: usize,
    failures: Vec<Failure>,
    /// Deaths that have yet to be printed.
    survivable: Vec<String>,
    tally: Tally,
    inquiry: Option<Inquiry>,
    inquiries: u64,
    explanation: Option<String>,
    search: Search,
    /// From now on the launcher is ending the ranks, so their deaths cause nothing.
    stopping: bool,
    announcements: Vec<Down>,
}

impl Roster {
    /// `hosts` names each rank's host, until the rank gives the name itself.
    pub fn new(hosts: impl IntoIterator<Item = String>) -> Self {
        let states: Vec<_> =
            hosts.into_iter().map(|host| RankState { host, ..RankState::default() }).collect();
        Self {
            keep_going: false,
            tally: Tally::new(states.len()),
            states,
            phase: Phase::Gathering { endpoints: 0, deadline: None },
            settling: Vec::new(),
            exiting: Vec::new(),
            absent: None,
            gone: 0,
            ended: 0,
            failures: Vec::new(),
            survivable: Vec::new(),
            inquiry: None,
            inquiries: 0,
            explanation: None,
            search: Search::Idle,
            stopping: false,
            announcements: Vec::new(),
        }
    }

    /// A process claims a rank. The error is the reason to refuse it.
    pub fn enter(
        &mut self,
        rank: Rank,
        size: usize,
        host: String,
        now: Instant,
    ) -> Result<(), String> {
        if size != self.states.len() || rank >= size {
            return Err(format!(
                "this process claims to be rank {rank} of {size}, but the job has {} ranks; \
                 leave RANKWIRE_RANK and RANKWIRE_SIZE as the launcher set them",
                self.states.len()
            ));
        }
        if self.states[rank].entered {
            return Err(format!(
                "another process has already joined the job as rank {rank}; \
                 start each program with a launcher of its own"
            ));
        }
        if let Some(absent) = self.absent.take() {
            self.declare_dead(absent, End::Code(0), now);
        }
        if let Phase::Refused(reason) = &self.phase {
            return Err(reason.clone());
        }
        let state = &mut self.states[rank];
        (state.entered, state.connected, state.host) = (true, true, host);
        Ok(())
    }

    /// A frame from a rank that has entered.
    pub fn heard(&mut self, rank: Rank, message: Up, now: Instant) {
        let size = self.states.len();
        let state = &mut self.states[rank];
        match message {
            Up::Endpoint { endpoint, timeout } => self.take_endpoint(rank, endpoint, timeout, now),
            Up::Leaving if state.left.is_none() && !state.dead => {
                state.note_leaving(now);
                self.announcements.push(Down::Leaving(rank));
                self.drop_voter(rank);
            }
            Up::Done if !state.done && !state.dead => {
                state.note_leaving(now);
                (state.done, state.done_in_time) = (true, self.failures.is_empty());
                self.gone += 1;
                self.announcements.push(Down::Done(rank));
                self.drop_voter(rank);
                // It may have been the last that could send what a blocked rank waits for.
                self.plan_search(now);
            }
            Up::Vote(vote) => self.tally.count(rank, vote).into_iter().for_each(|it| self.rule(it)),
            Up::Acknowledge(lost) if lost < size && !state.dead => self.excuse(lost),
            Up::Evict(stuck) if stuck < size && !state.dead => {
                self.declare_dead(stuck, End::Lost(format!("was evicted by rank {rank}")), now);
            }
            Up::Snapshot(number, answer) => self.take_answer(rank, number, answer, now),
            Up::Stalled(stall) => self.take_stall(rank, stall, now),
            Up::Panicked(message) => {
                state.signs.panic = Some(Panic { message, at: now, unwinds_at: None });
            }
            Up::Unwinding => state.signs.panic.iter_mut().for_each(|it| it.unwinds_at = Some(now)),
            Up::Failed(cause) => {
                self.declare_dead(rank, End::Lost(format!("could not start: {cause}")), now);
            }
            Up::Setback(setback) if !state.dead && setback.peer.is_none_or(|peer| peer < size) => {
                state.note_setback(setback, now);
            }
            Up::Failing { code, reason } if state.signs.failing.is_none() && !state.dead => {
                state.signs.failing = Some(Failing { code, reason, at: now });
                self.exiting.push((now + HANDLERS, rank));
            }
            Up::Hurried => state.hurried = true,
            Up::Exiting(Some(code @ 1..)) => self.declare_dead(rank, End::Code(code), now),
            _ => {}
        }
    }

    fn excuse(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.states[rank].excused, true) {
            self.announcements.push(Down::Excused(rank));
        }
    }

    /// No agreement waits for the rank's vote any more.
    fn drop_voter(&mut self, rank: Rank) {
        self.tally.strike(rank).into_iter().for_each(|decision| self.rule(decision));
    }

    fn rule(&mut self, decision: Decision) {
        decision.excused().for_each(|rank| self.states[rank].excused = true);
        self.announcements.push(Down::Decision(decision));
    }

    fn take_endpoint(&mut self, rank: Rank, endpoint: Vec<u8>, timeout: Duration, now: Instant) {
        if let Phase::Running = self.phase {
            // A further round, for RDMA's trial.
            self.phase = Phase::Gathering { endpoints: 0, deadline: None };
        }
        let Phase::Gathering { endpoints, deadline } = &mut self.phase else { return };
        *endpoints += usize::from(self.states[rank].endpoint.replace(endpoint).is_none());
        let own = now.checked_add(timeout).map(|end| (end, timeout));
        *deadline = own.into_iter().chain(*deadline).min();
        if *endpoints == self.states.len() {
            let endpoints = self.states.iter_mut().filter_map(|state| state.endpoint.take());
            self.announcements.push(Down::Endpoints(Table::pack(endpoints)));
            self.phase = Phase::Running;
        }
    }

    /// A rank's connection is over.
    pub fn disconnected(&mut self, rank: Rank, cause: &io::Error, now: Instant) {
        self.states[rank].connected = false;
        match cause.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::InvalidData => {
                self.declare_dead(rank, End::Lost(format!("stopped answering: {cause}")), now);
            }
            _ => self.note_half_ended(rank, now),
        }
        self.end_inquiry_if_over(now);
    }

    /// A rank's process is over.
    pub fn ended(&mut self, rank: Rank, end: End, now: Instant) {
        if self.states[rank].end.is_none() {
            self.states[rank].end = Some(end);
            self.ended += 1;
            self.note_half_ended(rank, now);
        }
    }

    fn note_half_ended(&mut self, rank: Rank, now: Instant) {
        let state = &mut self.states[rank];
        state.half_ended.get_or_insert(now);
        if state.end.is_some() && !state.connected {
            self.settling.retain(|&(_, waiting)| waiting != rank);
            self.settle(rank, now);
        } else {
            self.settling.push((now + SETTLE, rank));
        }
    }

    fn settle(&mut self, rank: Rank, now: Instant) {
        let state = &self.states[rank];
        match state.end.clone().or(state.signs.failing.as_ref().map(|it| End::Code(it.code))) {
            None if state.hurried && !state.done => self.declare_dead(rank, End::Code(0), now),
            None | Some(End::Code(0)) if state.done => {}
            Some(End::Code(0)) if !self.states.iter().any(|state| state.entered) => {
                self.absent.get_or_insert(rank);
            }
            Some(end) => self.declare_dead(rank, end, now),
            None => self.declare_dead(rank, End::Lost("closed its control connection".into()), now),
        }
    }

    fn declare_dead(&mut self, rank: Rank, end: End, now: Instant) {
        let state = &mut self.states[rank];
        if std::mem::replace(&mut state.dead, true) {
            return;
        }
        self.gone += usize::from(!state.done);
        let is_failure = !(state.hurried && end == End::Code(0));
        let (cause, failure) = state.judge(rank, end, now);
        match self.phase {
            Phase::Gathering { .. } => {
                self.refuse(format!("the job cannot start: {}", failure.cause));
            }
            // Nobody needs to know, and a `shutdown` that is just ending must not fail for it.
            Phase::Running if self.states.iter().all(|state| state.done) => {}
            Phase::Running => {
                self.announcements.push(Down::Dead(rank, cause));
                self.drop_voter(rank);
                if self.keep_going && !self.stopping && self.gone < self.states.len() {
                    self.survivable.push(failure.cause.clone());
                }
            }
            Phase::Refused(_) => {}
        }
        if is_failure {
            self.record(failure);
        }
    }

    fn refuse(&mut self, reason: String) {
        let reason = clip(reason);
        self.announcements.push(Down::Refused(reason.clone()));
        self.phase = Phase::Refused(reason);
    }

    fn record(&mut self, failure: Failure) {
        if !self.stopping {
            self.failures.push(failure);
        }
    }

    /// Records a failure that is no rank's.
    pub fn fail(&mut self, cause: String, exit_code: u8, now: Instant) {
        self.record(Failure::of_job(cause, exit_code, now));
    }

    /// Says that later deaths are the launcher's doing.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// When to call [`expire`](Self::expire).
    pub fn deadline(&self) -> Option<Instant> {
        let start = match self.phase {
            Phase::Gathering { deadline, .. } => deadline.map(|(when, _)| when),
            _ => None,
        };
        let inquiry = self.inquiry.as_ref().map(|inquiry| inquiry.deadline);
        let search = if let Search::Due(when) = self.search { Some(when) } else { None };
        let queues = [&self.settling, &self.exiting].map(|it| it.first().map(|&(when, _)| when));
        [start, inquiry, search].into_iter().chain(queues).flatten().min()
    }

    pub fn expire(&mut self, now: Instant) {
        self.end_inquiry_if_over(now);
        let due = self.settling.partition_point(|&(when, _)| when <= now);
        for (_, rank) in self.settling.drain(..due).collect::<Vec<_>>() {
            self.settle(rank, now);
        }
        let due = self.exiting.partition_point(|&(when, _)| when <= now);
        for (_, rank) in self.exiting.drain(..due).collect::<Vec<_>>() {
            if let RankState { done: false, signs: Signs { failing: Some(failing), .. }, .. } =
                &self.states[rank]
            {
                self.declare_dead(rank, End::Code(failing.code), now);
            }
        }
        self.search_if_due(now);
        if let Phase::Gathering { deadline: Some((when, timeout)), .. } = self.phase
            && when <= now
        {
            let cause = format!(
                "{} did not join the job within {}; raise RANKWIRE_START_TIMEOUT if that is too short",
                self.list(|state| state.endpoint.is_none()),
                humantime::format_duration(timeout),
            );
            self.refuse(cause.clone());
            self.fail(cause, 1, now);
        }
    }

    /// What every connected rank must be told, in order.
    pub fn take_announcements(&mut self) -> Vec<Down> {
        std::mem::take(&mut self.announcements)
    }

    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Whether the launcher should end the ranks that are left.
    pub fn must_end(&self) -> bool {
        let may_go_on = || {
            matches!(self.phase, Phase::Running)
                && self.failures.iter().all(|failure| failure.rank.is_some())
                && !self.only_dead_remain()
        };
        self.has_failed() && !(self.keep_going && may_go_on())
    }

    /// The latest deaths, if the job keeps going.
    pub fn take_survivable_deaths(&mut self) -> Vec<String> {
        std::mem::take(&mut self.survivable)
    }

    /// Whether every rank is done or dead.
    pub fn all_gone(&self) -> bool {
        self.gone == self.states.len()
    }

    /// Whether every process has ended and been judged.
    pub fn is_over(&self) -> bool {
        self.ended == self.states.len() && self.settling.is_empty() && self.inquiry.is_none()
    }

    /// Whether every process that remains was declared dead.
    fn only_dead_remain(&self) -> bool {
        self.states.iter().all(|state| state.dead || state.end.is_some())
    }

    pub fn has_entered(&self, rank: Rank) -> bool {
        self.states[rank].entered
    }

    /// Whether the rank's process can no longer be watched.
    pub fn was_lost(&self, rank: Rank) -> bool {
        matches!(self.states[rank].end, Some(End::Lost(_)))
    }

    pub fn end(&self, rank: Rank) -> Option<&End> {
        self.states[rank].end.as_ref()
    }

    /// Names the ranks whose processes still run, and apart from them those that only wait to exit.
    pub fn still_running(&self) -> String {
        let busy = |state: &RankState| state.end.is_none() && !state.done;
        let waiting = |state: &RankState| state.end.is_none() && state.done;
        if self.states.iter().any(busy) && self.states.iter().any(waiting) {
            format!("{} still running, and {} shutting down", self.list(busy), self.list(waiting))
        } else {
            format!("{} still running", self.list(|state| state.end.is_none()))
        }
    }

    fn list(&self, chosen: impl Fn(&RankState) -> bool) -> String {
        self.name(&self.ranks(chosen))
    }

    fn ranks(&self, chosen: impl Fn(&RankState) -> bool) -> RankSet {
        (0..self.states.len()).filter(|&rank| chosen(&self.states[rank])).collect()
    }

    pub fn name(&self, ranks: &RankSet) -> String {
        const SHOWN: usize = 16;
        let ranks: Vec<_> = ranks.iter().collect();
        let shown: Vec<_> = ranks.iter().take(SHOWN).map(Rank::to_string).collect();
        match ranks[..] {
            [rank] => format!("rank {rank} ({})", self.states[rank].host),
            _ if ranks.len() <= SHOWN => format!("ranks {}", shown.join(", ")),
            _ => format!("ranks {} and {} more", shown.join(", "), ranks.len() - SHOWN),
        }
    }
}

#[cfg(test)]
mod tests;
