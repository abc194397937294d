//! The engine behind its lock, and the progress thread.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::handover::{Driven, Handover};
use super::policy::{Lease, Load, Policy};
use super::pollers::Pollers;
use super::sleeper::Sleeper;
use crate::base::os::spawn_masked;
use crate::base::{BiasedGuard, BiasedLock, Fuse, SMALL, Stage, die};
use crate::engine::Engine;
use crate::request::{Callback, FreeList, Owner};

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the engine has called the caller: a waker, a destructor or a reduction closure. The
/// engine can't finish its work until that returns.
pub fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// Is told of each [`Stage`], outside the engine's lock and on any thread.
pub type Report = Box<dyn Fn(Stage) + Send + Sync>;

/// The time of a simulation.
pub type Clock = Arc<dyn Fn() -> Instant + Send + Sync>;

/// What a caller does after its call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Afterwards {
    /// To its program, which may compute.
    Returns,
    /// For what it has started.
    Waits,
}

pub(super) enum Drive {
    Threads(Sleeper),
    /// A simulator calls [`Shared::progress`], and nothing else drives.
    Manual(Clock),
}

pub(super) struct State {
    pub engine: Engine,
    pub handover: Handover,
    pub policy: Policy,
    pub pollers: Pollers,
}

impl State {
    /// `callers` is how many of those who wait are inside the engine, and so need no thread.
    #[inline(always)]
    pub fn load(&self, callers: usize) -> Load {
        let port = &self.engine.protocol.port;
        let is_needed =
            self.engine.protocol.is_needed(callers) | (port.observer.waiters() > callers);
        Load { is_needed, bulk: port.is_moving_bulk().then(|| port.bulk_under_way()) }
    }

    /// Renews the lease, if callers hold it.
    pub fn extend(&mut self, now: Instant, lease: Lease, sleeper: &Sleeper) {
        let (range, pause) = ((lease.least, lease.most), self.policy.usual_lease());
        self.handover.extend(now, range, pause, &mut self.engine, sleeper);
    }
}

pub(crate) struct Shared {
    state: BiasedLock<State>,
    pub(super) drive: Drive,
    report: Report,
    pub(super) collected: Arc<FreeList>,
}

/// The lock's guard. Users' code that came due runs when it is dropped, after unlocking.
pub(super) struct Locked<'a> {
    shared: &'a Shared,
    state: Option<BiasedGuard<'a, State>>,
}

impl Shared {
    pub fn start(engine: Engine, spin: bool, report: Report) -> io::Result<Arc<Self>> {
        let drive = Drive::Threads(Sleeper::new(&engine.transports)?);
        let shared = Self::new(engine, spin, report, drive);
        let served = shared.clone();
        spawn_masked(thread::Builder::new().name("rankwire".into()), move || {
            if catch_unwind(AssertUnwindSafe(|| served.serve())).is_err() {
                die();
            }
        })?;
        Ok(shared)
    }

    pub fn manual(engine: Engine, report: Report, clock: Clock) -> Arc<Self> {
        Self::new(engine, false, report, Drive::Manual(clock))
    }

    fn new(engine: Engine, spin: bool, report: Report, drive: Drive) -> Arc<Self> {
        let port = &engine.protocol.port;
        let policy = Policy::new(spin, port.tuning.is_rationed, port.now);
        let collected = engine.protocol.port.operations.collected.clone();
        let state = BiasedLock::new(State {
            engine,
            handover: Handover::new(),
            policy,
            pollers: Pollers::default(),
        });
        Arc::new(Self { state, drive, report, collected })
    }

    /// Starts or changes something, sends what that makes due, and leaves the rest in good hands.
    #[inline]
    pub fn call<R>(&self, change: impl FnOnce(&mut Engine) -> R) -> R {
        self.call_moving(SMALL + 1, change)
    }

    /// A [`call`](Self::call) that sends and receives at most `bytes`.
    #[inline(always)]
    pub fn call_moving<R>(&self, bytes: usize, change: impl FnOnce(&mut Engine) -> R) -> R {
        self.enter(bytes, Afterwards::Returns, |engine| (change(engine), true))
    }

    /// The same, where `change` also says whether it has left anything to do.
    #[inline(always)]
    pub fn enter<R>(
        &self,
        bytes: usize,
        afterwards: Afterwards,
        change: impl FnOnce(&mut Engine) -> (R, bool),
    ) -> R {
        let fuse = Fuse::arm();
        let mut state = self.lock_state();
        let is_timed = self.begin_call(&mut state, bytes);
        let (result, has_left_work) = change(&mut state.engine);
        if is_timed | has_left_work {
            self.end_call(state, is_timed, afterwards);
        }
        fuse.disarm();
        result
    }

    /// Returns whether it has read the clock.
    #[inline(always)]
    fn begin_call(&self, state: &mut State, bytes: usize) -> bool {
        state.pollers.note_call();
        let is_timed = !state.policy.skips_clock(bytes, state.handover.is_leased());
        if is_timed {
            state.engine.protocol.port.now = self.now();
        }
        is_timed
    }

    /// Sends what the call has made due, and sees to it that the rest is done.
    #[inline(never)]
    pub(super) fn end_call(
        &self,
        mut state: BiasedGuard<'_, State>,
        is_timed: bool,
        afterwards: Afterwards,
    ) {
        if !is_timed && state.engine.protocol.port.is_moving_bulk() {
            state.engine.protocol.port.now = self.now();
        }
        state.engine.pump();
        state.policy.tests.interrupt();
        let load = state.load(state.pollers.count() + usize::from(afterwards == Afterwards::Waits));
        if is_timed || (state.policy.has_idle_lease() && load.needs_engine()) {
            self.renew_after_call(&mut state, load);
        }
        if state.engine.protocol.port.is_over() {
            self.stop_thread(&mut state);
        }
        self.unlock(state);
    }

    #[inline(never)]
    fn renew_after_call(&self, state: &mut State, load: Load) {
        let Drive::Threads(sleeper) = &self.drive else { return };
        let now = state.engine.protocol.port.now;
        let takes_lease = !state.handover.is_leased() && state.policy.takes_lease(load);
        let lease = state.policy.after_call(now, load);
        if takes_lease {
            state.handover.lease(now, lease.least, lease.most, sleeper);
        }
        state.extend(now, lease, sleeper);
        if !state.handover.is_leased() {
            state.handover.after_call(now, &mut state.engine, sleeper);
            state.policy.computing.note_stay(now.elapsed());
        }
    }

    /// Gives the engine and the time to someone who starts nothing, and leaves the lease alone.
    pub fn look<R>(&self, look: impl FnOnce(&mut Engine, Instant) -> R) -> R {
        look(&mut self.lock().engine, self.now())
    }

    /// One poll of a simulated rank. Returns when it needs the next.
    pub fn progress(&self) -> Option<Instant> {
        let now = self.now();
        let engine = &mut self.lock().engine;
        engine.progress(now);
        engine.flush();
        // Callbacks run after this, and may leave work behind.
        if engine.protocol.port.operations.callbacks.is_empty() {
            engine.prepare_sleep(now)
        } else {
            Some(now)
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        match &self.drive {
            Drive::Threads(_) => Instant::now(),
            Drive::Manual(clock) => clock(),
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { shared: self, state: Some(self.lock_state()) }
    }

    /// For [`Self::unlock`]. Where every call counts: the compiler doesn't inline dropping a [`Locked`].
    #[inline(always)]
    pub(super) fn lock_state(&self) -> BiasedGuard<'_, State> {
        self.unless_poisoned(self.state.lock())
    }

    #[inline(always)]
    fn unless_poisoned<'a>(&self, state: BiasedGuard<'a, State>) -> BiasedGuard<'a, State> {
        if self.state.is_poisoned() { die() } else { state }
    }

    #[inline(always)]
    pub(super) fn unlock(&self, state: BiasedGuard<'_, State>) {
        if !state.engine.protocol.port.operations.callbacks.is_empty() {
            let fuse = Fuse::arm();
            self.run_callbacks(state);
            fuse.disarm();
        }
    }

    /// Whether a thread is blocked on the lock. A polling caller makes way for it.
    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.state.is_contended()
    }

    /// An expiring lease wakes the thread, which then finds that the job is over.
    fn stop_thread(&self, state: &mut State) {
        if let Drive::Threads(sleeper) = &self.drive {
            let soon = Duration::ZERO;
            state.handover.lease(Instant::now(), soon, soon, sleeper);
        }
    }

    fn serve(&self) {
        let Drive::Threads(sleeper) = &self.drive else { return };
        let mut ready = Vec::new();
        loop {
            let may_sleep = {
                let caller_is_inside = self.state.is_held();
                let guard = self.unless_poisoned(self.state.lock_as_guest());
                let state = &mut *Locked { shared: self, state: Some(guard) };
                let (now, load) = (Instant::now(), state.load(state.pollers.count()));
                if let Some(lease) = state.policy.on_wake(now, caller_is_inside, load) {
                    state.extend(now, lease, sleeper);
                }
                let State { engine, handover, policy, .. } = state;
                engine.protocol.port.operations.publishes = false;
                let may_sleep = handover.on_wake(now, engine, sleeper);
                engine.protocol.port.operations.publishes = true;
                policy.computing.note_stay(now.elapsed());
                if engine.protocol.port.is_over() {
                    return;
                }
                may_sleep
            };
            if may_sleep {
                sleeper.sleep(&mut ready);
            } else if self.is_contended() {
                thread::yield_now();
            }
        }
    }

    #[cold]
    fn run_callbacks(&self, mut state: BiasedGuard<'_, State>) {
        let mut callbacks =
            VecDeque::from(mem::take(&mut state.engine.protocol.port.operations.callbacks));
        let was_in_callback = IS_IN_CALLBACK.replace(true);
        drop(state);
        while let Some(callback) = callbacks.pop_front() {
            // A panic in a user's waker or destructor must not take the other operations with it.
            let outcome = catch_unwind(AssertUnwindSafe(|| match callback {
                Callback::Wake(waker) => waker.wake(),
                Callback::Release(keep_alive) => drop(keep_alive),
                Callback::Run(task) => task(),
                Callback::Combine(step, combine) => {
                    let result = combine();
                    // What follows from it joins this loop, so that the stack doesn't grow.
                    self.call(|engine| {
                        engine.protocol.port.transfer_ended(Owner::Step(step), result);
                        engine.pump();
                        callbacks.extend(engine.protocol.port.operations.callbacks.drain(..));
                    });
                }
                Callback::Report(stage) => {
                    (self.report)(stage);
                    if stage == Stage::Done {
                        self.call(|engine| engine.protocol.on_done_reported());
                    }
                }
            }));
            if let Err(payload) = outcome {
                // The payload's destructor is users' code too.
                let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
            }
        }
        IS_IN_CALLBACK.set(was_in_callback);
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.state.as_ref().expect("locked until dropped")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("locked until dropped")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.shared.unlock(state);
        }
    }
}

impl Driven for Engine {
    #[inline(always)]
    fn progress(&mut self, now: Instant) -> bool {
        self.progress(now)
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.flush();
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.prepare_sleep(now)
    }
}
