//! The writing half of a rank's control connection.

use std::io::Write;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::control::encrypted::Stream;
use crate::control::wire::{Up, frame};

/// Sends frames to the hub from any thread.
#[derive(Debug)]
pub(crate) struct Sender {
    pub(super) stream: Stream,
    /// Keeps frames whole.
    writing: Mutex<()>,
    closed: Mutex<bool>,
    closing: Condvar,
}

impl Sender {
    pub(super) fn new(stream: Stream) -> Self {
        let (writing, closed, closing) = Default::default();
        Self { stream, writing, closed, closing }
    }

    pub fn send(&self, message: &Up) {
        let frame = frame(message);
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        // A broken connection is reported by its reader.
        let _ = (&self.stream).write_all(&frame);
    }

    /// Reports the exit, and waits until the hub has heard or is lost. A socket that closes with
    /// unread bytes discards what it has yet to send.
    pub fn report_exit(&self, code: Option<i32>) {
        self.send(&Up::Exiting(code));
        let closed = self.closed.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.closing.wait_while(closed, |closed| !*closed));
    }

    pub(super) fn close(&self) {
        *self.closed.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.closing.notify_all();
    }
}
