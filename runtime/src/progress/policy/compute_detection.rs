//! Guesses whether the program will compute after this wait, from what it did before.
//!
//! A caller that comes straight back should keep the lease, and one that leaves should not: its
//! peers would wait until the lease ran out. Guessing wrong costs two system calls one way, and at
//! most one lease the other.

use std::time::{Duration, Instant};

use crate::progress::handover::LEASE;

/// An absence this long, beyond what its calls explain, is computing. At 60 us, the pauses between
/// short collectives passed for it, and an 8 B allreduce took 35 us instead of 12.
const ABSENCE: Duration = Duration::from_micros(100);
/// What a call may take: this, and a nanosecond for each byte up to the most that one copies.
const CALL_NS: u64 = 1000;
const MOST_COPIED: usize = 256 << 10;
/// Two absences within this many waits are a pattern, and as many waits then end by giving the lease
/// back. A step often has several. A lone absence is more often an interrupt or a stolen core.
const WAITS: u32 = 12;

pub(in crate::progress) struct ComputeDetection {
    left_at: Instant,
    /// How much of the time since then may have been spent in calls.
    explained_ns: u64,
    /// The caller left to sleep, so its absence says nothing.
    slept: bool,
    waits_since_absence: u32,
    /// The last absence was not a lone one.
    computes: bool,
}

impl ComputeDetection {
    pub fn new(now: Instant) -> Self {
        Self {
            left_at: now,
            explained_ns: 0,
            slept: false,
            waits_since_absence: u32::MAX,
            computes: false,
        }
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

    /// A caller is in the engine at this moment, so an absence can only begin later.
    #[inline]
    pub fn note_presence(&mut self, now: Instant) {
        (self.left_at, self.explained_ns) = (now, 0);
    }

    /// A caller has polled in vain, and is about to sleep.
    pub fn note_sleep(&mut self) {
        self.slept = true;
    }

    /// A caller comes to wait.
    #[inline]
    pub fn note_return(&mut self, now: Instant) {
        let (due, slept) = (self.left_at + ABSENCE, std::mem::take(&mut self.slept));
        if now > due && !slept && now > due + Duration::from_nanos(self.explained_ns) {
            self.computes = std::mem::take(&mut self.waits_since_absence) <= WAITS;
        }
    }

    /// A caller finds that the thread has ended its wait for it. That ends an absence too.
    pub fn note_visit(&mut self, now: Instant) {
        self.note_return(now);
        self.note_presence(now);
    }

    /// A caller stops polling. Returns whether its wait has ended and it is likely to stay away.
    #[inline]
    pub fn note_leaving(&mut self, now: Instant, ended: bool) -> bool {
        self.note_presence(now);
        self.waits_since_absence = self.waits_since_absence.saturating_add(ended.into());
        ended && self.is_wary()
    }

    /// How close two tests must be to take the lease. A test at the end of each short step, as
    /// in `MPI_Win_flush`, must not take back the lease that the step's wait gave up.
    pub fn longest_leased_pause(&self) -> Duration {
        if self.is_wary() { ABSENCE } else { LEASE }
    }

    #[inline]
    fn is_wary(&self) -> bool {
        self.computes && self.waits_since_absence <= WAITS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPUTING: u64 = 1000;

    struct Caller {
        detection: ComputeDetection,
        now: Instant,
    }

    impl Caller {
        /// One that has been absent once, so that the next absence makes a detection.
        fn suspected() -> Self {
            let now = Instant::now();
            let mut caller = Self { detection: ComputeDetection::new(now), now };
            assert!(!caller.wait_after(COMPUTING));
            caller
        }

        fn pass(&mut self, micros: u64) -> Instant {
            self.now += Duration::from_micros(micros);
            self.now
        }

        /// Whether the wait gives the lease back.
        fn wait_after(&mut self, micros: u64) -> bool {
            let now = self.pass(micros);
            self.detection.note_return(now);
            self.detection.note_leaving(now, true)
        }
    }

    #[test]
    fn only_time_that_calls_do_not_explain_counts_as_computing() {
        let mut caller = Caller::suspected();
        (0..256).for_each(|_| caller.detection.note_call(8));
        assert!(!caller.wait_after(200));
        assert!(caller.wait_after(200));
        assert!(!caller.detection.note_leaving(caller.now, false));
        assert!((1..WAITS).all(|_| caller.wait_after(0)));
        assert!(!caller.wait_after(0));
    }

    #[test]
    fn absences_make_a_pattern_only_when_they_are_close() {
        for (waits, is_pattern) in [(1, true), (WAITS, true), (WAITS + 1, false)] {
            let mut caller = Caller::suspected();
            for _step in 0..3 {
                (1..waits).for_each(|_| _ = caller.wait_after(0));
                assert_eq!(caller.wait_after(COMPUTING), is_pattern, "{waits} waits a step");
            }
        }
    }

    #[test]
    fn tests_with_computing_between_them_take_no_lease() {
        let (mut caller, step) = (Caller::suspected(), Duration::from_micros(200));
        assert!(caller.detection.longest_leased_pause() > step);
        assert!(caller.wait_after(200));
        assert!(caller.detection.longest_leased_pause() < step);
    }

    #[test]
    fn neither_a_sleep_nor_a_stall_inside_a_call_is_an_absence() {
        let mut caller = Caller::suspected();
        caller.detection.note_sleep();
        assert!(!caller.wait_after(COMPUTING));
        let stalled_until = caller.pass(COMPUTING);
        caller.detection.note_presence(stalled_until);
        assert!(!caller.wait_after(10));
        assert!(caller.wait_after(COMPUTING));
    }

    #[test]
    fn slow_calls_and_waits_that_the_thread_ended_do_not_prolong_wariness() {
        let mut caller = Caller::suspected();
        assert!(caller.wait_after(COMPUTING));
        // Each round is a call of 300 us and 60 us outside. The thread ends two waits in three.
        let mut wary_waits = 1;
        for round in 1..100 {
            caller.detection.note_stay(Duration::from_micros(300));
            if round % 3 > 0 {
                let now = caller.pass(360);
                caller.detection.note_visit(now);
            } else {
                wary_waits += u32::from(caller.wait_after(360));
            }
        }
        assert_eq!(wary_waits, WAITS);
    }
}
