//! One job of the soak: starts it, injects faults, and checks what its ranks report.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use fastrand::Rng;
use rankwire::Rank;
use rustix::process::{Pid, Signal, WaitOptions, kill_process};

use super::faults::Fault;
use super::gauge::{Gauge, Growth};
use super::network::{self, HOSTS};
use super::{Args, Outcome, rank};

/// With no round for this long beyond a few liveness timeouts, the job hangs.
const HANG: Duration = Duration::from_secs(30);
const READING_GAP: Duration = Duration::from_millis(250);
const NOTES_KEPT: usize = 100;

/// What one job has been through, or several.
#[derive(Default)]
pub struct Tally {
    rounds: u64,
    faults: BTreeMap<Fault, u64>,
    /// The worst of any process that lived long enough to tell.
    growth: Option<Growth>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.rounds += other.rounds;
        for (fault, count) in other.faults {
            *self.faults.entry(fault).or_default() += count;
        }
        self.growth = self.growth.into_iter().chain(other.growth).reduce(Growth::max);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rounds {}", self.rounds)?;
        self.faults
            .iter()
            .try_for_each(|(fault, count)| write!(f, ", {} {count}", fault.plural()))?;
        self.growth.map_or(Ok(()), |Growth { kib, descriptors }| {
            write!(f, "; most growth {kib:+} KiB, {descriptors:+} descriptors")
        })
    }
}

pub struct Trial {
    /// The ranks that must still be in the job.
    pub alive: Vec<Rank>,
    pub liveness: Duration,
    ranks_per_host: usize,
    launcher: Child,
    lines: Receiver<String>,
    /// The latest faults, and lines that are no reports.
    notes: VecDeque<String>,
    processes: BTreeMap<Rank, (Pid, Gauge)>,
    launcher_gauge: Gauge,
    next_reading: Instant,
    /// How many rounds have begun with just the ranks that are alive.
    good_rounds: u64,
    /// The rounds that each rank has counted, once it has shut down.
    finished: BTreeMap<Rank, u64>,
}

impl Trial {
    pub fn run(args: &Args, transport: &str, seed: u64, length: Duration) -> Outcome<Tally> {
        let mut trial = Self::start(args, transport, seed)?;
        trial.run_with_faults(seed, length).map_err(|error| {
            let notes = trial.notes.iter().map(|note| format!("\n  {note}"));
            format!("{error}{}", notes.collect::<String>()).into()
        })
    }

    fn start(args: &Args, transport: &str, seed: u64) -> Outcome<Self> {
        let (size, program) = (usize::from(args.ranks), env::current_exe()?);
        let ranks_per_host = size.div_ceil(if transport == "shm" { 1 } else { HOSTS });
        let hosts: Vec<_> = (0..size).map(|rank| network::name(rank / ranks_per_host)).collect();
        let (output, input) = io::pipe()?;
        let launcher = Command::new(&program)
            .args(["run", "--keep-going", "--transport", transport, "--hosts", &hosts.join(",")])
            .args(["--rsh", network::REMOTE_SHELL])
            .arg(&program)
            .args(["soak", "--part=rank", "--seed", &seed.to_string()])
            .args(args.load.map(|load| format!("--load={load}")))
            .args(args.spoil.then_some("--spoil"))
            .env("RANKWIRE_LIVENESS_TIMEOUT", format!("{}ms", args.liveness.as_millis()))
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Ok(Self {
            alive: (0..size).collect(),
            liveness: args.liveness,
            ranks_per_host,
            launcher,
            lines,
            notes: VecDeque::new(),
            processes: BTreeMap::new(),
            launcher_gauge: Gauge::default(),
            next_reading: Instant::now(),
            good_rounds: 0,
            finished: BTreeMap::new(),
        })
    }

    fn run_with_faults(&mut self, seed: u64, length: Duration) -> Outcome<Tally> {
        self.await_that(|this| this.processes.len() == this.alive.len())?;
        let (began, mut tally) = (Instant::now(), Tally::default());
        let (mut random, size) = (Rng::with_seed(seed), self.alive.len());
        // Timing decides how the two sorts mix, so each draws from a sequence of its own.
        let mut harmless = random.fork();
        // The deaths are spread over the job's length, and even the shortest job has one.
        let mut next_death = length.mul_f64(random.f64() / size as f64);
        while began.elapsed() < length || self.alive.len() == size {
            let is_fatal = began.elapsed() >= next_death;
            let (choices, random) = match is_fatal {
                true => (Fault::FATAL, &mut random),
                false => (Fault::HARMLESS, &mut harmless),
            };
            let fault = choices[random.usize(..choices.len())];
            if self.inject(fault, random)? {
                *tally.faults.entry(fault).or_default() += 1;
            }
            if is_fatal {
                next_death += length.mul_f64(2.0 * random.f64() / size as f64);
            }
            self.watch((length / 50).min(Duration::from_secs(1)))?;
        }

        let launcher = self.launcher_gauge.growth().map(|growth| ("the launcher".into(), growth));
        let ranks = self
            .alive
            .iter()
            .filter_map(|rank| Some((format!("rank {rank}"), self.processes[rank].1.growth()?)));
        for (who, growth) in ranks.chain(launcher) {
            if growth.is_a_leak() {
                return Err(format!("{who} has grown: {growth:?}").into());
            }
            tally.add(Tally { growth: Some(growth), ..Tally::default() });
        }
        tally.rounds = self.finish()?;
        Ok(tally)
    }

    /// Returns how many rounds the job has completed.
    fn finish(&mut self) -> Outcome<u64> {
        fs::write(rank::stop_file(), "")?;
        self.await_that(|this| this.launcher.try_wait().is_ok_and(|status| status.is_some()))?;
        while let Ok(line) = self.lines.recv_timeout(self.liveness) {
            self.read(line)?;
        }
        let status = self.launcher.wait()?;
        // This is the namespace's first process, and so inherits the orphans.
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        fs::remove_file(rank::stop_file())?;

        let rounds = self.finished.values().copied().max().unwrap_or(0);
        let expected = self.alive.iter().map(|&rank| (rank, rounds)).collect();
        if !status.success() || self.finished != expected {
            let counted = &self.finished;
            return Err(
                format!("the job ended with {status}, and these rounds: {counted:?}").into()
            );
        }
        Ok(rounds)
    }

    pub fn host_of(&self, rank: Rank) -> usize {
        rank / self.ranks_per_host
    }

    pub fn signal(&self, rank: Rank, signal: Signal) -> Outcome {
        kill_process(self.processes[&rank].0, signal)
            .map_err(|error| format!("cannot signal rank {rank}: {error}").into())
    }

    pub fn note(&mut self, note: String) {
        self.notes.push_back(note);
        self.notes.drain(..self.notes.len().saturating_sub(NOTES_KEPT));
    }

    /// Waits for a round to begin with just the ranks that are alive.
    pub fn await_round(&mut self) -> Outcome {
        while let Ok(line) = self.lines.try_recv() {
            self.read(line)?;
        }
        let seen = self.good_rounds;
        self.await_that(|this| this.good_rounds > seen)
    }

    pub fn watch(&mut self, time: Duration) -> Outcome {
        let end = Instant::now() + time;
        while Instant::now() < end {
            self.listen(end)?;
        }
        Ok(())
    }

    fn await_that(&mut self, mut holds: impl FnMut(&mut Self) -> bool) -> Outcome {
        let patience = HANG + 4 * self.liveness;
        let deadline = Instant::now() + patience;
        while !holds(self) {
            if Instant::now() >= deadline {
                kill_process(Pid::from_child(&self.launcher), Signal::USR1)?;
                self.watch(Duration::from_secs(3))?;
                return Err(format!("the job has hung for {patience:?}").into());
            }
            if let Some(status) = self.launcher.try_wait()?.filter(|_| !holds(self)) {
                self.watch(READING_GAP)?;
                return Err(format!("the job ended early with {status}").into());
            }
            self.listen(deadline)?;
        }
        Ok(())
    }

    /// Takes one line, or the next reading.
    fn listen(&mut self, deadline: Instant) -> Outcome {
        let now = Instant::now();
        if now >= self.next_reading {
            self.next_reading = now + READING_GAP;
            self.launcher_gauge.read(Pid::from_child(&self.launcher));
            for (pid, gauge) in self.processes.values_mut() {
                gauge.read(*pid);
            }
        }
        match self.lines.recv_timeout(deadline.min(self.next_reading).duration_since(now)) {
            Ok(line) => return self.read(line),
            Err(RecvTimeoutError::Disconnected) => thread::sleep(Duration::from_millis(1)),
            Err(RecvTimeoutError::Timeout) => {}
        }
        Ok(())
    }

    fn read(&mut self, line: String) -> Outcome {
        let (word, rest) = line.split_once(' ').unwrap_or_default();
        let numbers: Vec<usize> = rest.split(' ').map_while(|it| it.parse().ok()).collect();
        match (word, &numbers[..]) {
            ("pid", &[rank, pid]) => {
                let pid = Pid::from_raw(pid.try_into()?).ok_or("a rank has no process id")?;
                self.processes.insert(rank, (pid, Gauge::default()));
            }
            ("round", ranks) => {
                if let Some(lost) = self.alive.iter().find(|rank| !ranks.contains(rank)) {
                    return Err(format!("rank {lost} was lost for no good reason").into());
                }
                self.good_rounds += u64::from(ranks == self.alive);
            }
            ("done", &[rank, rounds]) => _ = self.finished.insert(rank, rounds as u64),
            ("wrong", _) => return Err(line.into()),
            _ => self.note(line),
        }
        Ok(())
    }
}
