//! The launcher's loop: starts the ranks, serves the hub, and sees to it that the job ends.
//!
//! It wakes only for events. Every step towards the end has a time limit, so neither a rank nor a
//! host can hold the launcher. Only a rank that had finished before the job failed may take its time.

use std::io;
use std::time::{Duration, Instant};

use rankwire_runtime::recovery::RankSet;
use rustix::process::Signal;

use super::Job;
use super::children::{self, Children};
use super::hosts::{self, Block};
use super::interrupts::Interrupts;
use super::limits::{Limits, TIMED_OUT};
use super::output::Output;
use super::remote::Remote;
use super::work::Work;
use crate::control::listener::EXTRA_PENDING;
use crate::control::wire::{End, Up, signal_name};
use crate::hub::roster::Failure;
use crate::hub::{AgentEvent, Hub};
use crate::system::limits::{GRACE, check_size, reserve_descriptors};
use crate::system::signals::Catcher;
use crate::system::{self, sleep_until};
use crate::{Rank, Settings};

/// A scheduler and a script's trap may both send one request to end, as may `timeout` by itself.
const SAME_REQUEST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// The job stands in for this process: it gets its input, output and signals.
    Command,
    /// Output is kept. With `keep_going`, one rank's failure does not end the others.
    Test { deadline: Duration, keep_going: bool },
}

#[derive(Debug)]
pub(crate) struct Report {
    pub failure: Option<Failure>,
    /// The signal that the launcher received.
    pub interrupt: Option<i32>,
    /// Who was still running when the deadline passed.
    pub overdue: Option<String>,
    pub ranks: Vec<RankReport>,
}

#[derive(Debug)]
pub(crate) struct RankReport {
    pub end: End,
    pub joined: bool,
    /// What it wrote to its output and to its errors, if that was kept.
    pub output: [Vec<u8>; 2],
}

/// A stage with a time limit ends at the supervisor's `next_step`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    AwaitingAgents,
    Running,
    /// `SIGINT` has come, and is passed on once the ranks have said what they wait for.
    Interrupted,
    /// The job has failed, and its ranks may still end by themselves.
    Failing,
    /// Only the ranks that had finished before the failure are left to run.
    Sparing,
    Killing,
    Abandoned,
}

struct Supervisor {
    mode: Mode,
    timeout: Option<Duration>,
    /// When the timeout passes, once the ranks have started.
    deadline: Option<Instant>,
    settings: Settings,
    work: Work,
    local_ranks: Vec<Rank>,
    hub: Hub,
    local: Children,
    remote: Remote,
    output: Output,
    interrupts: Interrupts,
    /// `SIGUSR1` and `SIGUSR2`, which are passed on. The first also asks what the ranks wait for.
    user_signals: Catcher,
    stage: Stage,
    next_step: Option<Instant>,
    interrupt: Option<Signal>,
    /// When the first `SIGTERM` came.
    terminated: Option<Instant>,
    overdue: Option<String>,
}

pub(super) async fn supervise(job: &Job, mode: Mode) -> io::Result<Report> {
    let mut supervisor = Supervisor::open(job, mode)?;
    supervisor.run().await;
    Ok(supervisor.report(job.size()).await)
}

impl Supervisor {
    fn open(job: &Job, mode: Mode) -> io::Result<Self> {
        let size = job.size();
        check_size(size)?;
        let work = Work::new(job, mode == Mode::Command)?;
        // A bad setting is refused here once, and not by every rank.
        let settings = Settings::new().overridden(work.env.iter().cloned())?;
        system::debugger::check(settings.debug_rank, size)?;
        let blocks = hosts::place(size, &job.hosts)?;
        let local = blocks.iter().find(|block| block.host.is_none());
        let local_ranks = local.map(|block| block.ranks.clone()).unwrap_or_default();
        let processes = local_ranks.len() + 2 * blocks.len();
        let needed = size + children::DESCRIPTORS * processes + EXTRA_PENDING + 32;
        reserve_descriptors(needed, &format!("the launcher of {size} ranks"))?;

        let mut names = vec![system::hostname(); size];
        for Block { host, ranks } in &blocks {
            host.iter()
                .for_each(|host| ranks.iter().for_each(|&rank| names[rank].clone_from(host)));
        }
        let (listener, hubs) = hosts::listen(&blocks, &settings)?;
        let mut hub = Hub::open(listener, work.key(), names)?;
        let (mut output, interrupts) = match mode {
            Mode::Command => (Output::forwarded()?, Interrupts::catch()?),
            Mode::Test { .. } => (Output::kept(), Interrupts::default()),
        };
        let (user_signals, Limits { keep_going, timeout }) = match mode {
            Mode::Command => (Catcher::new([Signal::USR1, Signal::USR2])?, job.limits),
            Mode::Test { deadline, keep_going } => {
                (Catcher::default(), Limits { keep_going, timeout: Some(deadline) })
            }
        };
        hub.roster.keep_going = keep_going;
        let remote = Remote::open(job, &work, &blocks, hubs, &mut hub.roster, &mut output)?;
        Ok(Self {
            next_step: Some(Instant::now() + settings.start_timeout),
            stage: Stage::AwaitingAgents,
            local: Children::default(),
            interrupt: None,
            terminated: None,
            overdue: None,
            deadline: None,
            mode,
            timeout,
            settings,
            work,
            local_ranks,
            hub,
            remote,
            output,
            interrupts,
            user_signals,
        })
    }

    async fn run(&mut self) {
        loop {
            self.advance();
            let over = self.hub.roster.is_over() && self.remote.shells.is_empty();
            if over || self.stage == Stage::Abandoned {
                return;
            }
            tokio::select! {
                // A terminal's signal reaches the ranks too, and is the cause of their deaths.
                biased;
                signal = self.interrupts.next() => self.interrupted(signal),
                signal = self.user_signals.next() => self.pass_on(signal),
                (rank, end) = self.local.next() => self.hub.roster.ended(rank, end, Instant::now()),
                () = sleep_until(self.next_step) => self.time_is_up(),
                error = self.output.fault() => {
                    self.end_job(format!("cannot write the job's output: {error}"), 1, Signal::TERM);
                }
                event = self.hub.progress() => event.into_iter().for_each(|it| self.handle(it)),
                (first_rank, end) = self.remote.shells.next() => {
                    self.remote.shell_ended(first_rank, &end, &mut self.hub.roster);
                }
            }
        }
    }

    fn handle(&mut self, event: AgentEvent) {
        match event {
            // Slurm signals a job's steps and not its script, so only the ranks here have missed it.
            AgentEvent::Frame(0, Up::Signalled(raw)) => {
                let named =
                    [Signal::USR1, Signal::USR2].into_iter().filter(|it| it.as_raw() == raw);
                named.for_each(|signal| self.local.signal_all(signal));
            }
            event => self.remote.handle(event, &mut self.hub.roster),
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        if signal == Signal::USR1 {
            self.hub.roster.inquire(Instant::now());
        }
        self.remote.signal_ranks(signal, &RankSet::default());
        self.local.signal_all(signal);
    }

    fn enter(&mut self, stage: Stage, limit: Option<Duration>) {
        self.stage = stage;
        self.next_step = limit.and_then(|limit| Instant::now().checked_add(limit));
    }

    /// Takes the steps that wait for no timer.
    fn advance(&mut self) {
        for death in self.hub.roster.take_survivable_deaths() {
            self.output.say(format!("rankwire: {death}; the others keep going\n"));
        }
        if let Some(explanation) = self.hub.roster.take_explanation() {
            self.explained(explanation);
        }
        if self.stage == Stage::AwaitingAgents {
            if self.hub.roster.has_failed() {
                return self.abandon();
            }
            if self.remote.awaited().is_empty() {
                self.enter(Stage::Running, self.timeout);
                self.deadline = self.next_step;
                self.start_ranks();
            }
        }
        if self.stage == Stage::Running && self.hub.roster.must_end() {
            self.enter(Stage::Failing, Some(GRACE));
        }
        if self.stage == Stage::Sparing && self.hub.roster.finished().is_empty() {
            self.kill();
        }
    }

    /// A job that is overdue ends only now, so that the ranks were still there to be asked.
    fn explained(&mut self, explanation: String) {
        if !explanation.is_empty() {
            self.output.say(explanation.clone());
        }
        if self.stage == Stage::Interrupted {
            self.signal_ranks(Signal::INT, &RankSet::default());
            return self.enter(Stage::Failing, Some(GRACE));
        }
        let is_running = matches!(self.stage, Stage::Running | Stage::Sparing);
        let Some(running) = self.overdue.as_mut().filter(|_| is_running) else { return };
        if self.mode == Mode::Command {
            let timeout = humantime::format_duration(self.timeout.unwrap_or_default());
            let cause = format!("the timeout of {timeout} passed with {running}");
            self.end_job(cause, TIMED_OUT, Signal::TERM);
        } else {
            running.extend(["\n", &explanation]);
            self.kill();
        }
    }

    fn start_ranks(&mut self) {
        let hub = self.remote.start_ranks(self.hub.port());
        let ranks = &self.local_ranks;
        for (rank, end) in self.work.start(ranks, hub, &mut self.local, &mut self.output) {
            self.hub.roster.ended(rank, end, Instant::now());
        }
    }

    fn time_is_up(&mut self) {
        match self.stage {
            Stage::AwaitingAgents => {
                let cause = format!(
                    "no word from {} within {}; check the remote shell and the network, \
                     or raise RANKWIRE_START_TIMEOUT",
                    self.remote.awaited().join(", "),
                    humantime::format_duration(self.settings.start_timeout),
                );
                self.hub.roster.fail(cause, 1, Instant::now());
            }
            Stage::Running | Stage::Sparing => {
                self.overdue = Some(self.hub.roster.still_running());
                self.next_step = None;
                self.hub.roster.inquire(Instant::now());
            }
            Stage::Interrupted | Stage::Failing => self.kill_unfinished(),
            Stage::Killing | Stage::Abandoned => self.abandon(),
        }
    }

    fn interrupted(&mut self, signal: Signal) {
        if signal == Signal::TERM && self.terminated.is_some_and(|it| it.elapsed() < SAME_REQUEST) {
            return;
        }
        let is_ending = matches!(self.stage, Stage::Interrupted | Stage::Failing);
        if self.interrupt.replace(signal).is_some() && is_ending {
            return self.kill();
        }
        let cause = format!("the job was interrupted by {}", signal_name(signal.as_raw()));
        let exit_code = End::Signal(signal.as_raw()).exit_code();
        if signal == Signal::TERM && matches!(self.stage, Stage::Running | Stage::Sparing) {
            self.terminated = Some(Instant::now());
            self.end_job(cause, exit_code, signal);
            return self.enter(Stage::Failing, Some(self.work.options.grace));
        }
        if signal != Signal::INT
            || self.stage == Stage::AwaitingAgents
            || self.hub.roster.is_stopping()
        {
            return self.end_job(cause, exit_code, signal);
        }
        self.hub.roster.fail(cause, exit_code, Instant::now());
        self.hub.roster.stop();
        self.hub.roster.inquire_on_interrupt(Instant::now());
        self.enter(Stage::Interrupted, Some(GRACE));
    }

    /// Ends the job for a reason that the ranks can't see, and so tells them with a signal.
    fn end_job(&mut self, cause: String, exit_code: u8, signal: Signal) {
        self.hub.roster.fail(cause, exit_code, Instant::now());
        self.signal_ranks(signal, &RankSet::default());
        if self.stage == Stage::Sparing {
            self.enter(Stage::Failing, Some(GRACE));
        }
    }

    fn signal_ranks(&mut self, signal: Signal, spared: &RankSet) {
        self.hub.roster.stop();
        self.remote.signal_ranks(signal, spared);
        self.local.signal(signal, |rank| !spared.contains(rank));
    }

    /// Spares nobody if the launcher is ending the job for a reason of its own.
    fn kill_unfinished(&mut self) {
        let roster = &self.hub.roster;
        let finished = roster.finished();
        let spares = !finished.is_empty() && !roster.is_stopping();
        let Some(failure) = roster.failure().filter(|_| spares) else { return self.kill() };
        let (names, cause) = (roster.name(&finished), failure.cause);
        self.output.say(format!("Waiting for {names}, which had finished before this: {cause}\n"));
        self.signal_ranks(Signal::KILL, &finished);
        (self.stage, self.next_step) = (Stage::Sparing, self.deadline);
    }

    fn kill(&mut self) {
        self.signal_ranks(Signal::KILL, &RankSet::default());
        self.enter(Stage::Killing, Some(GRACE));
    }

    /// Stops waiting. An agent that can't be reached ends its ranks when it misses the heartbeat.
    fn abandon(&mut self) {
        self.remote.shells.hang_up(|_| true);
        self.enter(Stage::Abandoned, None);
    }

    async fn report(mut self, size: usize) -> Report {
        let cut_short = self.interrupt.is_some() || self.stage == Stage::Abandoned;
        let roster = &mut self.hub.roster;
        let mut kept = tokio::select! {
            written = self.output.finish() => written.unwrap_or_else(|error| {
                roster.fail(format!("cannot write the job's output: {error}"), 1, Instant::now());
                Default::default()
            }),
            signal = self.interrupts.next() => {
                self.interrupt = Some(signal);
                Default::default()
            }
            () = sleep_until(cut_short.then(|| Instant::now() + GRACE)) => Default::default(),
        };
        let report = |rank| RankReport {
            end: roster.end(rank).cloned().unwrap_or(End::Lost("could not be ended".into())),
            joined: roster.has_entered(rank),
            output: [0, 1].map(|stream| kept.remove(&(rank, stream)).unwrap_or_default()),
        };
        Report {
            ranks: (0..size).map(report).collect(),
            failure: roster.failure(),
            interrupt: self.interrupt.map(Signal::as_raw),
            overdue: self.overdue,
        }
    }
}
