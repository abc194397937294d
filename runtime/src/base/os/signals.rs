//! Keeps the program's signal handlers off our threads, and tells when one is running.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::thread::{Builder, JoinHandle};
use std::{io, mem, ptr};

/// Those that a thread causes itself, and a profiler's.
const UNBLOCKED: [c_int; 8] = {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP]
};

/// Starts a thread that takes none of the signals sent to the process. Nor do the threads that it
/// starts. A handler that exits could otherwise halt the very thread that the exit needs.
pub fn spawn_masked<T: Send + 'static>(
    thread: Builder,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // SAFETY: all zeroes are a valid `sigset_t`, and each call gets pointers to whole ones.
    let earlier = unsafe {
        let (mut blocked, mut earlier) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for signal in UNBLOCKED {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut earlier);
        earlier
    };
    let spawned = thread.spawn(body);
    // SAFETY: the set is the one that the call above filled.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, ptr::null_mut()) };
    spawned
}

/// Whether a signal handler is among this function's callers. The code that the signal interrupted
/// may then hold any lock. It walks the stack, and can't see past a frame with no unwind table.
pub fn is_in_signal_handler() -> bool {
    type Visitor = extern "C" fn(*mut c_void, *mut c_int) -> c_int;
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;

    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visitor, argument: *mut c_int) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, was_interrupted: *mut c_int) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the pointer that it was given below.
        let is_found = unsafe {
            _Unwind_GetIPInfo(frame, was_interrupted);
            *was_interrupted != 0
        };
        if is_found { STOP } else { GO_ON }
    }
    let mut was_interrupted = 0;
    // SAFETY: the declarations are those of the unwinder that the standard library links.
    unsafe { _Unwind_Backtrace(visit, &mut was_interrupted) };
    was_interrupted != 0
}
