//! What a rank tells the hub as it panics or exits, and its last deliveries.
//!
//! The thread that calls `exit` is in no state to do that work: its thread-locals are destroyed,
//! and in a signal handler it may hold any lock, the engine's and `malloc`'s too. So it only wakes a
//! thread that has slept since `init`, and waits for that one as long as is safe.
//!
//! A forked child inherits both hooks, and must not speak for the rank.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, panic, process, thread};

use rankwire_runtime::node::{Node, is_in_callback, take_setback};
use rankwire_runtime::os::is_in_signal_handler;
use rankwire_runtime::recovery::Setback;

use super::STACK;
use crate::control::wire::{Up, clip};
use crate::member::Sender;
use crate::member::reporter::Reporter;
use crate::system::exit::{self, Moment};

/// How long an exit waits if it has interrupted other code, with a failure and with success. The
/// first covers the engine's 200 ms for flushing its sends.
const HURRIED: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(1)];

/// How long any other exit waits for the engine's lock, and a failing one for the rest too. A handler
/// that can't be seen on the stack, or was left by `longjmp`, may have kept the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Tells the hub of an error that may explain what this rank does next.
pub(super) fn report_setback(sender: &Sender) {
    if let Some(setback) = take_setback() {
        sender.send(&Up::Setback(Setback { text: clip(setback.text), ..setback }));
    }
}

pub(super) fn watch_panics(sender: Arc<Sender>) {
    let (earlier_hook, pid) = (panic::take_hook(), process::id());
    panic::set_hook(Box::new(move |panic| {
        if process::id() != pid {
            return earlier_hook(panic);
        }
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let payload = panic.payload();
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        report_setback(&sender);
        sender.send(&Up::Panicked(clip(format!("panicked{place}: {text}"))));
        earlier_hook(panic);
        if cfg!(panic = "unwind") {
            sender.send(&Up::Unwinding);
        }
    }));
}

/// The steps of an exit, in order. The exiting thread takes the first two, and ours the rest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Step {
    #[default]
    Running,
    Begun,
    Ending,
    Delivering,
    Over,
}

#[derive(Clone, Copy, Default)]
struct State {
    step: Step,
    code: Option<i32>,
    is_hurried: bool,
}

impl State {
    fn is_success(&self) -> bool {
        self.code.is_none_or(|code| code == 0)
    }
}

/// Joins the two threads. It allocates nothing.
#[derive(Default)]
struct Exit {
    state: Mutex<State>,
    changed: Condvar,
}

impl Exit {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advance(&self, next: State) {
        let mut state = self.lock();
        if state.step < next.step {
            *state = next;
            self.changed.notify_all();
        }
    }

    /// Returns nothing if the time passes first.
    fn wait_for(&self, step: Step, limit: Duration) -> Option<State> {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| state.step < step);
        Some(*waited.unwrap_or_else(PoisonError::into_inner).0).filter(|state| state.step >= step)
    }

    /// The part of the thread that called `exit`.
    fn pass(&self, moment: Moment, code: Option<i32>) {
        if moment == Moment::Begun {
            return self.advance(State { step: Step::Begun, code, is_hurried: false });
        }
        let is_hurried = is_in_callback() || is_in_signal_handler();
        let state = State { step: Step::Ending, code, is_hurried };
        self.advance(state);
        if is_hurried {
            self.wait_for(Step::Over, HURRIED[usize::from(state.is_success())]);
        } else if self.wait_for(Step::Delivering, LOCK_TIMEOUT).is_some() {
            self.wait_for(
                Step::Over,
                if state.is_success() { Duration::MAX } else { LOCK_TIMEOUT },
            );
        }
    }
}

/// The work of an exit, which runs on a thread of its own.
pub(super) struct ExitTask {
    pub node: Node,
    pub sender: Arc<Sender>,
    /// Set once the rank is known to fail.
    pub dying: Arc<AtomicBool>,
    pub reporter: Option<Arc<Reporter>>,
}

impl ExitTask {
    pub fn register(self) -> io::Result<()> {
        let (exit, pid) = (Arc::new(Exit::default()), process::id());
        let watched = exit.clone();
        let thread = thread::Builder::new().name("rankwire-exit".into()).stack_size(STACK);
        thread.spawn(move || {
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| self.follow(&watched)));
            watched.advance(State { step: Step::Over, ..State::default() });
        })?;
        let registered = exit::watch(move |moment, code| {
            if process::id() == pid {
                exit.pass(moment, code);
            }
        });
        registered.then_some(()).ok_or_else(|| io::Error::other("cannot register an exit hook"))
    }

    fn follow(&self, exit: &Exit) -> Option<()> {
        let Self { node, sender, dying, reporter } = self;
        if let Some(code @ 1..) = exit.wait_for(Step::Begun, Duration::MAX)?.code {
            report_setback(sender);
            sender.send(&Up::Failing { code, reason: exit::reason().map(|it| clip(it.into())) });
        }

        let state = exit.wait_for(Step::Ending, Duration::MAX)?;
        let success = state.is_success();
        report_setback(sender);
        if success && state.is_hurried {
            sender.send(&Up::Hurried);
        }
        dying.store(!success, Ordering::SeqCst);
        // Returns only if the engine's lock can be had.
        node.activity();
        exit.advance(State { step: Step::Delivering, ..state });
        node.exit(success);
        reporter.iter().for_each(|reporter| reporter.finish());
        sender.report_exit(state.code);
        if success {
            crate::schedulers::wait_for_hub();
        }
        Some(())
    }
}
