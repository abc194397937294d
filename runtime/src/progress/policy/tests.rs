//! The policy and the hand-over in virtual time, with a caller that follows a script.

use std::cell::Cell;

use super::*;
use crate::progress::handover::{Bell, Handover};

const US: Duration = Duration::from_micros(1);
const IDLE: Load = Load { is_needed: false, bulk: None };
const NEEDED: Load = Load { is_needed: true, bulk: None };

/// Counts the system calls that set the alarm.
#[derive(Default)]
struct Alarm {
    delay: Cell<Option<Duration>>,
    settings: Cell<usize>,
}

impl Bell for Alarm {
    fn watch(&self, _: bool) {}

    fn set_alarm(&self, delay: Option<Duration>) {
        self.delay.set(delay);
        self.settings.set(self.settings.get() + 1);
    }
}

struct Caller {
    policy: Policy,
    handover: Handover,
    alarm: Alarm,
    now: Instant,
}

/// How a wait went.
#[derive(Debug, Default, PartialEq)]
struct Course {
    first_yield: Option<Duration>,
    slept_after: Option<Duration>,
}

impl Caller {
    fn new(has_own_core: bool) -> Self {
        let now = Instant::now();
        let policy = Policy::new(has_own_core, false, now);
        Self { policy, handover: Handover::new(), alarm: Alarm::default(), now }
    }

    fn take(&mut self, lease: Lease) {
        self.handover.lease(self.now, lease.least, lease.most, &self.alarm);
    }

    /// Polls once a microsecond until the answer comes. Each yield takes `yielding`.
    fn wait(&mut self, answer_after: Duration, load: Load, yielding: Duration) -> Course {
        let (began, mut course) = (self.now, Course::default());
        let mut wait = self.policy.begin_wait(began, began, false);
        while self.now < began + answer_after {
            let (lease, _) = self.policy.before_polls(&mut wait, self.now, load);
            self.take(lease);
            self.now += US;
            match self.policy.after_polls(&mut wait, self.now, Polls::default()) {
                Next::Poll => {}
                Next::Yield => {
                    course.first_yield.get_or_insert(self.now - began);
                    self.policy.after_yield(self.now, self.now + yielding);
                    self.now += yielding;
                }
                Next::Sleep => return Course { slept_after: Some(self.now - began), ..course },
            }
        }
        self.policy.end_wait(self.now, true, load);
        self.policy.shorter_lease(&wait, self.now, load).into_iter().for_each(|it| self.take(it));
        course
    }

    fn renewals_in_10_000_round_trips(&mut self, load: Load) -> usize {
        let before = self.alarm.settings.get();
        (0..10_000).for_each(|_| _ = self.wait(US, load, US));
        self.alarm.settings.get() - before
    }
}

#[test]
fn a_caller_polls_then_yields_then_sleeps() {
    let course = Caller::new(true).wait(10_000 * US, IDLE, Duration::ZERO);
    assert_eq!(course, Course { first_yield: Some(40 * US), slept_after: Some(1500 * US) });
}

#[test]
fn a_caller_that_shares_its_core_yields_at_once_and_after_each_test() {
    let mut caller = Caller::new(false);
    assert_eq!(caller.wait(100 * US, IDLE, US).first_yield, Some(US));
    let yields = |mut caller: Caller| caller.policy.after_test(caller.now, IDLE, true);
    assert!(yields(caller) && !yields(Caller::new(true)));
}

#[test]
fn a_caller_under_a_quota_sleeps_early() {
    let mut caller = Caller::new(false);
    caller.policy = Policy::new(false, true, caller.now);
    assert_eq!(caller.wait(10_000 * US, IDLE, Duration::ZERO).slept_after, Some(40 * US));
}

#[test]
fn after_a_slow_yield_callers_sleep_early_for_a_while() {
    let mut caller = Caller::new(true);
    caller.wait(100 * US, IDLE, 600 * US);
    assert_eq!(caller.wait(10_000 * US, IDLE, US).slept_after, Some(40 * US));
    caller.now += CROWDED_FOR;
    assert!(caller.wait(10_000 * US, IDLE, US).slept_after >= Some(1500 * US));
}

#[test]
fn round_trips_seldom_renew_the_lease_unless_the_engine_is_needed() {
    let mut caller = Caller::new(true);
    caller.renewals_in_10_000_round_trips(IDLE);
    assert!(caller.renewals_in_10_000_round_trips(IDLE) <= 10);
    assert!(caller.renewals_in_10_000_round_trips(NEEDED) >= 33);
}

#[test]
fn whatever_needs_the_engine_cuts_a_long_lease_short() {
    let bulk = Load { is_needed: false, bulk: Some(LONG_POLL_BYTES) };
    let changes: [fn(&mut Caller, Load); 2] = [
        |caller, load| _ = caller.wait(10 * US, load, US),
        |caller, load| {
            let lease = caller.policy.after_call(caller.now, load);
            caller.take(lease);
        },
    ];
    for (change, load) in changes.into_iter().flat_map(|change| [(change, NEEDED), (change, bulk)])
    {
        let mut caller = Caller::new(true);
        let usual = Some(caller.policy.usual_lease());
        while caller.alarm.delay.get() <= usual {
            caller.wait(US, IDLE, US);
        }
        change(&mut caller, load);
        assert_eq!(caller.alarm.delay.get(), usual);
    }
}

#[test]
fn a_program_that_computes_gives_the_lease_back_only_while_the_engine_is_needed() {
    for (load, gives_back) in [(IDLE, false), (NEEDED, true)] {
        let mut caller = Caller::new(true);
        let steps = [(); 3].map(|()| {
            caller.now += 1000 * US;
            caller.policy.begin_wait(caller.now, caller.now, false);
            caller.policy.end_wait(caller.now, true, load)
        });
        assert_eq!(steps, [false, gives_back, gives_back]);
    }
}
