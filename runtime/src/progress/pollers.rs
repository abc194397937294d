//! Who polls.

use std::time::Instant;

use crate::request::OpId;

#[derive(Default)]
pub(super) struct Pollers {
    /// A caller is inside its polling loop.
    pub is_polling: bool,
    /// The future that wakes itself to poll on.
    pub paused: Option<Paused>,
}

#[derive(Clone, Copy)]
pub(super) struct Paused {
    pub op: OpId,
    pub idle_since: Instant,
    pub since: Instant,
}

impl Pollers {
    /// A new operation deserves a new wait, by whichever future comes first.
    #[inline(always)]
    pub fn note_call(&mut self) {
        self.paused = None;
    }

    pub fn count(&self) -> usize {
        self.is_polling.into()
    }
}
