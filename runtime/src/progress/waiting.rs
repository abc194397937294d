//! How callers wait: by driving the engine for a while, and then by sleeping.
//!
//! One caller polls at a time. A future polls in short slices, waking itself in between so that
//! other tasks run; only one future does so, and the rest rely on it or on the progress thread.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::compute_detection::ComputeDetection;
use super::handover::LEASE;
use super::shared::{Drive, Locked, Shared, State};
use super::sleeper::Sleeper;
use super::times::Times;
use crate::base::Fuse;
use crate::engine::Engine;
use crate::request::{Callback, OpId, Outcome};

/// How long a slow yield is remembered.
const CROWDED_FOR: Duration = Duration::from_millis(20);
/// With this much under way, one system call can outlast the lease.
const LONG_TURN_BYTES: usize = 512 << 10;

/// In a burst of small calls, one in this many reads the clock: every microsecond or two.
const CALLS_PER_READING: u32 = 16;
/// Likewise for turns that find nothing, which take 20 ns on shared memory and 300 on sockets.
const TURNS_PER_READING: u32 = 8;

pub(super) struct Waiting {
    pub times: Times,
    calls: u32,
    crowded_until: Instant,
    /// A caller is inside its polling loop.
    polling: bool,
    /// The future that wakes itself to poll on.
    slicer: Option<Slicer>,
    last_test: Instant,
    pub habit: ComputeDetection,
    /// A glance has renewed the lease since the thread last found it expired.
    pub leased_by_test: bool,
}

#[derive(Clone, Copy)]
struct Slicer {
    op: OpId,
    idle_since: Instant,
    seen_at: Instant,
}

/// What came of a few turns.
#[derive(PartialEq)]
enum Turned {
    Ended,
    Moved,
    InVain,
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
    pub fn new(spin: bool, slowness: u32, now: Instant) -> Self {
        Self {
            times: Times::new(spin, slowness),
            calls: 0,
            crowded_until: now,
            polling: false,
            slicer: None,
            last_test: now,
            habit: ComputeDetection::new(now, slowness),
            leased_by_test: false,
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
    /// Takes the outcome of an operation that has ended well, if that needs no lock.
    #[inline(always)]
    pub fn collect(&self, op: OpId) -> Option<Outcome> {
        op.collect(&self.collected).map(Ok)
    }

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
            self.lock().engine.protocol.port.operations.collect(op)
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
        let outcome = protocol.port.operations.collect(op);
        match outcome {
            None => protocol.watch(op, waker, || self.now()),
            Some(_) => protocol.port.operations.callbacks.push(Callback::Release(Box::new(waker))),
        }
        outcome
    }

    /// Turns once and looks. The lease is worth its cost only to calls that come close together.
    pub fn test<R>(&self, look: impl FnOnce(&mut Engine) -> R) -> R {
        let State { engine, handover, waiting } = &mut *self.lock();
        let Drive::Threads(sleeper) = &self.drive else { return look(engine) };
        let (now, fuse) = (Instant::now(), Fuse::arm());
        let previous = std::mem::replace(&mut waiting.last_test, now);
        if handover.is_leased() || now < previous + waiting.habit.longest_leased_pause() {
            waiting.leased_by_test = true;
            handover.lease(now, waiting.times.half_lease, waiting.times.lease, sleeper);
        }
        engine.turn(now);
        let result = look(engine);
        handover.after_call(now, engine, sleeper);
        fuse.disarm();
        result
    }

    /// Drives the engine until the operation ends, for one slice if `sliced`.
    #[inline(never)]
    pub fn poll(&self, op: OpId, sliced: bool) -> Polled {
        let fuse = Fuse::arm();
        let polled = self.collect_or_drive(op, sliced);
        fuse.disarm();
        polled
    }

    #[inline(always)]
    fn collect_or_drive(&self, op: OpId, sliced: bool) -> Polled {
        let mut locked = self.lock();
        let State { engine, handover, waiting } = &mut *locked;
        let slicer = waiting.slicer.take_if(|slicer| slicer.op == op);
        if let Some(outcome) = engine.protocol.port.operations.collect(op) {
            if let Drive::Threads(sleeper) = &self.drive {
                if !handover.is_leased() {
                    waiting.habit.note_visit(Instant::now());
                } else if waiting.is_reading_due() {
                    handover.extend(Instant::now(), waiting.times.lease, engine, sleeper);
                }
            }
            return Polled::Ended(outcome);
        }
        if !sliced {
            engine.protocol.note_blocking(op);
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

    #[inline(always)]
    fn drive<'a>(
        &'a self,
        mut locked: Locked<'a>,
        sleeper: &Sleeper,
        wait: Slicer,
        sliced: bool,
    ) -> Polled {
        let Slicer { op, mut idle_since, seen_at: began } = wait;
        let (mut now, mut long_lease) = (began, false);
        let State { engine, waiting, .. } = &mut *locked;
        waiting.polling = true;
        waiting.habit.note_return(began);
        engine.protocol.port.observer.begin_wait(|| began);
        // Nothing, if the operation has ended.
        let unfinished = loop {
            let State { engine, handover, waiting } = &mut *locked;
            let (times, is_moving_bulk) = (&waiting.times, engine.protocol.port.is_moving_bulk());
            long_lease |= is_moving_bulk
                && times.lease < times.long_lease
                && engine.protocol.port.bulk_under_way() >= LONG_TURN_BYTES;
            let (least, most) = match (long_lease, now == began) {
                (true, _) => (times.long_lease / 2, times.long_lease),
                // Renewing takes 4 us, which cost least as a wait begins: no answer is here yet.
                (false, true) => (times.half_lease, times.lease),
                (false, false) => (times.quarter_lease, times.lease),
            };
            handover.lease(now, least, most, sleeper);
            // The clock and its arithmetic cost several times an idle turn of shared memory.
            let turns = if times.has_own_core && !is_moving_bulk { TURNS_PER_READING } else { 1 };
            let turned = turn_until_news(engine, op, now, turns);
            if turned == Turned::Ended {
                break None;
            }
            now = Instant::now();
            let moved = turned == Turned::Moved;
            if moved {
                idle_since = now;
            }
            let spin = if now < waiting.crowded_until { times.crowded_spin } else { times.spin };
            if now >= idle_since + spin {
                waiting.habit.note_sleep();
                handover.release(now, engine, sleeper);
                break Some(Polled::HandedOver);
            }
            let slice = if long_lease { times.long_slice } else { times.slice };
            let woke_others = !engine.protocol.port.operations.callbacks.is_empty();
            let is_bored = !moved && now >= idle_since + times.yield_after;
            if woke_others || is_bored || self.is_contended() {
                (locked, now) = self.make_way(locked, now);
            }
            if sliced && (woke_others || now >= began + slice) {
                locked.waiting.slicer = Some(Slicer { op, idle_since, seen_at: now });
                break Some(Polled::Paused);
            }
        };
        let State { engine, handover, waiting } = &mut *locked;
        waiting.polling = false;
        let has_ended = unfinished.is_none();
        let now = if long_lease { Instant::now() } else { now };
        engine.protocol.port.observer.end_wait(now, has_ended);
        if waiting.habit.note_leaving(now, has_ended) {
            handover.release(now, engine, sleeper);
            waiting.habit.note_stay(now.elapsed());
        } else if long_lease && handover.is_leased() {
            handover.lease(now, Duration::ZERO, waiting.times.lease, sleeper);
        }
        unfinished.unwrap_or_else(|| Polled::Ended(engine.protocol.port.operations.remove(op)))
    }

    /// Lets others have the engine and the core. Returns the time afterwards too.
    #[inline(never)]
    fn make_way<'a>(&'a self, locked: Locked<'a>, before: Instant) -> (Locked<'a>, Instant) {
        drop(locked);
        thread::yield_now();
        let (mut locked, now) = (self.lock(), Instant::now());
        let waiting = &mut locked.waiting;
        // Where ranks share cores, the others' turns make every yield slow.
        if waiting.times.has_own_core && now > before + waiting.times.slow_yield {
            waiting.crowded_until = now + CROWDED_FOR;
        }
        (locked, now)
    }
}

/// Turns the engine until something happens, at most `turns` times.
#[inline(always)]
fn turn_until_news(engine: &mut Engine, op: OpId, now: Instant, turns: u32) -> Turned {
    for _ in 0..turns {
        let moved = engine.turn(now);
        if engine.protocol.port.operations.has_ended(op) {
            return Turned::Ended;
        }
        if moved {
            return Turned::Moved;
        }
    }
    Turned::InVain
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
