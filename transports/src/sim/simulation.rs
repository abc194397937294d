//! Describes a simulated job: its ranks, its network, and what goes wrong when.

use std::time::Duration;

use rankwire_runtime::Rank;
use rankwire_runtime::node::Tuning;

use super::{Conditions, Counters};

/// Runs an async program on every rank, through the real engine, on one thread in virtual time.
///
/// Programs must await their operations: the blocking forms would stop the whole simulation.
///
/// ```
/// use rankwire_transports::sim::Simulation;
///
/// let outcome = Simulation::new(7, 2).run(async |world, _clock| {
///     let peer = 1 - world.rank();
///     world.send(peer, 0, vec![world.rank() as u8]).await.unwrap();
///     world.recv::<u8>(peer, 0).await.unwrap().data
/// });
/// assert_eq!(outcome.results, [Some(vec![1]), Some(vec![0])]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Simulation {
    pub(super) seed: u64,
    pub(super) hosts: Vec<usize>,
    pub(super) conditions: Conditions,
    pub(super) tuning: Tuning,
    pub(super) control_delay: Duration,
    pub(super) deadline: Duration,
    pub(super) incidents: Vec<(Duration, Incident)>,
}

/// Something that happens to a simulated job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Incident {
    /// The rank's process dies. Its links fail, and the control channel tells every rank.
    Kill(Rank),
    /// The rank freezes, engine and all, and nobody is told.
    Stop(Rank),
    /// A stopped rank runs again.
    Resume(Rank),
    /// The link between two ranks breaks.
    Disconnect(Rank, Rank),
    /// Someone else streams into a host.
    Background {
        /// The host's number.
        host: usize,
        /// The bytes that the stream keeps in flight. Zero ends it.
        window: usize,
    },
}

/// How a simulation ended.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What each rank's program returned, or `None` if it was killed or stopped before that.
    pub results: Vec<Option<T>>,
    /// The virtual time at which the last program returned.
    pub elapsed: Duration,
    /// What the network carried.
    pub counters: Counters,
}

impl Simulation {
    /// `ranks` ranks, each on a host of its own, on [gigabit](Conditions::gigabit) links.
    pub fn new(seed: u64, ranks: usize) -> Self {
        Self {
            seed,
            hosts: (0..ranks).collect(),
            conditions: Conditions::gigabit(),
            tuning: Tuning::default(),
            // From 1 us to 4 ms, so that news of a rank overtakes its last bytes in some runs.
            control_delay: Duration::from_micros(1 << fastrand::Rng::with_seed(seed).u32(..=12)),
            deadline: Duration::from_secs(60),
            incidents: Vec::new(),
        }
    }

    /// Puts each rank on the host with the number that `host_of` gives.
    pub fn hosts(self, host_of: impl Fn(Rank) -> usize) -> Self {
        Self { hosts: (0..self.hosts.len()).map(host_of).collect(), ..self }
    }

    /// Sets the kind of network.
    pub fn conditions(self, conditions: Conditions) -> Self {
        Self { conditions, ..self }
    }

    /// Uses the [erratic](Conditions::erratic) network that the seed gives.
    pub fn erratic(self) -> Self {
        Self { conditions: Conditions::erratic(self.seed), ..self }
    }

    /// Sets every engine's tuning.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Sets how long news of a rank's leaving or death takes. By default the seed decides.
    pub fn control_delay(self, control_delay: Duration) -> Self {
        Self { control_delay, ..self }
    }

    /// Sets the virtual time by which the programs must have returned. By default, a minute.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Makes something happen at a virtual time.
    pub fn at(mut self, time: Duration, incident: Incident) -> Self {
        self.incidents.push((time, incident));
        self
    }
}
