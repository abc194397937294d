//! A job of transports in one process, and the two ways to drive it: spinning and sleeping.

use std::io;
use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use rankwire::Rank;
use rankwire::transport::{JobKey, Setup, Transport};
use rankwire_transports::sim::{Conditions, Network};

use super::member::Member;

/// Generous, since tests share two cores with each other.
pub const DEADLINE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen.
pub const QUIET: Duration = Duration::from_millis(100);

type Open = Box<dyn Fn(&Setup) -> io::Result<Box<dyn Transport>>>;

/// A transport under test.
pub struct Subject {
    kind: Kind,
    /// Whether it learns by itself that a peer's process has gone.
    pub(super) notices_vanishing: bool,
    /// Whether it reads remotely, in one of its jobs at least.
    pub(super) reads: bool,
    /// Whether `expose` may return before the memory is ready, so that the owner has to finish that.
    pub(super) exposes_late: bool,
}

enum Kind {
    Real(Open),
    Simulated { conditions: fn(u64) -> Conditions, seeds: u64 },
}

impl Subject {
    /// The transport that `open` opens, as given to `Settings::custom_transport`.
    pub fn new<T: Transport + 'static>(open: fn(&Setup) -> io::Result<T>) -> Self {
        let open: Open = Box::new(move |setup| Ok(Box::new(open(setup)?)));
        Self::of(Kind::Real(open))
    }

    fn of(kind: Kind) -> Self {
        Self { kind, notices_vanishing: true, reads: false, exposes_late: false }
    }

    #[doc(hidden)]
    pub fn simulated(conditions: fn(u64) -> Conditions, seeds: u64) -> Self {
        Self::of(Kind::Simulated { conditions, seeds })
    }

    /// For a transport that leaves it to the control channel to notice a dead peer.
    pub fn without_death_detection(self) -> Self {
        Self { notices_vanishing: false, ..self }
    }

    /// For a transport that offers remote reads.
    pub fn with_remote_reads(self) -> Self {
        Self { reads: true, ..self }
    }

    /// The same, where memory is pinned in the background.
    #[doc(hidden)]
    pub fn with_late_remote_reads(self) -> Self {
        Self { reads: true, exposes_late: true, ..self }
    }

    /// Opens one rank of the job whose key is all `key`, unless the transport is simulated.
    pub(super) fn open(&self, rank: Rank, size: usize, key: u8) -> Option<Member> {
        let Kind::Real(open) = &self.kind else { return None };
        let setup = Setup::new(rank, size, JobKey::new([key; 32]), Ipv4Addr::LOCALHOST.into());
        Some(Member::new(open(&setup).expect("the transport opens")))
    }

    /// Jobs whose ranks don't know each other yet: one, or one for each seed.
    pub(super) fn unconnected_jobs(&self, size: usize) -> Vec<Job> {
        match self.kind {
            Kind::Real(_) => {
                let members = (0..size).map(|rank| self.open(rank, size, 1)).collect();
                vec![Job { members, network: None }]
            }
            Kind::Simulated { conditions, seeds } => (0..seeds)
                .map(|seed| {
                    Job::simulated(Network::new(seed, (0..size).collect(), conditions(seed)), size)
                })
                .collect(),
        }
    }

    #[doc(hidden)]
    pub fn jobs(&self, size: usize) -> Vec<Job> {
        let mut jobs = self.unconnected_jobs(size);
        jobs.iter_mut().for_each(|job| (0..size).for_each(|rank| job.introduce_peers_to(rank)));
        jobs
    }
}

pub struct Job {
    /// `None` for a rank that has vanished, or that is taken out so that nothing drives it.
    pub members: Vec<Option<Member>>,
    pub network: Option<Network>,
}

impl Job {
    pub fn simulated(network: Network, size: usize) -> Self {
        let member = |rank| Some(Member::new(Box::new(network.transport(rank))));
        Self { members: (0..size).map(member).collect(), network: Some(network) }
    }

    pub fn introduce_peers_to(&mut self, rank: Rank) {
        for peer in (0..self.members.len()).filter(|&peer| peer != rank) {
            let address = self[peer].transport.address();
            self[rank].transport.add_peer(peer, &address).expect("a peer's address is accepted");
        }
    }

    pub fn now(&self) -> Instant {
        self.network.as_ref().map_or_else(Instant::now, Network::now)
    }

    pub fn flush(&mut self) {
        let now = self.now();
        self.members.iter_mut().flatten().for_each(|member| member.flush(now));
    }

    /// Opens the link with a byte each way, and forgets those bytes.
    pub fn link(&mut self, one: Rank, other: Rank) {
        for (from, to) in [(one, other), (other, one)] {
            self[from].say(to, b"!");
            self.spin_until("the link opens", |job| job[to].heard(from).priority.pop().is_some());
        }
    }

    /// Polls every rank in turn, and never prepares to sleep.
    pub fn spin_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now() + DEADLINE;
        self.flush();
        while !done(self) {
            self.check(deadline, what);
            let now = self.now();
            let members = self.members.iter_mut().flatten();
            if !members.fold(false, |moved, member| member.poll(now) | moved) {
                self.pause(now + QUIET / 10);
            }
        }
    }

    pub fn spin_for(&mut self, time: Duration) {
        let end = self.now() + time;
        self.spin_until("time passes", |job| job.now() >= end);
    }

    /// Polls a rank only when its descriptor or its deadline says so. Returns how often that was.
    pub fn sleep_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) -> usize {
        let deadline = self.now() + DEADLINE;
        self.flush();
        let now = self.now();
        let mut alarms: Vec<_> = (self.members.iter_mut())
            .map(|member| member.as_mut()?.transport.prepare_sleep(now))
            .collect();
        let (mut polls, mut arrival) = (0, None);
        while !done(self) {
            self.check(deadline, what);
            let (now, before) = (self.now(), polls);
            for (rank, member) in self.members.iter_mut().enumerate() {
                let Some(member) = member else { continue };
                let is_due = alarms[rank].is_some_and(|alarm| alarm <= now);
                if is_due || arrival == Some(rank) || member.is_woken(Duration::ZERO) {
                    member.poll(now);
                    alarms[rank] = member.transport.prepare_sleep(now);
                    polls += 1;
                }
            }
            arrival = if polls == before { self.pause(now + QUIET / 10) } else { None };
        }
        polls
    }

    /// Lets time pass. Returns the simulated rank that something arrived for.
    fn pause(&self, limit: Instant) -> Option<Rank> {
        match &self.network {
            Some(network) => return network.advance(limit),
            None => std::thread::sleep(Duration::from_micros(20)),
        }
        None
    }

    fn check(&self, deadline: Instant, what: &str) {
        let failures = || self.members.iter().flatten().map(Member::failures).collect::<Vec<_>>();
        assert!(self.now() < deadline, "timed out before {what}; failures: {:?}", failures());
    }
}

impl Index<Rank> for Job {
    type Output = Member;

    fn index(&self, rank: Rank) -> &Member {
        self.members[rank].as_ref().expect("the rank is in the job")
    }
}

impl IndexMut<Rank> for Job {
    fn index_mut(&mut self, rank: Rank) -> &mut Member {
        self.members[rank].as_mut().expect("the rank is in the job")
    }
}
