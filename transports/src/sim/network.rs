//! The handle through which a test moves a simulated network's time and breaks its parts.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;

use super::fabric::{Fabric, RankState};
use super::wire::Wire;
use super::{Conditions, Counters};

/// A simulated network. Its time stands still between calls of [`advance`](Self::advance).
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    start: Instant,
    /// A copy of the wire's time, since an inbox may read the clock while the fabric is locked.
    elapsed_nanos: AtomicU64,
    fabric: Mutex<Fabric>,
}

impl Network {
    /// A network in which rank `r` runs on host number `hosts[r]`.
    ///
    /// # Panics
    /// If the conditions have no bandwidth, or empty packets or buffers.
    pub fn new(seed: u64, hosts: Vec<usize>, conditions: Conditions) -> Self {
        let Conditions { bandwidth, packet, priority_buffer, bulk_buffer, .. } = conditions;
        assert!(
            bandwidth > 0 && packet > 0 && priority_buffer > 0 && bulk_buffer > 0,
            "bandwidth, packet and buffer sizes must be above zero: {conditions:?}"
        );
        let ranks = hosts.iter().map(|_| RankState::default()).collect();
        let fabric = Mutex::new(Fabric { wire: Wire::new(seed, hosts, conditions), ranks });
        Self(Arc::new(Shared { start: Instant::now(), elapsed_nanos: AtomicU64::new(0), fabric }))
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.0.start + self.elapsed()
    }

    /// The virtual time since the network was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.elapsed_nanos.load(Ordering::Relaxed))
    }

    /// Moves time on until something arrives for a running rank, and returns that rank. Stops at
    /// `limit` if nothing does.
    pub fn advance(&self, limit: Instant) -> Option<Rank> {
        let mut fabric = self.fabric();
        let woken = fabric.advance(limit.saturating_duration_since(self.0.start));
        self.0.elapsed_nanos.store(fabric.wire.now.as_nanos() as u64, Ordering::Relaxed);
        woken
    }

    /// When the network next does something, or `None` if no rank's packet is under way.
    pub fn next_event(&self) -> Option<Instant> {
        let wire = &self.fabric().wire;
        wire.next_event().filter(|_| wire.in_flight > 0).map(|at| self.0.start + at)
    }

    /// Breaks the link between two ranks. What is under way is lost, and both are told.
    pub fn disconnect(&self, one: Rank, other: Rank) {
        let mut fabric = self.fabric();
        fabric.close(one, other);
        fabric.close(other, one);
    }

    /// Ends a rank's process. What it had sent arrives, and then its links fail.
    pub fn kill(&self, rank: Rank) {
        self.fabric().kill(rank);
    }

    /// Freezes a rank, as `SIGSTOP` does. Its links stay up and its memory can still be read.
    pub fn stop(&self, rank: Rank) {
        self.fabric().ranks[rank].stopped = true;
    }

    /// Lets a stopped rank run again. Poll it next.
    pub fn resume(&self, rank: Rank) {
        self.fabric().ranks[rank].stopped = false;
    }

    /// Has someone else stream into a host with `window` bytes in flight. Zero ends the stream.
    pub fn set_background(&self, host: usize, window: usize) {
        self.fabric().wire.set_background(host, window);
    }

    /// What has been carried since the start, or since the last call of `take_counters`.
    pub fn counters(&self) -> Counters {
        self.fabric().wire.counters.clone()
    }

    /// Returns the counters and sets them to zero.
    pub fn take_counters(&self) -> Counters {
        std::mem::take(&mut self.fabric().wire.counters)
    }

    pub(super) fn fabric(&self) -> MutexGuard<'_, Fabric> {
        // Transports are dropped while a failed test unwinds, and must not panic again.
        self.0.fabric.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
