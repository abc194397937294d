//! Tells when this process begins to exit, and when none of the program's code is left to run.
//!
//! In between come the program's exit handlers and destructors, which may still communicate. glibc's
//! `exit` runs the thread's destructors, then the handlers, latest first, and as one of the last of
//! those the `.fini_array` of every object. A handler that is registered meanwhile runs next. So a
//! thread's destructor registers the first of our two, and a `.fini_array` entry the last.
//!
//! Other C libraries give no status, and only the second moment, from an ordinary handler.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use rankwire_runtime::os::is_in_signal_handler;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    /// It may come twice.
    Begun,
    Ending,
}

/// It may be called in a signal handler, or in a forked child.
type Hook = Box<dyn Fn(Moment, Option<i32>) + Send + Sync>;

static HOOK: OnceLock<Hook> = OnceLock::new();
static REASON: OnceLock<String> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Says why this rank is about to exit with a failure, for the launcher's last line.
pub fn give_reason(reason: &str) {
    REASON.get_or_init(|| reason.to_owned());
}

pub(crate) fn reason() -> Option<&'static str> {
    REASON.get().map(String::as_str)
}

/// Whether some thread has called `exit`, and has run the last of the program's handlers.
pub fn is_ending() -> bool {
    IS_ENDING.load(Ordering::SeqCst)
}

/// Gives `hook` each moment, with the status if it is known. A process has one hook. Returns whether
/// it was registered.
pub(crate) fn watch(hook: impl Fn(Moment, Option<i32>) + Send + Sync + 'static) -> bool {
    HOOK.set(Box::new(hook)).is_ok() && platform::register() == 0
}

/// If this thread is the one to exit, [`Moment::Begun`] comes before all handlers, and not only
/// before those that are older than the hook.
pub(crate) fn watch_this_thread() {
    struct Sentinel;

    impl Drop for Sentinel {
        fn drop(&mut self) {
            if cfg!(target_env = "gnu") {
                platform::register();
            }
        }
    }

    thread_local!(static SENTINEL: Sentinel = const { Sentinel });
    let _ = SENTINEL.try_with(|_| ());
}

fn announce(moment: Moment, status: Option<c_int>) {
    if let Some(hook) = HOOK.get() {
        IS_ENDING.fetch_or(moment == Moment::Ending, Ordering::SeqCst);
        hook(moment, status.map(|status| status & 0xff));
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod platform {
    use std::ffi::{c_int, c_void};
    use std::{hint, ptr};

    use super::{HOOK, Moment, announce};

    type Handler = extern "C" fn(c_int, *mut c_void);

    unsafe extern "C" {
        /// glibc's. It only passes the argument on.
        safe fn on_exit(handler: Handler, argument: *mut c_void) -> c_int;
    }

    #[used]
    #[unsafe(link_section = ".fini_array")]
    static FINALIZER: extern "C" fn() = finalize;

    extern "C" fn finalize() {
        extern "C" fn ending(status: c_int, _: *mut c_void) {
            announce(Moment::Ending, Some(status));
        }
        if HOOK.get().is_some() && on_exit(ending, ptr::null_mut()) != 0 {
            announce(Moment::Ending, None);
        }
    }

    pub fn register() -> c_int {
        extern "C" fn begun(status: c_int, _: *mut c_void) {
            announce(Moment::Begun, Some(status));
        }
        // Naming the static keeps it in a program that links Rankwire from an archive.
        hint::black_box(&FINALIZER);
        on_exit(begun, ptr::null_mut())
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod platform {
    use super::{Moment, announce, c_int};

    pub fn register() -> c_int {
        extern "C" fn ending() {
            announce(Moment::Begun, None);
            announce(Moment::Ending, None);
        }
        // SAFETY: the function is safe to call at any time.
        unsafe { libc::atexit(ending) }
    }
}
