//! Runs a simulation: gives each rank a turn whenever a packet, a timer or a waker calls for one,
//! and plays the control channel.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rankwire_runtime::node::{Config, Node, Peer, Planning, Stage, Standing};
use rankwire_runtime::{Communicator, Rank};

use super::clock::{Due, Entry};
use super::{Clock, Incident, Network, Outcome, Simulation};

/// How soon a rank that still has work gets its next turn. Above zero, so that a rank that spins
/// lets time pass.
const TURN: Duration = Duration::from_nanos(100);

/// What wakers and engines tell the executor. They may not call it, as it is calling them.
enum Notice {
    Woken(Rank),
    Reached(Rank, Stage),
}

struct Alarm {
    rank: Rank,
    is_woken: AtomicBool,
    notices: mpsc::Sender<Notice>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, Relaxed) {
            // Nobody listens once the simulation is over.
            let _ = self.notices.send(Notice::Woken(self.rank));
        }
    }
}

struct Process<'a, T> {
    /// `None` once it has returned or was killed.
    program: Option<Pin<Box<dyn Future<Output = T> + 'a>>>,
    /// `None` once it was killed.
    node: Option<Node>,
    result: Option<T>,
    alarm: Arc<Alarm>,
    next_turn: Option<Entry>,
    /// While it is stopped, the news that it has missed.
    stopped: Option<Vec<(Rank, Standing)>>,
}

impl<T> Process<'_, T> {
    fn hear(&mut self, about: Rank, standing: Standing) {
        match self {
            Self { stopped: Some(missed), .. } => missed.push((about, standing)),
            Self { node: Some(node), .. } => node.peer_is(about, standing),
            Self { node: None, .. } => {}
        }
    }
}

struct Executor<'a, T> {
    /// Dropped first, since dropping a program aborts if its engine has panicked.
    _seed: SeedOnPanic,
    simulation: &'a Simulation,
    clock: Clock,
    processes: Vec<Process<'a, T>>,
    notices: mpsc::Receiver<Notice>,
    /// What the control channel carries, by time of arrival.
    news: VecDeque<(Duration, Rank, Standing)>,
    /// Programs that have not returned, and are neither killed nor stopped.
    running: usize,
    last_return: Duration,
}

impl Simulation {
    /// Runs until every program has returned, other than those killed or stopped for good.
    ///
    /// # Panics
    /// On a deadlock and at the deadline, naming the seed and the unfinished ranks.
    pub fn run<T>(&self, program: impl AsyncFn(Communicator, Clock) -> T) -> Outcome<T> {
        run(self, program)
    }
}

fn run<T>(simulation: &Simulation, program: impl AsyncFn(Communicator, Clock) -> T) -> Outcome<T> {
    let Simulation { seed, hosts, conditions, .. } = simulation;
    let network = Network::new(*seed, hosts.clone(), conditions.clone());
    let clock = Clock { network, events: Default::default() };
    for &(time, incident) in &simulation.incidents {
        clock.schedule(time, Due::Incident(incident));
    }
    let (sender, notices) = mpsc::channel();
    let peer = |host| Peer { host: format!("host{host}").into(), transport: 0 };
    let peers: Vec<_> = hosts.iter().map(peer).collect();
    let start = |rank| {
        let config = Config {
            rank,
            peers: peers.clone(),
            transports: vec![Box::new(clock.network.transport(rank))],
            tuning: simulation.tuning.clone(),
            planning: Planning { link_speed: 8 * conditions.bandwidth, ..Planning::default() },
        };
        let (reports, network) = (sender.clone(), clock.network.clone());
        let report = Box::new(move |stage| drop(reports.send(Notice::Reached(rank, stage))));
        let (node, world) = Node::manual(config, report, Arc::new(move || network.now()))
            .expect("a simulated rank starts");
        Process {
            program: Some(Box::pin(program(world, clock.clone()))),
            node: Some(node),
            result: None,
            alarm: Arc::new(Alarm { rank, is_woken: true.into(), notices: sender.clone() }),
            next_turn: Some(clock.schedule(Duration::ZERO, Due::Turn(rank))),
            stopped: None,
        }
    };
    let processes = (0..hosts.len()).map(start).collect();
    let (running, last_return) = (hosts.len(), Duration::ZERO);
    let (_seed, news) = (SeedOnPanic(*seed), VecDeque::new());
    Executor { _seed, simulation, clock, processes, notices, news, running, last_return }.finish()
}

impl<T> Executor<'_, T> {
    fn finish(mut self) -> Outcome<T> {
        let network = self.clock.network.clone();
        let start = network.now();
        while self.running > 0 || self.may_resume() {
            let next = self.clock.events.borrow().entries.keys().next().map(|&(time, _)| time);
            let Some(limit) = next.map(|time| start + time).or_else(|| network.next_event()) else {
                self.give_up("is deadlocked");
            };
            if let Some(rank) = network.advance(limit.min(start + self.simulation.deadline)) {
                self.progress(rank);
            } else if network.now() < limit {
                self.give_up("reached its deadline");
            } else if next.is_some() {
                let first = self.clock.events.borrow_mut().entries.pop_first();
                first.into_iter().for_each(|(_, due)| self.handle(due));
            }
            self.take_notices();
        }
        let results = self.processes.iter_mut().map(|process| process.result.take()).collect();
        Outcome { results, elapsed: self.last_return, counters: network.counters() }
    }

    fn may_resume(&self) -> bool {
        self.clock.events.borrow().entries.values().any(|due| {
            matches!(due, Due::Incident(Incident::Resume(rank)) if self.processes[*rank].program.is_some())
        })
    }

    fn give_up(&self, why: &str) -> ! {
        let is_unfinished = |rank: &Rank| self.processes[*rank].program.is_some();
        let ranks: Vec<_> = (0..self.processes.len()).filter(is_unfinished).collect();
        let (seed, now) = (self.simulation.seed, self.clock.now());
        panic!("the simulation with seed {seed} {why} at {now:?}; unfinished ranks: {ranks:?}");
    }

    fn handle(&mut self, due: Due) {
        match due {
            Due::Turn(rank) => self.progress(rank),
            Due::Wake(waker) => waker.wake(),
            Due::Incident(incident) => self.suffer(incident),
            Due::News => {
                let now = self.clock.now();
                let arrived = self.news.partition_point(|(arrival, ..)| *arrival <= now);
                let news: Vec<_> = self.news.drain(..arrived).collect();
                for rank in (0..self.processes.len()).take_while(|_| arrived > 0) {
                    for (_, about, standing) in news.iter().filter(|news| news.1 != rank) {
                        self.processes[rank].hear(*about, standing.clone());
                    }
                    self.turn_by(rank, now);
                }
            }
        }
    }

    fn suffer(&mut self, incident: Incident) {
        let network = &self.clock.network;
        match incident {
            Incident::Kill(rank) => {
                network.kill(rank);
                self.processes[rank].program = None;
                if self.processes[rank].node.take().is_some() {
                    self.spread(rank, Standing::Dead("was killed".into()));
                }
            }
            Incident::Stop(rank) => {
                network.stop(rank);
                self.processes[rank].stopped.get_or_insert_default();
            }
            Incident::Resume(rank) => {
                network.resume(rank);
                for (about, standing) in self.processes[rank].stopped.take().into_iter().flatten() {
                    self.processes[rank].hear(about, standing);
                }
                self.turn_by(rank, self.clock.now());
            }
            Incident::Disconnect(one, other) => network.disconnect(one, other),
            Incident::Background { host, window } => network.set_background(host, window),
        }
        let is_running =
            |process: &&Process<T>| process.program.is_some() && process.stopped.is_none();
        self.running = self.processes.iter().filter(is_running).count();
    }

    fn spread(&mut self, about: Rank, standing: Standing) {
        let arrival = self.clock.now() + self.simulation.control_delay;
        self.news.push_back((arrival, about, standing));
        self.clock.schedule(arrival, Due::News);
    }

    fn take_notices(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            match notice {
                Notice::Woken(rank) if self.processes[rank].alarm.is_woken.load(Relaxed) => {
                    self.turn_by(rank, self.clock.now() + TURN);
                }
                // Its turn has polled it already.
                Notice::Woken(_) => {}
                // A killed process runs no destructors, so what ours report doesn't count.
                Notice::Reached(rank, _) if self.processes[rank].node.is_none() => {}
                Notice::Reached(rank, Stage::Leaving) => self.spread(rank, Standing::Leaving),
                Notice::Reached(rank, Stage::Done) => self.spread(rank, Standing::Done),
            }
        }
    }

    /// Makes sure that the rank gets a turn no later than `time`.
    fn turn_by(&mut self, rank: Rank, time: Duration) {
        let next_turn = &mut self.processes[rank].next_turn;
        if next_turn.is_none_or(|(planned, _)| planned > time)
            && let Some(later) = next_turn.replace(self.clock.schedule(time, Due::Turn(rank)))
        {
            self.clock.cancel(later);
        }
    }

    fn progress(&mut self, rank: Rank) {
        let process = &mut self.processes[rank];
        process.next_turn.take().inspect(|&entry| self.clock.cancel(entry));
        let Some(node) = process.node.as_ref().filter(|_| process.stopped.is_none()) else {
            return;
        };
        let mut deadline = node.progress();
        if process.alarm.is_woken.swap(false, Relaxed)
            && let Some(program) = &mut process.program
        {
            let waker = Waker::from(process.alarm.clone());
            if let Poll::Ready(result) = program.as_mut().poll(&mut Context::from_waker(&waker)) {
                (process.program, process.result) = (None, Some(result));
                (self.running, self.last_return) = (self.running - 1, self.clock.now());
            }
            deadline = node.progress();
        }
        if let Some(deadline) = deadline {
            let wait = deadline.saturating_duration_since(self.clock.network.now());
            self.turn_by(rank, self.clock.now() + wait.max(TURN));
        }
    }
}

struct SeedOnPanic(u64);

impl Drop for SeedOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} replays this simulation", self.0);
        }
    }
}
