//! Blocking on several requests, or for a limited time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::Request;
use crate::base::Result;
use crate::progress::Signal;

impl<T> Request<T> {
    /// Like [`wait`](Self::wait), but gives up after `timeout`. The operation then goes on, and the
    /// request can be waited for again.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[track_caller]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T>> {
        first_ended(std::slice::from_mut(self), timeout).map(|(_, result)| result)
    }
}

/// Blocks until all requests have ended, and returns their results in order. At the first in that order
/// which has failed, it returns the error and drops the rest.
pub fn wait_all<T>(requests: impl IntoIterator<Item = Request<T>>) -> Result<Vec<T>> {
    // All are started before any is waited for.
    let requests = Vec::from_iter(requests);
    requests.into_iter().map(Request::wait).collect()
}

/// Blocks until one of the requests has ended, and removes it. Returns where it was, with its result,
/// or nothing if there are no requests. The others keep their order.
#[track_caller]
pub fn wait_any<T>(requests: &mut Vec<Request<T>>) -> Option<(usize, Result<T>)> {
    wait_any_timeout(requests, Duration::MAX)
}

/// Like [`wait_any`], but also returns nothing once `timeout` has passed.
#[track_caller]
pub fn wait_any_timeout<T>(
    requests: &mut Vec<Request<T>>,
    timeout: Duration,
) -> Option<(usize, Result<T>)> {
    first_ended(requests, timeout).inspect(|&(index, _)| drop(requests.remove(index)))
}

#[track_caller]
fn first_ended<T>(requests: &mut [Request<T>], timeout: Duration) -> Option<(usize, Result<T>)> {
    requests.first()?.assert_may_block();
    let (deadline, signal) = (Instant::now().checked_add(timeout), Arc::new(Signal::default()));
    let waker = Waker::from(signal.clone());
    let (mut context, mut ended) = (Context::from_waker(&waker), None);
    loop {
        for (index, request) in requests.iter_mut().enumerate() {
            if let Poll::Ready(result) = Pin::new(request).poll(&mut context) {
                ended = Some((index, result));
                break;
            }
        }
        if ended.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            requests.iter_mut().for_each(Request::unwatch);
            return ended;
        }
        signal.wait(deadline);
    }
}
