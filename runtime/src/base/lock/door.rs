//! The way into a lock that one thread has to itself, and how the others close it.
//!
//! It is Dekker's exchange of two flags. The owner's side has only a light fence, which the closer's
//! heavy one makes as good as a full one.

use std::sync::PoisonError;

use super::fence;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use super::sync::atomic::{AtomicBool, AtomicUsize};
use super::sync::{Condvar, Mutex};

/// No thread's identity.
pub const NOBODY: usize = 0;

pub struct Door {
    /// Changes only under the lock's mutex. It only ever names one thread: a former owner could be
    /// halted in `enter`, and later clear the flag of the next.
    pub open_to: AtomicUsize,
    pub is_inside: AtomicBool,
    pub waiting: Mutex<()>,
    pub has_left: Condvar,
}

impl Door {
    /// Returns whether `thread` now holds the lock.
    #[inline(always)]
    pub fn enter(&self, thread: usize) -> bool {
        if self.open_to.load(Relaxed) != thread || self.is_inside.load(Relaxed) {
            return false;
        }
        self.is_inside.store(true, Relaxed);
        fence::light();
        let is_open = self.open_to.load(Acquire) == thread;
        if !is_open {
            self.leave();
        }
        is_open
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.is_inside.store(false, Release);
        fence::light();
        if self.open_to.load(Relaxed) == NOBODY {
            self.wake_closer();
        }
    }

    #[cold]
    fn wake_closer(&self) {
        drop(self.waiting.lock());
        self.has_left.notify_one();
    }

    /// For the mutex's holder, which from then on holds the lock as if it had entered.
    pub fn open(&self, thread: usize) {
        self.is_inside.store(true, Relaxed);
        self.open_to.store(thread, Relaxed);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.open_to.load(Relaxed) != NOBODY
    }

    /// For the mutex's holder. Returns when the owner is outside, and can't enter again.
    #[cold]
    pub fn close(&self) {
        self.open_to.store(NOBODY, Relaxed);
        fence::heavy();
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        while self.is_inside.load(Acquire) {
            waiting = self.has_left.wait(waiting).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
