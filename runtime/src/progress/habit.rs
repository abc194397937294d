//! Guesses whether the program will compute after this wait, from what it did before.
//!
//! A caller that comes straight back should keep the lease, and one that leaves should not: its
//! peers would wait until the lease ran out. Guessing wrong costs two system calls one way, and at
//! most one lease the other.

use std::time::{Duration, Instant};

/// An absence this long, beyond what its calls explain, is computing. At 60 us, the pauses between
/// short collectives passed for it, and an 8 B allreduce took 35 us instead of 12.
const ABSENCE: Duration = Duration::from_micros(100);
/// What a call may take: this, and a nanosecond for each byte up to the most that one copies.
const CALL_NS: u64 = 1000;
const MOST_COPIED: usize = 256 << 10;
/// After one absence, this many waits end by giving the lease back. A step often has several.
const WAITS: u32 = 12;

pub(super) struct Habit {
    left_at: Instant,
    /// How much of the time since then may have been spent in calls.
    explained_ns: u64,
    wary_waits: u32,
    absence: Duration,
    slowness: u32,
}

impl Habit {
    pub fn new(now: Instant, slowness: u32) -> Self {
        Self { left_at: now, explained_ns: 0, wary_waits: 0, absence: ABSENCE * slowness, slowness }
    }

    #[inline]
    pub fn note_call(&mut self, bytes: usize) {
        self.explained_ns += CALL_NS + bytes.min(MOST_COPIED) as u64;
    }

    /// Takes time that was spent in the engine, by a caller or by the thread, off the absence.
    ///
    /// Without the lease, calls wake threads and the thread takes the caller's core. If that passed
    /// for computing, the lease would be given back again, for ever.
    #[inline]
    pub fn note_stay(&mut self, stay: Duration) {
        self.left_at += stay;
    }

    /// A caller comes to wait.
    #[inline]
    pub fn note_return(&mut self, now: Instant) {
        let due = self.left_at + self.absence;
        if now > due && now > due + Duration::from_nanos(self.explained_ns) * self.slowness {
            self.wary_waits = WAITS;
        }
    }

    /// A caller finds that the thread has ended its wait for it. That ends an absence too.
    pub fn note_visit(&mut self, now: Instant) {
        self.note_return(now);
        self.note_leaving(now, false);
    }

    /// A caller stops polling. Returns whether its wait has ended and it is likely to stay away.
    #[inline]
    pub fn note_leaving(&mut self, now: Instant, ended: bool) -> bool {
        (self.left_at, self.explained_ns) = (now, 0);
        let stays_away = ended && self.wary_waits > 0;
        self.wary_waits -= u32::from(stays_away);
        stays_away
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_calls_do_not_explain_counts_as_computing() {
        let start = Instant::now();
        let at = |micros| start + Duration::from_micros(micros);
        let mut habit = Habit::new(start, 1);
        (0..256).for_each(|_| habit.note_call(8));
        habit.note_return(at(200));
        assert!(!habit.note_leaving(at(200), true));
        habit.note_return(at(400));
        assert!(!habit.note_leaving(at(400), false));
        assert!((0..WAITS).all(|_| habit.note_leaving(at(400), true)));
        assert!(!habit.note_leaving(at(400), true));
    }

    #[test]
    fn slow_calls_and_waits_that_the_thread_ended_do_not_prolong_wariness() {
        let start = Instant::now();
        let at = |micros: u64| start + Duration::from_micros(micros);
        let mut habit = Habit::new(start, 1);
        habit.note_return(at(1000));
        assert!(habit.note_leaving(at(1000), true));
        // Each round is a call of 300 us and 60 us outside. The thread ends two waits in three.
        let mut wary_waits = 1;
        for round in 1..100 {
            let now = at(1000 + 360 * round);
            habit.note_stay(Duration::from_micros(300));
            if round % 3 > 0 {
                habit.note_visit(now);
            } else {
                habit.note_return(now);
                wary_waits += u32::from(habit.note_leaving(now, true));
            }
        }
        assert_eq!(wary_waits, WAITS);
    }
}
