//! Detects that this rank has stalled, and tells the hub what it waits for.
//!
//! The hub can't ask when it needs to know, since Ctrl-C ends the ranks along with the launcher.

use std::time::{Duration, Instant};

use rankwire_runtime::node::Node;
use rankwire_runtime::recovery::Activity;
use rustix::time::{ClockId, clock_gettime};

use crate::control::wire::{BLOCKED_AFTER, Stall, Up};

/// Between checks. Above 200 ranks it is a millisecond for each, so that the hub gets no more than
/// 1000 reports a second.
const INTERVAL: Duration = Duration::from_millis(200);

/// A snapshot visits every pending operation, and may take no more than one part in this many.
const SPARSENESS: u32 = 500;

#[derive(Debug)]
pub(super) struct StallWatch {
    pub interval: Duration,
    next_look: Instant,
    latest: Reading,
    /// Since when the rank has only waited.
    idle_since: Instant,
    suspicion: Suspicion,
    reported: Option<Stall>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Suspicion {
    None,
    /// A network that is down looks like a deadlock, until the links are tried.
    Pinged,
    Blocked,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    at: Instant,
    activity: Activity,
    cpu: Duration,
}

impl Reading {
    fn now(activity: Activity) -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        Self { at: Instant::now(), activity, cpu }
    }

    /// A task may await a message for hours beside others that compute.
    fn is_idle_since(&self, earlier: &Self) -> bool {
        let span = self.at - earlier.at;
        !self.activity.is_fetching
            && self.activity.waited.saturating_sub(earlier.activity.waited) >= span / 2
            && self.cpu.saturating_sub(earlier.cpu) <= span / 10
    }
}

impl StallWatch {
    pub fn new(size: usize) -> Self {
        let reading = Reading::now(Activity::default());
        Self {
            interval: INTERVAL.max(Duration::from_millis(size as u64)),
            next_look: reading.at,
            latest: reading,
            idle_since: reading.at,
            suspicion: Suspicion::None,
            reported: None,
        }
    }

    /// Call it at least once in each interval. Returns what the hub must be told.
    pub fn look(&mut self, node: &Node) -> Option<Up> {
        if Instant::now() < self.next_look {
            return None;
        }
        let reading = Reading::now(node.activity());
        let earlier = std::mem::replace(&mut self.latest, reading);
        let is_still = reading.activity.messages == earlier.activity.messages;
        let snapshot = is_still.then(|| node.snapshot()).filter(|it| !it.waits.is_empty());
        let cost = Reading::now(reading.activity).cpu.saturating_sub(reading.cpu);
        // A little early, since the caller's timer may be too.
        self.next_look =
            reading.at + (self.interval * 3 / 4).max(SPARSENESS * cost.min(reading.at.elapsed()));

        let is_unchanged = snapshot.as_ref() == self.reported.as_ref().map(|it| &it.snapshot);
        if snapshot.is_none() || !is_unchanged || !reading.is_idle_since(&earlier) {
            (self.idle_since, self.suspicion) = (reading.at, Suspicion::None);
        } else if self.suspicion == Suspicion::None && reading.at - self.idle_since >= BLOCKED_AFTER
        {
            node.ping_all();
            self.suspicion = Suspicion::Pinged;
        } else if self.suspicion == Suspicion::Pinged && !reading.activity.awaits_pongs {
            self.suspicion = Suspicion::Blocked;
        }
        let is_blocked = self.suspicion == Suspicion::Blocked;
        let stall = snapshot.map(|snapshot| Stall { snapshot, is_blocked });
        (stall != self.reported).then(|| {
            self.reported.clone_from(&stall);
            Up::Stalled(stall)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_idle_only_while_it_waits_computes_nothing_and_fetches_nothing() {
        let start =
            Reading { at: Instant::now(), activity: Activity::default(), cpu: Duration::ZERO };
        let is_idle = |waited, cpu, is_fetching| {
            let [span, waited, cpu] = [200, waited, cpu].map(Duration::from_millis);
            let activity = Activity { waited, is_fetching, ..Activity::default() };
            Reading { at: start.at + span, activity, cpu }.is_idle_since(&start)
        };
        assert!(is_idle(200, 1, false));
        assert!(!is_idle(0, 1, false) && !is_idle(200, 100, false) && !is_idle(200, 1, true));
    }
}
