//! How callers wait: by driving the engine for a while, and then by sleeping.
//!
//! One caller polls at a time. A future polls in short slices, waking itself in between so that
//! other tasks run; only one future does so, and the rest rely on it or on the progress thread.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::policy::{Lease, Next, Polls, Wait};
use super::pollers::Paused;
use super::shared::{Afterwards, Drive, Locked, Shared, State};
use super::sleeper::Sleeper;
use crate::base::{BiasedGuard, Fuse};
use crate::engine::Engine;
use crate::request::{Callback, OpId, Outcome, Received};

/// What came of a few polls.
#[derive(PartialEq)]
enum News {
    Ended,
    Moved,
    Nothing,
}

/// What came of polling.
pub(crate) enum Polled {
    Ended,
    /// The slice is over: poll again soon.
    Paused,
    /// Someone else drives now: sleep until woken.
    HandedOver,
}

impl Shared {
    /// Frees the slot of an operation that has ended well, if that needs no lock. `read` is given
    /// what it received.
    #[inline(always)]
    pub fn collect<R>(&self, op: OpId, read: impl FnOnce(Option<Received>) -> R) -> Option<R> {
        op.collect(&self.collected, read)
    }

    /// Takes the outcome of an operation that has ended, under the lock.
    #[inline(never)]
    pub fn remove(&self, op: OpId) -> Outcome {
        self.lock().engine.protocol.port.operations.remove(op)
    }

    /// Blocks until the operation ends, or until the deadline.
    #[inline]
    pub fn wait(&self, op: OpId, deadline: Option<Instant>) {
        if !matches!(self.poll(op, false), Polled::Ended) {
            self.sleep_until_ended(op, deadline);
        }
    }

    #[cold]
    fn sleep_until_ended(&self, op: OpId, deadline: Option<Instant>) {
        self.assert_may_block();
        let signal = Arc::new(Signal::default());
        if !self.watch(op, signal.clone().into()) {
            signal.wait(deadline);
        }
    }

    #[inline]
    pub fn assert_may_block(&self) {
        assert!(
            matches!(self.drive, Drive::Threads(_)),
            "a simulated rank can't block: use `.await`"
        );
    }

    /// Has the waker woken when the operation ends, unless it has. Returns whether it has.
    pub fn watch(&self, op: OpId, waker: Waker) -> bool {
        let protocol = &mut self.lock().engine.protocol;
        let has_ended = protocol.port.operations.look(op);
        match has_ended {
            false => protocol.watch(op, waker, || self.now()),
            true => protocol.port.operations.callbacks.push(Callback::Release(Box::new(waker))),
        }
        has_ended
    }

    /// Whether a test of the operation is in a loop that lets it skip its poll, and would be in vain.
    #[inline(always)]
    pub fn skips_test(&self, op: OpId) -> bool {
        let state = &mut *self.lock_state();
        state.skips_poll() && !state.engine.protocol.port.operations.look(op)
    }

    /// Polls once and looks. `is_vain` says whether what it saw leaves the caller still waiting.
    #[inline(always)]
    pub fn test<R>(&self, look: impl FnOnce(&mut Engine) -> R, is_vain: impl Fn(&R) -> bool) -> R {
        let mut state = self.lock_state();
        if !state.skips_poll() {
            return self.poll_and_look(state, look, is_vain);
        }
        let fuse = Fuse::arm();
        let result = look(&mut state.engine);
        if !is_vain(&result) {
            self.end_call(state, false, Afterwards::Returns);
        }
        fuse.disarm();
        result
    }

    #[inline(never)]
    fn poll_and_look<R>(
        &self,
        mut guard: BiasedGuard<'_, State>,
        look: impl FnOnce(&mut Engine) -> R,
        is_vain: impl Fn(&R) -> bool,
    ) -> R {
        let Drive::Threads(sleeper) = &self.drive else {
            let result = look(&mut guard.engine);
            self.unlock(guard);
            return result;
        };
        let (fuse, now, state) = (Fuse::arm(), Instant::now(), &mut *guard);
        let load = state.load(state.pollers.count());
        let State { engine, handover, policy, .. } = state;
        let lease = policy.on_test(now, load, handover.is_leased());
        lease.inspect(|lease| handover.lease(now, lease.least, lease.most, sleeper));
        let moved = engine.progress(now);
        let result = look(engine);
        handover.after_call(now, engine, sleeper);
        let load = state.load(state.pollers.count());
        if state.policy.has_idle_lease() && load.needs_engine() {
            let lease = state.policy.after_call(now, load);
            state.extend(now, lease, sleeper);
        }
        let yields =
            state.policy.after_test(now, load, lease.is_some() && !moved && is_vain(&result));
        fuse.disarm();
        self.unlock(guard);
        if yields {
            thread::yield_now();
        }
        result
    }

    /// Drives the engine until the operation ends, for one slice if `sliced`.
    #[inline(never)]
    pub fn poll(&self, op: OpId, sliced: bool) -> Polled {
        let fuse = Fuse::arm();
        let polled = self.look_or_drive(op, sliced);
        fuse.disarm();
        polled
    }

    #[inline(always)]
    fn look_or_drive(&self, op: OpId, sliced: bool) -> Polled {
        let mut locked = self.lock();
        let State { engine, handover, policy, pollers } = &mut *locked;
        let paused = pollers.paused.take_if(|paused| paused.op == op);
        if engine.protocol.port.operations.look(op) {
            if !handover.is_leased() {
                policy.computing.note_visit(self.now());
            }
            return Polled::Ended;
        }
        if !sliced {
            engine.protocol.note_blocking(op);
        }
        let Drive::Threads(sleeper) = &self.drive else { return Polled::HandedOver };
        let now = Instant::now();
        let other_future = pollers.paused.is_some_and(|it| now < it.since + policy.usual_lease());
        if pollers.is_polling || (sliced && other_future) {
            return Polled::HandedOver;
        }
        let wait = policy.begin_wait(now, paused.map_or(now, |paused| paused.idle_since), sliced);
        self.drive(locked, sleeper, op, wait, now)
    }

    #[inline(always)]
    fn drive<'a>(
        &'a self,
        mut locked: Locked<'a>,
        sleeper: &Sleeper,
        op: OpId,
        mut wait: Wait,
        mut now: Instant,
    ) -> Polled {
        locked.pollers.is_polling = true;
        locked.engine.protocol.port.observer.begin_wait(|| now);
        locked.engine.protocol.awaited = Some(op);
        let polled = loop {
            let load = locked.load(1);
            let State { engine, handover, policy, .. } = &mut *locked;
            let (Lease { least, most }, count) = policy.before_polls(&mut wait, now, load);
            handover.lease(now, least, most, sleeper);
            let news = poll_until_news(engine, op, now, count);
            if news == News::Ended {
                break Polled::Ended;
            }
            now = Instant::now();
            let polls = Polls {
                moved: news == News::Moved,
                woke_others: !engine.protocol.port.operations.callbacks.is_empty(),
                is_contended: self.is_contended(),
            };
            match policy.after_polls(&mut wait, now, polls) {
                Next::Poll => {}
                Next::Yield => (locked, now) = self.make_way(locked, now),
                Next::Sleep => {
                    handover.release(now, engine, sleeper);
                    break Polled::HandedOver;
                }
            }
            if locked.policy.is_slice_over(&wait, now, polls) {
                locked.pollers.paused =
                    Some(Paused { op, idle_since: wait.idle_since, since: now });
                break Polled::Paused;
            }
        };
        let now = if wait.needs_reading() { Instant::now() } else { now };
        locked.leave(&wait, now, matches!(polled, Polled::Ended), sleeper);
        polled
    }

    /// Lets others have the engine and the core. Returns the time afterwards too.
    #[inline(never)]
    fn make_way<'a>(&'a self, locked: Locked<'a>, before: Instant) -> (Locked<'a>, Instant) {
        drop(locked);
        thread::yield_now();
        let (mut locked, now) = (self.lock(), Instant::now());
        locked.policy.after_yield(before, now);
        (locked, now)
    }
}

impl State {
    #[inline(always)]
    fn skips_poll(&mut self) -> bool {
        self.policy.tests.skips_poll() && self.handover.is_leased()
    }

    /// A caller stops polling.
    #[inline(always)]
    fn leave(&mut self, wait: &Wait, now: Instant, has_ended: bool, sleeper: &Sleeper) {
        (self.pollers.is_polling, self.engine.protocol.awaited) = (false, None);
        self.engine.protocol.port.observer.end_wait(now, has_ended);
        let load = self.load(0);
        let Self { engine, handover, policy, .. } = self;
        if policy.end_wait(now, has_ended, load) {
            handover.release(now, engine, sleeper);
            policy.computing.note_stay(now.elapsed());
        } else if let Some(lease) = policy.shorter_lease(wait, now, load)
            && handover.is_leased()
        {
            handover.lease(now, lease.least, lease.most, sleeper);
        }
    }
}

/// Polls the engine until something happens, at most `polls` times.
#[inline(always)]
fn poll_until_news(engine: &mut Engine, op: OpId, now: Instant, polls: u32) -> News {
    for _ in 0..polls {
        let moved = engine.progress(now);
        if engine.protocol.port.operations.has_ended(op) {
            return News::Ended;
        }
        if moved {
            return News::Moved;
        }
    }
    News::Nothing
}

/// Wakes a blocked thread. Unlike parking, it also works in an exit hook.
#[derive(Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    /// Lowers it again.
    pub fn wait(&self, deadline: Option<Instant>) {
        let raised = self.raised.lock().unwrap_or_else(PoisonError::into_inner);
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        let waited = self.changed.wait_timeout_while(raised, left, |raised| !*raised);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}
