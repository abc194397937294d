//! The hand-over between callers and the progress thread.
//!
//! The thread sleeps on two things: the transports' descriptors, and an alarm. A caller that polls
//! takes a *lease*: it stops the thread from watching the descriptors, so that packets wake nobody,
//! and keeps the alarm a little ahead. If the caller never comes back, the alarm rings and the
//! thread takes over. Neither direction switches threads.
//!
//! Every method runs under the engine's lock, and leaves this true: **either the alarm is set no
//! later than the end of the lease, or the descriptors are watched and the alarm is set no later
//! than the engine's deadline, or the thread is awake.**

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

/// The longest that the engine stands still after a caller has left, if every rank has a core.
pub(crate) const LEASE: Duration = Duration::from_micros(300);

/// The engine, as the hand-over sees it.
pub(super) trait Driven {
    /// Polls once, and returns whether anything moved.
    fn progress(&mut self, now: Instant) -> bool;
    /// Flushes batched sends.
    fn flush(&mut self);
    /// Makes the descriptors report new work, and returns when to poll regardless.
    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant>;
}

/// What the progress thread sleeps on.
pub(super) trait Bell {
    fn watch(&self, descriptors: bool);
    /// The alarm rings from then until it is set again.
    fn set_alarm(&self, delay: Option<Duration>);
}

pub(super) struct Handover {
    /// False while callers hold the lease, which ends with the alarm.
    watching: bool,
    alarm: Option<Instant>,
    /// When a caller last polled the engine.
    polled_at: Option<Instant>,
}

impl Handover {
    /// The descriptors start out watched, and the alarm unset.
    pub fn new() -> Self {
        Self { watching: true, alarm: None, polled_at: None }
    }

    #[inline]
    pub fn is_leased(&self) -> bool {
        !self.watching
    }

    /// Makes the lease end between `least` and `most` from now. Setting the alarm is a system call,
    /// so a wide range is cheap.
    #[inline(always)]
    pub fn lease(&mut self, now: Instant, least: Duration, most: Duration, bell: &impl Bell) {
        self.polled_at = Some(now);
        if self.watching {
            self.watching = false;
            bell.watch(false);
        }
        self.keep_alarm_within(now, least, most, bell);
    }

    #[inline(always)]
    fn keep_alarm_within(
        &mut self,
        now: Instant,
        least: Duration,
        most: Duration,
        bell: &impl Bell,
    ) {
        if self.alarm.is_none_or(|alarm| alarm < now + least || alarm > now + most) {
            self.set_alarm(now, Some(now + most), bell);
        }
    }

    /// Renews a lease that is held, and polls if nobody has for `longest_pause`. A long burst of calls
    /// then neither wakes the thread nor starves the engine.
    #[inline]
    pub fn extend(
        &mut self,
        now: Instant,
        (least, most): (Duration, Duration),
        longest_pause: Duration,
        engine: &mut impl Driven,
        bell: &impl Bell,
    ) {
        if !self.is_leased() {
            return;
        }
        self.keep_alarm_within(now, least, most, bell);
        if self.polled_at.is_none_or(|then| then + longest_pause <= now) {
            self.polled_at = Some(now);
            engine.progress(now);
        }
    }

    /// Gives the engine to the thread, because the caller is about to sleep.
    pub fn release(&mut self, now: Instant, engine: &mut impl Driven, bell: &impl Bell) {
        let deadline = self.rest(now, engine, bell);
        self.ring_by(now, deadline, bell);
    }

    /// Follows any call that changed the engine without holding the lease.
    #[inline]
    pub fn after_call(&mut self, now: Instant, engine: &mut impl Driven, bell: &impl Bell) {
        if self.watching {
            let deadline = engine.prepare_sleep(now);
            self.ring_by(now, deadline, bell);
        }
    }

    /// What the thread does when it wakes. Returns whether it may sleep again.
    pub fn on_wake(&mut self, now: Instant, engine: &mut impl Driven, bell: &impl Bell) -> bool {
        let rang = self.alarm.is_some_and(|alarm| alarm <= now);
        if self.is_leased() && !rang {
            return true;
        }
        engine.progress(now);
        let deadline = self.rest(now, engine, bell);
        if deadline.is_some_and(|deadline| deadline <= now) {
            return false;
        }
        if rang {
            self.set_alarm(now, deadline, bell);
        } else {
            self.ring_by(now, deadline, bell);
        }
        true
    }

    fn rest(
        &mut self,
        now: Instant,
        engine: &mut impl Driven,
        bell: &impl Bell,
    ) -> Option<Instant> {
        engine.flush();
        if !self.watching {
            self.watching = true;
            bell.watch(true);
        }
        engine.prepare_sleep(now)
    }

    /// An alarm that is early only costs a wake-up, so it is never put off.
    fn ring_by(&mut self, now: Instant, deadline: Option<Instant>, bell: &impl Bell) {
        if deadline.is_some_and(|deadline| self.alarm.is_none_or(|alarm| deadline < alarm)) {
            self.set_alarm(now, deadline, bell);
        }
    }

    fn set_alarm(&mut self, now: Instant, at: Option<Instant>, bell: &impl Bell) {
        self.alarm = at;
        bell.set_alarm(at.map(|at| at.saturating_duration_since(now)));
    }
}
