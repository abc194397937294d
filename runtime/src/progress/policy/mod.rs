//! When callers poll, yield and sleep, and for how long they hold the lease.
//!
//! It is a state machine that is given the time and what the engine has under way. It reads no
//! clock and makes no system call, so it is tested in virtual time.

mod compute_detection;
mod test_loop;
#[cfg(test)]
mod tests;
mod times;

use std::time::{Duration, Instant};

use crate::base::SMALL;
use compute_detection::ComputeDetection;
use test_loop::TestLoop;
use times::*;

/// How long a slow yield is remembered.
const CROWDED_FOR: Duration = Duration::from_millis(20);
/// The lease stays short for this long after the engine was last needed, so that it seldom changes.
const NEEDED_FOR: Duration = Duration::from_millis(2);
/// With this much under way, one system call can outlast the lease, and a renewal costs little.
const LONG_POLL_BYTES: usize = 512 << 10;
/// In a burst of small calls, one in this many reads the clock: every few microseconds.
const CALLS_PER_READING: u32 = 64;
/// Likewise for polls that find nothing, which take 20 ns on shared memory and 300 on sockets.
const POLLS_PER_READING: u32 = 8;
/// Long enough for a caller to get its core back and call again.
const GRACE: Duration = Duration::from_micros(40);

pub(super) struct Policy {
    times: Times,
    pub computing: ComputeDetection,
    /// Small calls that may still go without reading the clock.
    untimed_calls: u32,
    crowded_until: Instant,
    /// When anything last needed the engine to move by itself.
    needed_at: Instant,
    /// The lease may outlast the usual one, since nothing needed the engine.
    has_idle_lease: bool,
    /// The most that the latest timed call moved, or has posted a receive for.
    call_bytes: usize,
    last_test: Instant,
    pub tests: TestLoop,
    /// A test has renewed the lease since the thread last found it expired.
    leased_by_test: bool,
}

/// What the engine has under way.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// Whether peers or other callers would wait for an engine that stood still. Short transfers
    /// within a host don't count: the thread could move them only by taking the program's core.
    pub is_needed: bool,
    /// The length of the open transfers, if there are any.
    pub bulk: Option<usize>,
}

impl Load {
    #[inline(always)]
    pub fn needs_engine(&self) -> bool {
        self.is_needed | (self.bulk >= Some(LONG_POLL_BYTES))
    }
}

/// The lease is to end between these two times from now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lease {
    pub least: Duration,
    pub most: Duration,
}

/// One caller's stretch of polling.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub idle_since: Instant,
    began: Instant,
    /// A future's, which must let other tasks run.
    is_sliced: bool,
    is_beside_bulk: bool,
}

/// What came of a few polls that did not end the wait.
#[derive(Clone, Copy, Default)]
pub(super) struct Polls {
    pub moved: bool,
    pub woke_others: bool,
    /// Another thread is blocked on the engine's lock.
    pub is_contended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Poll,
    /// Let others have the engine and the core first.
    Yield,
    /// Give the engine to the progress thread.
    Sleep,
}

impl Policy {
    pub fn new(has_own_core: bool, is_rationed: bool, now: Instant) -> Self {
        Self {
            times: Times::new(has_own_core, is_rationed),
            computing: ComputeDetection::new(now),
            untimed_calls: 0,
            crowded_until: now,
            needed_at: now,
            has_idle_lease: false,
            call_bytes: 0,
            last_test: now,
            tests: TestLoop::default(),
            leased_by_test: false,
        }
    }

    /// Counts a call that moves at most `bytes`, and returns whether it can make do with the last
    /// reading of the clock. Only large payloads are timed, and a reading costs as much as a small call.
    #[inline(always)]
    pub fn skips_clock(&mut self, bytes: usize, is_leased: bool) -> bool {
        self.computing.note_call(bytes);
        if bytes <= SMALL && is_leased && self.untimed_calls > 0 {
            self.untimed_calls -= 1;
            return true;
        }
        self.call_bytes = bytes;
        false
    }

    /// Whether the lease must be cut short if a call makes the engine needed.
    #[inline(always)]
    pub fn has_idle_lease(&self) -> bool {
        self.has_idle_lease
    }

    /// Whether the current call takes a lease that nobody holds. More are likely to follow a small
    /// one, and without the lease each would have to prepare the thread's sleep.
    pub fn takes_lease(&self, load: Load) -> bool {
        self.call_bytes <= SMALL && !load.needs_engine()
    }

    /// The lease after a call that read the clock.
    pub fn after_call(&mut self, now: Instant, load: Load) -> Lease {
        self.untimed_calls = CALLS_PER_READING;
        let is_needed = load.is_needed | (std::mem::take(&mut self.call_bytes) >= LONG_POLL_BYTES);
        self.lease(now, Load { is_needed, ..load }, self.times.half_lease)
    }

    /// The lease for a test, which is worth its cost only to tests that come close together, or while
    /// nothing needs the engine.
    pub fn on_test(&mut self, now: Instant, load: Load, is_leased: bool) -> Option<Lease> {
        let previous = self.last_test;
        let is_loop = is_leased || now < previous + self.computing.longest_leased_pause();
        self.leased_by_test |= is_loop;
        (is_loop || !load.needs_engine()).then(|| self.lease(now, load, self.times.half_lease))
    }

    /// Returns whether the caller should yield: its loop would keep the awaited rank off this core.
    pub fn after_test(&mut self, now: Instant, load: Load, is_vain: bool) -> bool {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_test, now));
        self.tests.note_poll(gap, is_vain && self.times.has_own_core && load.bulk.is_none());
        is_vain && !self.times.has_own_core
    }

    pub fn begin_wait(&mut self, now: Instant, idle_since: Instant, is_sliced: bool) -> Wait {
        self.computing.note_return(now);
        Wait { idle_since, began: now, is_sliced, is_beside_bulk: false }
    }

    /// The lease for the next polls, and how many to make before the clock is read.
    #[inline(always)]
    pub fn before_polls(&mut self, wait: &mut Wait, now: Instant, load: Load) -> (Lease, u32) {
        let times = &self.times;
        wait.is_beside_bulk |= times.has_own_core && load.bulk >= Some(LONG_POLL_BYTES);
        let polls = if times.has_own_core && load.bulk.is_none() { POLLS_PER_READING } else { 1 };
        let lease = match (wait.is_beside_bulk, now == wait.began) {
            (true, _) => Lease { least: LONG_LEASE / 2, most: LONG_LEASE },
            // Renewing takes 4 us, which cost least as a wait begins: no answer is here yet.
            (false, true) => self.lease(now, load, times.half_lease),
            (false, false) => self.lease(now, load, times.quarter_lease),
        };
        (lease, polls)
    }

    #[inline(always)]
    pub fn after_polls(&mut self, wait: &mut Wait, now: Instant, polls: Polls) -> Next {
        if polls.moved {
            wait.idle_since = now;
        }
        let times = &self.times;
        let spin = if now < self.crowded_until { SPIN_WITHOUT_YIELDING } else { times.spin };
        if now >= wait.idle_since + spin {
            self.computing.note_sleep();
            return Next::Sleep;
        }
        let is_bored = !polls.moved && now >= wait.idle_since + times.yield_after;
        if polls.woke_others || is_bored || polls.is_contended { Next::Yield } else { Next::Poll }
    }

    pub fn after_yield(&mut self, before: Instant, now: Instant) {
        // Where ranks share cores, the others' turns make every yield slow.
        if self.times.has_own_core && now > before + SLOW_YIELD {
            self.crowded_until = now + CROWDED_FOR;
        }
    }

    /// Whether a future must now let other tasks run.
    #[inline(always)]
    pub fn is_slice_over(&self, wait: &Wait, now: Instant, polls: Polls) -> bool {
        let slice = if wait.is_beside_bulk { LONG_SLICE } else { SLICE };
        wait.is_sliced && (polls.woke_others || now >= wait.began + slice)
    }

    /// A caller stops polling. Returns whether it should give the lease back, because it is likely
    /// to compute while the engine is needed.
    #[inline(always)]
    pub fn end_wait(&mut self, now: Instant, has_ended: bool, load: Load) -> bool {
        self.computing.note_leaving(now, has_ended) && load.needs_engine()
    }

    /// The lease for a caller that leaves and keeps it, if the one that it has is too long.
    #[inline(always)]
    pub fn shorter_lease(&mut self, wait: &Wait, now: Instant, load: Load) -> Option<Lease> {
        let is_too_long = wait.is_beside_bulk || (self.has_idle_lease && load.needs_engine());
        is_too_long.then(|| self.lease(now, Load { is_needed: true, bulk: None }, Duration::ZERO))
    }

    /// The lease that the thread grants as it wakes, in place of taking over.
    pub fn on_wake(&mut self, now: Instant, caller_is_inside: bool, load: Load) -> Option<Lease> {
        // A call has outlasted the lease. Taking over now could keep the caller off its core for a
        // whole time slice. Likewise for a loop of tests that an interrupt caught between two.
        if caller_is_inside {
            self.computing.note_presence(now);
            return Some(self.lease(now, load, self.times.half_lease));
        }
        std::mem::take(&mut self.leased_by_test).then_some(Lease { least: GRACE, most: GRACE })
    }

    /// How long an engine may go unpolled, and a paused future unseen.
    pub fn usual_lease(&self) -> Duration {
        self.times.lease
    }

    /// Each renewal delays a message, so they are rare while nothing needs the engine.
    #[inline(always)]
    fn lease(&mut self, now: Instant, load: Load, least: Duration) -> Lease {
        if load.needs_engine() {
            (self.needed_at, self.has_idle_lease) = (now, false);
        } else if !self.has_idle_lease {
            self.has_idle_lease = now >= self.needed_at + NEEDED_FOR;
        }
        match self.has_idle_lease {
            true => Lease { least: const { IDLE_LEASE.checked_div(2).unwrap() }, most: IDLE_LEASE },
            false => Lease { least, most: self.times.lease },
        }
    }
}

impl Wait {
    /// Whether the clock must be read as the wait ends, since its last polls may have been long.
    pub fn needs_reading(&self) -> bool {
        self.is_beside_bulk
    }
}
