//! The handle of an operation that is under way.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Communicator;
use crate::base::{Fault, Group, Result};
use crate::engine::Engine;
use crate::progress::{Polled, Shared};
use crate::request::{CompletionQueue, Delivery, KeepAlive, OpId, Outcome, Started};

/// A task whose requests are always ready lets other tasks run after this many.
const READY_STREAK: u32 = 128;

thread_local! {
    static STREAK: Cell<u32> = const { Cell::new(0) };
}

/// An operation that has started. Await it on any executor, or [`wait`](Self::wait) for it.
///
/// The operation advances whether or not its request is polled.
///
/// # Dropping, and `select!`
///
/// A dropped send or collective runs on, and a failure is reported by
/// [`shutdown`](Communicator::shutdown). A dropped receive is cancelled. If it has already matched,
/// its message goes back to its place in the queue, so the next receive takes it first.
///
/// To wait for a send or a collective again after a timeout, keep it and pass `&mut request`.
/// Calling it again would start a second one.
#[must_use = "a request reports its operation's failure, and dropping it cancels a receive"]
pub struct Request<T>(ManuallyDrop<State<T>>);

enum State<T> {
    Pending(Pending<T>),
    Ended(Result<T>),
    Collected,
}

struct Pending<T> {
    communicator: Communicator,
    name: &'static str,
    op: OpId,
    finish: Finish<T>,
    /// Lets `Drop` give `finish` to the engine with no bound on `T`.
    keep_alive: fn(Finish<T>) -> KeepAlive,
}

/// Holds the operation's buffers, and makes its result from them.
enum Finish<T> {
    Closure(Box<Closure<T>>),
    /// The result holds the buffers already, which saves an allocation.
    Amend(T, Amend<T>),
}

type Closure<T> = dyn FnOnce(&Group, Outcome) -> Result<T> + Send;
type Amend<T> = fn(&Group, T, Outcome) -> Result<T>;

impl<T> Finish<T> {
    #[inline(always)]
    fn run(self, group: &Group, outcome: Outcome) -> Result<T> {
        match self {
            Self::Closure(finish) => finish(group, outcome),
            Self::Amend(draft, amend) => amend(group, draft, outcome),
        }
    }
}

impl Communicator {
    /// Starts an operation that borrows no memory.
    pub(crate) fn start<T: 'static>(
        &self,
        name: &'static str,
        start: impl FnOnce(&mut Engine) -> Started,
        finish: impl FnOnce(&Group, Option<Delivery>) -> Result<T, Fault> + Send + 'static,
    ) -> Request<T> {
        self.request(name, self.shared().call(start), move |group, outcome| {
            outcome.and_then(|delivery| finish(group, delivery)).map_err(|fault| fault.during(name))
        })
    }

    /// Wraps an operation. `finish` is not called or dropped until the operation has ended.
    #[inline(always)]
    pub(crate) fn request<T: 'static>(
        &self,
        name: &'static str,
        started: Started,
        finish: impl FnOnce(&Group, Outcome) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        Request::new(match started {
            Ok(Some(op)) => State::Pending(Pending {
                communicator: self.clone(),
                name,
                op,
                finish: Finish::Closure(Box::new(finish)),
                keep_alive: |finish| match finish {
                    Finish::Closure(closure) => Box::new(closure),
                    Finish::Amend(..) => unreachable!("it was made with a closure"),
                },
            }),
            ended => State::Ended(finish(self.group(), ended.map(|_| None))),
        })
    }

    /// Wraps an operation whose buffers are in `draft`, which is left alone until it has ended.
    #[inline(always)]
    pub(super) fn request_amending<T: Send + 'static>(
        &self,
        name: &'static str,
        started: Result<OpId, Fault>,
        draft: T,
        amend: Amend<T>,
    ) -> Request<T> {
        Request::new(match started {
            Ok(op) => State::Pending(Pending {
                communicator: self.clone(),
                name,
                op,
                finish: Finish::Amend(draft, amend),
                keep_alive: |finish| Box::new(finish),
            }),
            Err(fault) => State::Ended(amend(self.group(), draft, Err(fault))),
        })
    }
}

impl<T> Request<T> {
    /// Blocks until the operation ends. This needs no async runtime, and is allowed inside one.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        let result = self.collect(|shared, op| shared.wait(op, None));
        result.expect("an operation has ended once it has been waited for")
    }

    /// Returns the result if the operation has ended, and never blocks.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[track_caller]
    pub fn test(&mut self) -> Option<Result<T>> {
        self.collect(|shared, op| {
            shared.test(|engine| engine.protocol.port.operations.collect(op), Option::is_none)
        })
    }

    /// Like [`test`](Self::test), but does no work for the operation, and so costs less. Of many
    /// requests, test one and check the others.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[inline]
    #[track_caller]
    pub fn check(&mut self) -> Option<Result<T>> {
        self.collect(|shared, op| {
            shared.call_moving(0, |engine| engine.protocol.port.operations.collect(op))
        })
    }

    /// Has `key` put into `queue` when the operation ends, or now if it has. Until then the request
    /// costs nothing to keep. Awaiting it, waiting for it or dropping it may undo this.
    pub fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        match &*self.0 {
            State::Pending(Pending { communicator, op, .. }) => {
                communicator.shared().look(|engine, _| engine.protocol.report_to(*op, queue, key));
            }
            State::Ended(_) | State::Collected => queue.push(key),
        }
    }

    /// Cancels a receive or a probe that has not matched, and returns whether it did. The request
    /// then ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), and the error holds
    /// its buffer. Anything else runs on, and ends as it would have.
    pub fn cancel(&mut self) -> bool {
        let State::Pending(Pending { communicator, op, .. }) = &*self.0 else { return false };
        communicator.shared().call(|engine| engine.protocol.receiver().cancel(*op))
    }

    /// Takes the result. For a pending operation, only if `look` finds its outcome.
    #[inline(always)]
    #[track_caller]
    fn collect(
        &mut self,
        look: impl FnOnce(&Shared, OpId) -> Option<Outcome>,
    ) -> Option<Result<T>> {
        if let State::Pending(Pending { communicator, op, .. }) = &*self.0 {
            let shared = communicator.shared();
            let outcome = shared.collect(*op).or_else(|| look(shared, *op))?;
            let State::Pending(pending) = self.take() else { unreachable!("it was just seen") };
            return Some(pending.finish.run(pending.communicator.group(), outcome));
        }
        match self.take() {
            State::Ended(result) => Some(result),
            _ => panic!("this request's result has already been returned"),
        }
    }

    #[inline(always)]
    fn take(&mut self) -> State<T> {
        std::mem::replace(&mut self.0, State::Collected)
    }

    #[inline(always)]
    pub(super) fn ended(result: Result<T>) -> Self {
        Self::new(State::Ended(result))
    }

    #[inline(always)]
    fn new(state: State<T>) -> Self {
        // `Drop` empties it. Without glue for the state, dropping a collected request is one test.
        Self(ManuallyDrop::new(state))
    }

    #[inline(never)]
    fn abandon(&mut self) {
        if let State::Pending(Pending { communicator, name, op, finish, keep_alive }) = self.take()
        {
            let keep_alive = keep_alive(finish);
            communicator.shared().call(|engine| engine.protocol.abandon(op, name, keep_alive));
        }
    }
}

impl<T: Send + 'static> Request<T> {
    /// The same operation with another result. `then` is dropped only after the operation has ended.
    pub(crate) fn then<U: 'static>(
        mut self,
        then: impl FnOnce(Result<T>) -> Result<U> + Send + 'static,
    ) -> Request<U> {
        match self.take() {
            State::Pending(Pending { communicator, name, op, finish, .. }) => {
                communicator.request(name, Ok(Some(op)), move |group, outcome| {
                    then(finish.run(group, outcome))
                })
            }
            State::Ended(result) => Request::new(State::Ended(then(result))),
            State::Collected => Request::new(State::Collected),
        }
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline(always)]
    #[track_caller]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let streak = STREAK.replace(0);
        if streak >= READY_STREAK {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let result = self.collect(|shared, op| match shared.poll(op, true) {
            Polled::Ended(outcome) => Some(outcome),
            Polled::HandedOver => shared.watch(op, cx.waker().clone()),
            Polled::Paused => {
                cx.waker().wake_by_ref();
                None
            }
        });
        let Some(result) = result else { return Poll::Pending };
        STREAK.set(streak + 1);
        Poll::Ready(result)
    }
}

impl<T> Unpin for Request<T> {}

impl<T> Drop for Request<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.0, State::Collected) {
            self.abandon();
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &*self.0 {
            State::Pending(pending) => pending.name,
            State::Ended(_) | State::Collected => "ended",
        };
        f.debug_tuple("Request").field(&state).finish()
    }
}
