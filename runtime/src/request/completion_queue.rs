//! Finding the few requests that have ended among many that have not.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Collects the keys of requests as they end. See [`Request::report_to`](crate::Request::report_to).
///
/// A key is here before any request that ends later gives its result, which a waker can't promise.
/// Clones share one list.
#[derive(Clone, Debug, Default)]
pub struct CompletionQueue(Arc<Mutex<Vec<usize>>>);

impl CompletionQueue {
    /// The keys that have come since the last call. It does no work for any operation.
    #[inline]
    pub fn take(&self) -> Vec<usize> {
        std::mem::take(&mut self.keys())
    }

    /// Adds a key, for work that is no request.
    pub fn push(&self, key: usize) {
        self.keys().push(key);
    }

    #[inline]
    fn keys(&self) -> MutexGuard<'_, Vec<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
