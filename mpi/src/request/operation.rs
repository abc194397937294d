//! One thing that is under way, whatever its kind.
//!
//! What finishes an operation, such as unpacking, runs in the program's call that finds it ended.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use rankwire::__scattered::Scattered;
use rankwire::{CompletionQueue, ErrorKind, Foreign, Message, Request, Status, Truncating};

use crate::prelude::*;

/// What a receive fills. A message that is too long fills it, is consumed, and is an error.
pub type Room = Truncating<Foreign<u8>>;

/// How hard to try for an operation's end.
#[derive(Clone, Copy)]
pub enum Effort<'a> {
    /// Only look.
    Check,
    /// Poll the engine once.
    Test,
    /// Drive the engine for a slice, and have this woken if the operation goes on.
    Poll(&'a Waker),
    Wait,
}

/// A receive that failed has a status too.
pub struct Completion {
    pub status: MPI_Status,
    pub result: Result,
}

impl From<Result> for Completion {
    #[inline]
    fn from(result: Result) -> Self {
        Self { status: MPI_Status::EMPTY, result }
    }
}

impl Completion {
    #[inline]
    pub fn of_receive(received: rankwire::Result<Message<Room>>) -> Self {
        Self::of_message(received, |room| room.len())
    }

    #[inline]
    fn of_message<B>(
        received: rankwire::Result<Message<B>>,
        room: impl FnOnce(&B) -> usize,
    ) -> Self {
        match received {
            Ok(message) => Self::of_status(message.status, room(&message.data)),
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                Self { status: MPI_Status::CANCELLED, result: Ok(()) }
            }
            Err(error) => Err(error.into()).into(),
        }
    }

    #[inline(always)]
    pub fn of_status(mut status: Status, room: usize) -> Self {
        #[cold]
        fn truncated(Status { source, tag, len, .. }: Status, room: usize) -> Error {
            let what = format_args!(
                "rank {source} sent {len} bytes with tag {tag}, and the buffer holds {room}"
            );
            Error::new(MPI_ERR_TRUNCATE, what)
        }
        let result = if status.len > room { Err(truncated(status, room)) } else { Ok(()) };
        status.len = status.len.min(room);
        Self { status: MPI_Status::of(status), result }
    }

    #[inline]
    pub fn report(self, status: Ptr<MPI_Status>) -> Result {
        status.report(self.status)?;
        self.result
    }
}

pub trait Running: Send {
    /// Not called again once it has returned something, which it always does for `Effort::Wait`.
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion>;

    fn cancel(&mut self) {}

    /// Has `key` queued once it is worth advancing. It is not called if there is no [`Rest`].
    fn report_to(&mut self, _queue: &CompletionQueue, _key: usize) {}

    fn rest(&self) -> Rest {
        Rest::Anything
    }
}

/// What is left for this library to do after the engine is done.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Nothing,
    /// A receive's end, which runs none of the program's code.
    Unpacking,
    Anything,
}

/// A request that can be waited for in place.
pub struct Held<T>(Option<Request<T>>);

impl<T> Held<T> {
    #[inline]
    pub fn new(request: Request<T>) -> Self {
        Self(Some(request))
    }

    #[inline(always)]
    pub fn advance(&mut self, effort: Effort<'_>) -> Option<rankwire::Result<T>> {
        match effort {
            Effort::Check => self.0.as_mut()?.check(),
            Effort::Test => self.0.as_mut()?.test(),
            Effort::Poll(waker) => poll(Pin::new(self.0.as_mut()?), waker),
            Effort::Wait => self.0.take().map(Request::wait),
        }
    }

    pub fn into_request(self) -> Option<Request<T>> {
        self.0
    }

    pub fn cancel(&mut self) {
        self.0.as_mut().map(Request::cancel);
    }

    fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        if let Some(request) = &mut self.0 {
            request.report_to(queue, key);
        }
    }
}

struct Single<T, F> {
    request: Held<T>,
    finish: Option<F>,
    rest: Rest,
}

impl<T: Send, F: FnOnce(rankwire::Result<T>) -> Completion + Send> Running for Single<T, F> {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        let result = self.request.advance(effort)?;
        self.finish.take().map(|finish| finish(result))
    }

    fn cancel(&mut self) {
        self.request.cancel();
    }

    fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        self.request.report_to(queue, key);
    }

    fn rest(&self) -> Rest {
        self.rest
    }
}

/// Two operations that run at once, and end together with the second's status.
struct Pair {
    first: Operation,
    second: Operation,
}

impl Running for Pair {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        self.second.advance(effort)?;
        self.first.advance(effort)?;
        let [first, second] = [&mut self.first, &mut self.second]
            .map(|part| std::mem::replace(part, Operation::done()).complete());
        Some(Completion { result: second.result.and(first.result), ..second })
    }

    fn cancel(&mut self) {
        self.second.cancel();
    }

    fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        let has_ended = self.second.advance(Effort::Check).is_some();
        if has_ended { &mut self.first } else { &mut self.second }.report_to(queue, key);
    }
}

pub struct Operation(State);

enum State {
    /// Into contiguous memory. The commonest kind, which is worth sparing an allocation.
    Receiving(Held<Message<Room>>),
    Running(Box<dyn Running>),
    Ended(Completion),
}

impl Operation {
    pub fn new<T: Send + 'static>(
        request: Request<T>,
        finish: impl FnOnce(T) -> Result + Send + 'static,
    ) -> Self {
        Self::with_status(request, |result| result.map_err(Error::from).and_then(finish).into())
    }

    #[inline]
    pub fn with_status<T: Send + 'static>(
        request: Request<T>,
        finish: impl FnOnce(rankwire::Result<T>) -> Completion + Send + 'static,
    ) -> Self {
        Self::single(request, Rest::Anything, finish)
    }

    fn single<T: Send + 'static>(
        request: Request<T>,
        rest: Rest,
        finish: impl FnOnce(rankwire::Result<T>) -> Completion + Send + 'static,
    ) -> Self {
        let (request, finish) = (Held::new(request), Some(finish));
        Self(State::Running(Box::new(Single { request, finish, rest })))
    }

    pub fn running(running: impl Running + 'static) -> Self {
        Self(State::Running(Box::new(running)))
    }

    #[inline(always)]
    pub fn receive(request: Request<Message<Room>>) -> Self {
        Self(State::Receiving(Held::new(request)))
    }

    /// Into `room` bytes that have gaps or are on a device.
    pub fn receive_scattered(request: Request<Message<Scattered>>, room: usize) -> Self {
        Self::single(request, Rest::Unpacking, move |received| {
            Completion::of_message(received, |_| room)
        })
    }

    /// The status of a plain receive that has ended well. It must then be dropped.
    #[inline(always)]
    pub fn take_received(&mut self) -> Option<MPI_Status> {
        let State::Receiving(Held(Some(request))) = &mut self.0 else { return None };
        match request.check()? {
            Ok(message) if message.status.len <= message.data.len() => {
                Some(MPI_Status::of(message.status))
            }
            other => {
                self.0 = State::Ended(Completion::of_receive(other));
                None
            }
        }
    }

    /// One that can simply be dropped, and runs on.
    pub fn send<T: Send + 'static>(request: Request<T>, status: MPI_Status) -> Self {
        let finish = move |sent: rankwire::Result<T>| Completion {
            status,
            result: sent.map(drop).map_err(Error::from),
        };
        Self::single(request, Rest::Nothing, finish)
    }

    /// The same operation, but it ends only once `first` has too.
    pub fn after(self, first: Self) -> Self {
        Self(State::Running(Box::new(Pair { first, second: self })))
    }

    #[inline]
    pub fn done() -> Self {
        Self::ended(Ok(()).into())
    }

    #[inline]
    pub fn ended(completion: Completion) -> Self {
        Self(State::Ended(completion))
    }

    #[inline]
    pub fn is_plain_receive(&self) -> bool {
        matches!(self.0, State::Receiving(_))
    }

    /// Whether it has ended with nothing to report.
    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.0, State::Ended(Completion { status: MPI_Status::EMPTY, result: Ok(()) }))
    }

    /// Returns its status if it has ended.
    #[inline(always)]
    pub fn advance(&mut self, effort: Effort<'_>) -> Option<MPI_Status> {
        let completion = match &mut self.0 {
            State::Receiving(request) => Completion::of_receive(request.advance(effort)?),
            State::Running(running) => running.advance(effort)?,
            State::Ended(completion) => return Some(completion.status),
        };
        let status = completion.status;
        self.0 = State::Ended(completion);
        Some(status)
    }

    #[inline]
    pub fn complete(self) -> Completion {
        match self.0 {
            State::Receiving(mut request) => {
                Completion::of_receive(request.advance(Effort::Wait).expect("a wait ends"))
            }
            State::Running(mut running) => running.advance(Effort::Wait).expect("a wait ends"),
            State::Ended(completion) => completion,
        }
    }

    #[inline]
    pub fn wait(self) -> Result {
        self.complete().result
    }

    pub fn cancel(&mut self) {
        match &mut self.0 {
            State::Receiving(request) => request.cancel(),
            State::Running(running) => running.cancel(),
            State::Ended(_) => {}
        }
    }

    pub fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        match &mut self.0 {
            State::Receiving(request) => request.report_to(queue, key),
            State::Running(running) => running.report_to(queue, key),
            State::Ended(_) => queue.push(key),
        }
    }

    pub fn rest(&self) -> Rest {
        match &self.0 {
            State::Receiving(_) => Rest::Unpacking,
            State::Running(running) => running.rest(),
            State::Ended(_) => Rest::Nothing,
        }
    }
}

fn poll<F: Future + ?Sized>(future: Pin<&mut F>, waker: &Waker) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Makes an attempt each time that its waker has been woken.
pub fn block_until<T>(mut attempt: impl FnMut(&Waker) -> Option<T>) -> T {
    let waker = Arc::new(Unpark(thread::current())).into();
    loop {
        match attempt(&waker) {
            Some(result) => return result,
            None => thread::park(),
        }
    }
}
