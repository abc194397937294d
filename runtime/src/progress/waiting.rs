//! How callers wait: by driving the engine for a while, and then by sleeping.
//!
//! One caller polls at a time. A future polls in short slices, waking itself in between so that
//! other tasks run; only one future does so, and the rest rely on it or on the progress thread.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::habit::Habit;
use super::handover::{Driven, LEASE};
use super::shared::{Drive, Locked, Shared, State};
use super::sleeper::Sleeper;
use crate::engine::Engine;
use crate::protocol::{OpId, Outcome};

/// How long a caller polls in vain before it sleeps. Sleeping then adds about 1% to its wait.
const SPIN: Duration = Duration::from_micros(1500);
/// After this it yields between polls. A local round trip is shorter.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(40);
/// A yield that takes this long shows that someone else computes on this core. A sleeper would have
/// been woken ahead of them, so for a while callers sleep instead of yielding.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const CROWDED_FOR: Duration = Duration::from_millis(20);
/// The longest that a future polls before it lets other tasks run.
const SLICE: Duration = Duration::from_micros(25);
/// The same beside large transfers, where each slice costs two renewals and one write takes 130 us.
const LONG_SLICE: Duration = Duration::from_micros(300);
/// With this much under way, one system call can outlast the lease.
const LONG_TURN_BYTES: usize = 512 << 10;
const LONG_TURN: Duration = Duration::from_millis(2);

/// The lease where ranks outnumber cores. Callers there are off their core for longer than
/// [`LEASE`] all the time, and each would wake its thread to wait in the same queue.
const SHARED_CORE_LEASE: Duration = Duration::from_millis(4);
/// In a burst of small calls, one in this many reads the clock: every microsecond or two.
const CALLS_PER_READING: u32 = 16;
/// Likewise for turns that find nothing, which take 20 ns on shared memory and 300 on sockets.
const TURNS_PER_READING: u32 = 8;

pub(super) struct Waiting {
    pub lease: Duration,
    /// Stretches the times that suit a real CPU.
    slowness: u32,
    calls: u32,
    /// Zero where ranks outnumber cores.
    yield_after: Duration,
    crowded_until: Instant,
    /// A caller is inside its polling loop.
    polling: bool,
    /// The future that wakes itself to poll on.
    slicer: Option<Slicer>,
    last_glance: Instant,
    pub habit: Habit,
    /// A glance has renewed the lease since the thread last found it expired.
    pub leased_by_glance: bool,
}

#[derive(Clone, Copy)]
struct Slicer {
    op: OpId,
    idle_since: Instant,
    seen_at: Instant,
}

/// What came of polling.
pub(crate) enum Polled {
    Ended(Outcome),
    /// The slice is over: poll again soon.
    Paused,
    /// Someone else drives now: sleep until woken.
    HandedOver,
}

impl Waiting {
    pub fn new(spin: bool, now: Instant) -> Self {
        let slowness = if spin { super::slowness::measure() } else { 1 };
        let yield_after = if spin { SPIN_WITHOUT_YIELDING * slowness } else { Duration::ZERO };
        let lease = if spin { LEASE * slowness } else { SHARED_CORE_LEASE };
        Self {
            lease,
            slowness,
            calls: 0,
            yield_after,
            crowded_until: now,
            polling: false,
            slicer: None,
            last_glance: now,
            habit: Habit::new(now, slowness),
            leased_by_glance: false,
        }
    }

    /// A new operation deserves a new wait, by whichever future comes first.
    #[inline]
    pub fn note_call(&mut self, bytes: usize) {
        self.habit.note_call(bytes);
        self.slicer = None;
    }

    /// Counts a small call, and returns whether it is the one to read the clock.
    #[inline]
    pub fn is_reading_due(&mut self) -> bool {
        self.calls = (self.calls + 1) % CALLS_PER_READING;
        self.calls == 0
    }
}

impl Shared {
    /// Blocks until the operation ends, or until the deadline.
    #[inline]
    pub fn wait(&self, op: OpId, deadline: Option<Instant>) -> Option<Outcome> {
        if let Polled::Ended(outcome) = self.poll(op, false) {
            return Some(outcome);
        }
        self.assert_may_block();
        let signal = Arc::new(Signal::default());
        self.watch(op, signal.clone().into()).or_else(|| {
            signal.wait(deadline);
            self.lock().engine.protocol.operations.collect(op)
        })
    }

    #[inline]
    pub fn assert_may_block(&self) {
        assert!(
            matches!(self.drive, Drive::Threads(_)),
            "a simulated rank can't block: use `.await`"
        );
    }

    /// Has the waker woken when the operation ends, unless it has.
    pub fn watch(&self, op: OpId, waker: Waker) -> Option<Outcome> {
        let protocol = &mut self.lock().engine.protocol;
        protocol.watch(op, waker, || self.now());
        protocol.operations.collect(op)
    }

    /// Turns once and looks. The lease is worth its cost only to calls that come close together.
    pub fn glance<R>(&self, look: impl FnOnce(&mut Engine) -> R) -> R {
        let State { engine, handover, waiting } = &mut *self.lock();
        let Drive::Threads(sleeper) = &self.drive else { return look(engine) };
        let now = Instant::now();
        let previous = std::mem::replace(&mut waiting.last_glance, now);
        if handover.is_leased() || now < previous + LEASE {
            waiting.leased_by_glance = true;
            handover.lease(now, waiting.lease / 2, waiting.lease, sleeper);
        }
        engine.turn(now);
        let result = look(engine);
        handover.after_call(now, engine, sleeper);
        result
    }

    /// Drives the engine until the operation ends, for one slice if `sliced`.
    #[inline]
    pub fn poll(&self, op: OpId, sliced: bool) -> Polled {
        let mut locked = self.lock();
        let State { engine, handover, waiting } = &mut *locked;
        let slicer = waiting.slicer.take_if(|slicer| slicer.op == op);
        if let Some(outcome) = engine.protocol.operations.collect(op) {
            if let Drive::Threads(sleeper) = &self.drive {
                if !handover.is_leased() {
                    waiting.habit.note_visit(Instant::now());
                } else if waiting.is_reading_due() {
                    handover.extend(Instant::now(), waiting.lease, engine, sleeper);
                }
            }
            return Polled::Ended(outcome);
        }
        let Drive::Threads(sleeper) = &self.drive else { return Polled::HandedOver };
        let now = Instant::now();
        let other_future = waiting.slicer.is_some_and(|other| now < other.seen_at + LEASE);
        if waiting.polling || (sliced && other_future) {
            return Polled::HandedOver;
        }
        let idle_since = slicer.map_or(now, |slicer| slicer.idle_since);
        self.drive(locked, sleeper, Slicer { op, idle_since, seen_at: now }, sliced)
    }

    fn drive<'a>(
        &'a self,
        mut locked: Locked<'a>,
        sleeper: &Sleeper,
        wait: Slicer,
        sliced: bool,
    ) -> Polled {
        let Slicer { op, mut idle_since, seen_at: began } = wait;
        let (mut now, mut long_lease) = (began, false);
        let (lease, mut quick_turns) = (locked.waiting.lease, 0);
        locked.waiting.polling = true;
        locked.waiting.habit.note_return(began);
        locked.engine.protocol.observer.begin_wait(|| began);
        let polled = loop {
            let State { engine, handover, waiting } = &mut *locked;
            long_lease |= engine.protocol.is_moving_bulk()
                && lease < LONG_TURN
                && engine.protocol.bulk_under_way() >= LONG_TURN_BYTES;
            match (long_lease, now == began) {
                _ if quick_turns > 0 => {}
                (true, _) => handover.lease(now, LONG_TURN / 2, LONG_TURN, sleeper),
                // Renewing takes 4 us, which cost least as a wait begins: no answer is here yet.
                (false, true) => handover.lease(now, lease / 2, lease, sleeper),
                (false, false) => handover.lease(now, lease / 4, lease, sleeper),
            }
            let moved = engine.turn(now);
            if let Some(outcome) = engine.protocol.operations.collect(op) {
                break Polled::Ended(outcome);
            }
            // The clock and its arithmetic cost several times an idle turn of shared memory.
            quick_turns = (quick_turns + 1) % TURNS_PER_READING;
            if !moved
                && quick_turns > 0
                && !waiting.yield_after.is_zero()
                && !engine.protocol.is_moving_bulk()
            {
                continue;
            }
            quick_turns = 0;
            now = Instant::now();
            if moved {
                idle_since = now;
            }
            let idle = now - idle_since;
            let spin = if now < waiting.crowded_until { SPIN_WITHOUT_YIELDING } else { SPIN };
            if idle >= spin * waiting.slowness {
                handover.release(now, engine, sleeper);
                break Polled::HandedOver;
            }
            let woke_others = !engine.protocol.operations.chores.is_empty();
            if woke_others || self.is_contended() || (!moved && idle >= waiting.yield_after) {
                drop(locked);
                thread::yield_now();
                locked = self.lock();
                let before = std::mem::replace(&mut now, Instant::now());
                // Where ranks share cores, the others' turns make every yield slow.
                if now > before + SLOW_YIELD * locked.waiting.slowness
                    && !locked.waiting.yield_after.is_zero()
                {
                    locked.waiting.crowded_until = now + CROWDED_FOR;
                }
            }
            let slice = if long_lease { LONG_SLICE } else { SLICE } * locked.waiting.slowness;
            if sliced && (woke_others || now >= began + slice) {
                locked.waiting.slicer = Some(Slicer { op, idle_since, seen_at: now });
                break Polled::Paused;
            }
        };
        let State { engine, handover, waiting } = &mut *locked;
        waiting.polling = false;
        let now = if long_lease { Instant::now() } else { now };
        engine.protocol.observer.end_wait(now, matches!(polled, Polled::Ended(_)));
        if waiting.habit.note_leaving(now, matches!(polled, Polled::Ended(_))) {
            handover.release(now, engine, sleeper);
            waiting.habit.note_stay(now.elapsed());
        } else if long_lease && handover.is_leased() {
            handover.lease(now, Duration::ZERO, lease, sleeper);
        }
        polled
    }
}

/// Wakes a blocked thread. Unlike parking, it also works in an exit hook.
#[derive(Default)]
struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    fn wait(&self, deadline: Option<Instant>) {
        let raised = self.raised.lock().unwrap_or_else(PoisonError::into_inner);
        let lowered = |raised: &mut bool| !*raised;
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(left) => drop(self.changed.wait_timeout_while(raised, left, lowered)),
            None => drop(self.changed.wait_while(raised, lowered)),
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}
