//! The handle of an operation that is under way.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Communicator;
use crate::base::{Error, Fault, Group, Result};
use crate::engine::Engine;
use crate::progress::{Polled, Shared};
use crate::request::{CompletionQueue, Delivery, KeepAlive, OpId, Outcome, Received, Started};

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
pub struct Request<T> {
    /// The result, or a receive's draft of it. It stays in place, since moving it costs the most.
    value: Option<T>,
    /// `Drop` empties it. Without glue for it, dropping a collected request is one test.
    state: ManuallyDrop<State<T>>,
}

enum State<T> {
    /// With no value, the result has been returned.
    Ended,
    Failed(Error),
    Pending(Communicator, OpId, Finish<T>),
}

enum Finish<T> {
    Boxed(Box<dyn Finisher<T>>),
    /// The value holds the buffer already, which saves an allocation.
    Draft(Amend<T>, fn(T) -> Box<dyn Finisher<T>>),
}

type Amend<T> = fn(&mut T, &Group, Received);

/// Holds an operation's buffers, and makes its result from them.
pub(super) trait Finisher<T>: Send {
    fn name(&self) -> &'static str;
    fn run(self: Box<Self>, group: &Group, outcome: Outcome) -> Result<T>;
    fn keep_alive(self: Box<Self>) -> KeepAlive;
}

impl<T, F: FnOnce(&Group, Outcome) -> Result<T> + Send + 'static> Finisher<T>
    for (&'static str, F)
{
    fn name(&self) -> &'static str {
        self.0
    }

    fn run(self: Box<Self>, group: &Group, outcome: Outcome) -> Result<T> {
        self.1(group, outcome)
    }

    fn keep_alive(self: Box<Self>) -> KeepAlive {
        self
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
        match started {
            Ok(Some(op)) => self.pending(op, None, Finish::Boxed(Box::new((name, finish)))),
            ended => Request::ended(finish(self.group(), ended.map(|_| None))),
        }
    }

    /// Wraps a receive whose buffer is in `draft`, which is left alone until it has ended. `amend`
    /// completes the draft after a plain success, and `boxed` makes what deals with anything else.
    #[inline(always)]
    pub(super) fn request_amending<T>(
        &self,
        started: Result<OpId, Fault>,
        draft: T,
        amend: Amend<T>,
        boxed: fn(T) -> Box<dyn Finisher<T>>,
    ) -> Request<T> {
        match started {
            Ok(op) => self.pending(op, Some(draft), Finish::Draft(amend, boxed)),
            Err(fault) => Request::ended(boxed(draft).run(self.group(), Err(fault))),
        }
    }

    #[inline(always)]
    fn pending<T>(&self, op: OpId, value: Option<T>, finish: Finish<T>) -> Request<T> {
        Request { state: ManuallyDrop::new(State::Pending(self.clone(), op, finish)), value }
    }
}

impl<T> Request<T> {
    /// Blocks until the operation ends. This needs no async runtime, and is allowed inside one.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[inline(always)]
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        let result = self.collect(|shared, op| {
            shared.wait(op, None);
            true
        });
        result.expect("an operation has ended once it has been waited for")
    }

    pub(super) fn assert_may_block(&self) {
        if let State::Pending(communicator, ..) = &*self.state {
            communicator.shared().assert_may_block();
        }
    }

    /// Returns the result if the operation has ended, and never blocks.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[track_caller]
    #[inline(always)]
    pub fn test(&mut self) -> Option<Result<T>> {
        match &*self.state {
            State::Pending(communicator, op, _) if communicator.shared().skips_test(*op) => None,
            _ => self.test_in_full(),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn test_in_full(&mut self) -> Option<Result<T>> {
        self.collect(|shared, op| {
            shared.test(|engine| engine.protocol.port.operations.look(op), |has_ended| !has_ended)
        })
    }

    /// Like [`test`](Self::test), but does no work for the operation, and so costs less. Of many
    /// requests, test one and check the others.
    ///
    /// # Panics
    /// If the result has already been returned.
    #[inline(always)]
    #[track_caller]
    pub fn check(&mut self) -> Option<Result<T>> {
        self.collect(|shared, op| {
            shared.call_moving(0, |engine| engine.protocol.port.operations.look(op))
        })
    }

    /// Has `key` put into `queue` when the operation ends, or now if it has. Until then the request
    /// costs nothing to keep. Awaiting it, waiting for it or dropping it may undo this.
    pub fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        match &*self.state {
            State::Pending(communicator, op, _) => {
                communicator.shared().look(|engine, _| engine.protocol.report_to(*op, queue, key));
            }
            State::Ended | State::Failed(_) => queue.push(key),
        }
    }

    /// Cancels a receive or a probe that has not matched, and returns whether it did. The request
    /// then ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), and the error holds
    /// its buffer. Anything else runs on, and ends as it would have.
    pub fn cancel(&mut self) -> bool {
        let State::Pending(communicator, op, _) = &*self.state else { return false };
        communicator.shared().call(|engine| engine.protocol.receiver().cancel(*op))
    }

    /// Drops a staged send, which goes on from a copy.
    pub(super) fn detach(self) {
        if let State::Pending(communicator, op, _) = &*self.state {
            communicator.shared().call(|engine| engine.protocol.port.detach_send(*op));
        }
    }

    /// Undoes a poll, so that this rank no longer counts as waiting for the operation.
    pub(super) fn unwatch(&mut self) {
        if let State::Pending(communicator, op, _) = &*self.state {
            communicator.shared().look(|engine, _| engine.protocol.unwatch(*op));
        }
    }

    /// Takes the result. For a pending operation, only if it has ended or `look` says that it has.
    #[inline(always)]
    #[track_caller]
    fn collect(&mut self, look: impl FnOnce(&Shared, OpId) -> bool) -> Option<Result<T>> {
        if !self.amend() && matches!(*self.state, State::Pending(..)) && !self.finish_if(look) {
            return None;
        }
        Some(match self.value.take() {
            Some(value) => Ok(value),
            None => Err(self.take_error()),
        })
    }

    /// Completes a draft, if its receive has ended well.
    #[inline(always)]
    fn amend(&mut self) -> bool {
        let (State::Pending(communicator, op, Finish::Draft(amend, _)), Some(draft)) =
            (&*self.state, &mut self.value)
        else {
            return false;
        };
        let amend = |found: Option<_>| found.map(|it| amend(draft, communicator.group(), it));
        if communicator.shared().collect(*op, amend).is_none() {
            return false;
        }
        // Only the communicator needs dropping, and the glue for the rest would be a call.
        match self.take_state() {
            State::Pending(communicator, _, finish) => {
                _ = (communicator, ManuallyDrop::new(finish))
            }
            other => std::mem::forget(other),
        }
        true
    }

    /// Returns whether the operation has ended, and then leaves its result here.
    #[inline(never)]
    fn finish_if(&mut self, look: impl FnOnce(&Shared, OpId) -> bool) -> bool {
        let State::Pending(communicator, op, finish) = &*self.state else { return true };
        let (shared, op) = (communicator.shared(), *op);
        let published = |shared: &Shared| shared.collect(op, |found| Ok(found.map(Delivery::from)));
        let early = if let Finish::Boxed(_) = finish { published(shared) } else { None };
        if early.is_none() && !look(shared, op) {
            return false;
        }
        if !self.amend()
            && let Some((communicator, _, finisher)) = self.take_pending()
        {
            let shared = communicator.shared();
            let outcome = early.or_else(|| published(shared)).unwrap_or_else(|| shared.remove(op));
            match finisher.run(communicator.group(), outcome) {
                Ok(value) => self.value = Some(value),
                Err(error) => *self.state = State::Failed(error),
            }
        }
        true
    }

    #[cold]
    #[track_caller]
    fn take_error(&mut self) -> Error {
        match self.take_state() {
            State::Failed(error) => error,
            _ => panic!("this request's result has already been returned"),
        }
    }

    #[inline(always)]
    fn take_state(&mut self) -> State<T> {
        std::mem::replace(&mut self.state, State::Ended)
    }

    /// Empties a request that is pending, and drops the error of one that has failed.
    fn take_pending(&mut self) -> Option<(Communicator, OpId, Box<dyn Finisher<T>>)> {
        let State::Pending(communicator, op, finish) = self.take_state() else { return None };
        let finisher = match finish {
            Finish::Boxed(finisher) => finisher,
            Finish::Draft(_, boxed) => boxed(self.value.take().expect("there is a draft")),
        };
        Some((communicator, op, finisher))
    }

    #[inline(always)]
    pub(super) fn ended(result: Result<T>) -> Self {
        match result {
            Ok(value) => Self { value: Some(value), state: ManuallyDrop::new(State::Ended) },
            Err(error) => Self { value: None, state: ManuallyDrop::new(State::Failed(error)) },
        }
    }

    #[inline(never)]
    fn abandon(&mut self) {
        if let Some((communicator, op, finisher)) = self.take_pending() {
            let (name, keep_alive) = (finisher.name(), finisher.keep_alive());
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
        if !matches!(*self.state, State::Pending(..)) {
            return Request::ended(then(self.wait()));
        }
        let (communicator, op, finisher) = self.take_pending().expect("it is pending");
        communicator.request(finisher.name(), Ok(Some(op)), move |group, outcome| {
            then(finisher.run(group, outcome))
        })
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
            Polled::Ended => true,
            Polled::HandedOver => shared.watch(op, cx.waker().clone()),
            Polled::Paused => {
                cx.waker().wake_by_ref();
                false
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
        if !matches!(*self.state, State::Ended) {
            self.abandon();
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &*self.state {
            State::Pending(_, _, Finish::Boxed(finisher)) => finisher.name(),
            State::Pending(..) => "recv_into",
            State::Ended | State::Failed(_) => "ended",
        };
        f.debug_tuple("Request").field(&state).finish()
    }
}
