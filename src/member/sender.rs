//! The writing half of a rank's control connection.

use std::io::Write;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::control::sealed::Stream;
use crate::control::wire::{Up, frame};

/// Speaks to the hub from any thread.
#[derive(Debug)]
pub(crate) struct Voice {
    pub(super) stream: Stream,
    /// Keeps frames whole.
    turn: Mutex<()>,
    dismissed: Mutex<bool>,
    dismissal: Condvar,
}

impl Voice {
    pub(super) fn new(stream: Stream) -> Self {
        let (turn, dismissed, dismissal) = Default::default();
        Self { stream, turn, dismissed, dismissal }
    }

    pub fn say(&self, message: &Up) {
        let frame = frame(message);
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        // A broken connection is reported by its reader.
        let _ = (&self.stream).write_all(&frame);
    }

    /// Reports the exit, and waits until the hub has heard or is lost. A socket that closes with
    /// unread bytes discards what it has yet to send.
    pub fn take_leave(&self, code: Option<i32>) {
        self.say(&Up::Exiting(code));
        let dismissed = self.dismissed.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.dismissal.wait_while(dismissed, |dismissed| !*dismissed));
    }

    pub(super) fn dismiss(&self) {
        *self.dismissed.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.dismissal.notify_all();
    }
}
