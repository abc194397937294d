//! Turns a panic into an abort where unwinding would free memory that the engine still uses.

use std::io::{self, Write};
use std::process;

/// Aborts the process if it is dropped before it is disarmed. It costs nothing otherwise.
///
/// The lock's poison is not enough: the caller's buffers would be freed before anyone saw it, and a
/// lock that was taken during an earlier unwinding is never poisoned.
#[must_use]
pub(crate) struct Fuse(());

impl Fuse {
    #[inline(always)]
    pub fn arm() -> Self {
        Self(())
    }

    #[inline(always)]
    pub fn disarm(self) {
        std::mem::forget(self);
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        die();
    }
}

/// An engine that has panicked may still point into users' memory, and its peers would wait for
/// ever. A death is safe, and is reported to them.
#[cold]
pub(crate) fn die() -> ! {
    // Not `eprintln`, which would panic if nobody reads the errors.
    let _ = writeln!(io::stderr(), "rankwire: the engine has panicked, so this rank aborts");
    process::abort()
}
