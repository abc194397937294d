//! A lock that costs no atomic instruction while only one thread uses it.
//!
//! Such an instruction waits for all earlier stores, and a store to a ring waits for the peer's core.
//! So the first thread to take the mutex many times in a row becomes the lock's owner, and gets a
//! [`Door`] past it. Any other thread closes that door with a system call, until the owner's next streak.
#![allow(unsafe_code)]

mod door;
mod fence;
#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{self, Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;

use door::{Door, NOBODY};

/// This many turns save about twenty times what closing the door costs.
const STREAK: u32 = 4096;

/// Guards a value as a mutex does.
pub struct BiasedLock<T> {
    door: Door,
    mutex: Mutex<Turns>,
    contenders: AtomicUsize,
    is_poisoned: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and the door and the mutex allow one guard at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Who has taken the mutex.
struct Turns {
    owner: usize,
    last: usize,
    streak: u32,
}

/// Holds a [`BiasedLock`].
pub struct BiasedGuard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// None for the owner that has come by the door.
    /// Without glue for it, dropping a guard is short enough to inline.
    turn: ManuallyDrop<Option<MutexGuard<'a, Turns>>>,
    was_panicking: bool,
    value: PhantomData<&'a mut T>,
}

/// Differs among the threads that are alive, and is never [`NOBODY`].
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

impl<T> BiasedLock<T> {
    /// A lock with no owner yet.
    pub const fn new(value: T) -> Self {
        Self {
            door: Door {
                open_to: AtomicUsize::new(NOBODY),
                is_inside: AtomicBool::new(false),
                waiting: Mutex::new(()),
                has_left: Condvar::new(),
            },
            mutex: Mutex::new(Turns { owner: NOBODY, last: NOBODY, streak: 0 }),
            contenders: AtomicUsize::new(0),
            is_poisoned: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Blocks until this thread holds the lock, poisoned or not.
    #[inline(always)]
    pub fn lock(&self) -> BiasedGuard<'_, T> {
        let thread = this_thread();
        self.guard(if self.door.enter(thread) { None } else { self.take_turn(thread) })
    }

    /// The same for a thread that must not become the owner.
    pub(crate) fn lock_as_guest(&self) -> BiasedGuard<'_, T> {
        self.guard(self.take_turn(NOBODY))
    }

    /// Whether some thread held it a moment ago.
    pub(crate) fn is_held(&self) -> bool {
        self.door.is_inside.load(Relaxed)
            || matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Whether some thread is blocked on it.
    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    /// Whether a holder has panicked.
    #[inline(always)]
    pub(crate) fn is_poisoned(&self) -> bool {
        self.is_poisoned.load(Relaxed)
    }

    #[inline(always)]
    fn guard<'a>(&'a self, turn: Option<MutexGuard<'a, Turns>>) -> BiasedGuard<'a, T> {
        BiasedGuard {
            lock: self,
            turn: ManuallyDrop::new(turn),
            was_panicking: thread::panicking(),
            value: PhantomData,
        }
    }

    /// Takes the lock by its mutex, which it lets go of if it opens the door.
    #[inline(never)]
    fn take_turn(&self, thread: usize) -> Option<MutexGuard<'_, Turns>> {
        let turns = match self.mutex.try_lock() {
            Ok(turns) => Ok(turns),
            Err(TryLockError::Poisoned(poisoned)) => Err(poisoned),
            Err(TryLockError::WouldBlock) => self.contend(|| self.mutex.lock()),
        };
        let mut turns = turns.unwrap_or_else(PoisonError::into_inner);
        if self.door.is_open() {
            self.contend(|| self.door.close());
        }
        turns.streak = if turns.last == thread { turns.streak + 1 } else { 0 };
        turns.last = thread;
        if turns.streak < STREAK {
            return Some(turns);
        }
        turns.streak = 0;
        if thread == NOBODY || ![NOBODY, thread].contains(&turns.owner) || !fence::is_ready() {
            return Some(turns);
        }
        turns.owner = thread;
        self.door.open(thread);
        None
    }

    #[cold]
    fn contend<R>(&self, block: impl FnOnce() -> R) -> R {
        self.contenders.fetch_add(1, Relaxed);
        let result = block();
        self.contenders.fetch_sub(1, Relaxed);
        result
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> BiasedGuard<'_, T> {
    #[inline(never)]
    fn unlock_in_full(&mut self) {
        if thread::panicking() && !self.was_panicking {
            self.lock.is_poisoned.store(true, Relaxed);
        }
        if self.turn.take().is_none() {
            self.lock.door.leave();
        }
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.turn.is_none() && !thread::panicking() {
            self.lock.door.leave();
        } else {
            self.unlock_in_full();
        }
    }
}
