//! The names of operations.

use std::sync::{Mutex, PoisonError};

use super::completion::{Completion, FreeList, Received};

/// Slots are made this many at a time.
const CHUNK: usize = 64;

/// Completions are never freed, so that a request can point to one. An engine that ends leaves its
/// own to the next.
static SPARE: Mutex<Vec<&'static Completion>> = Mutex::new(Vec::new());

/// Names a slot, and reaches the part of it that needs no lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpId(pub(super) &'static Completion);

impl OpId {
    pub(super) fn new(index: usize) -> Self {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        if spare.is_empty() {
            let chunk = (0..CHUNK).map(|_| Completion::default()).collect();
            spare.extend(Vec::leak(chunk).iter().rev());
        }
        let completion = spare.pop().expect("there is a chunk");
        completion.assign(index.try_into().expect("memory ends before the slots' numbers do"));
        Self(completion)
    }

    pub(super) fn retire(ids: impl Iterator<Item = Self>) {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).extend(ids.map(|id| id.0));
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0.index() as usize
    }

    /// Takes the result of an operation that has succeeded, if that needs no lock.
    #[inline(always)]
    pub fn collect<R>(
        self,
        free: &FreeList,
        read: impl FnOnce(Option<Received>) -> R,
    ) -> Option<R> {
        self.0.collect(free, read)
    }
}

impl PartialEq for OpId {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}
