//! The table of requests, and their life apart from completing.
//!
//! An operation leaves the table while a call advances it, so the lock is never held for long, nor
//! while the program's code runs.

mod completion;
mod general;
mod operation;
mod orphans;

use std::any::Any;
use std::sync::Arc;
use std::{mem, thread};

use rankwire::__lock::{BiasedGuard, BiasedLock};

use crate::environment;
use crate::prelude::*;
use crate::table::Slots;
use general::General;
pub use operation::{Completion, Effort, Held, Operation, Rest, Room, Running};
pub use orphans::{adopt, finish_orphans};

/// Stands for every operation that ended well as it started, as most small sends do.
pub const DONE: MPI_Request = MPI_Request(0x6c00_0001);

/// What starts a persistent request.
pub trait Persistent: Any + Send + Sync {
    fn start(self: Arc<Self>) -> Result<Operation>;
}

impl<F: Fn() -> Result<Operation> + Send + Sync + 'static> Persistent for F {
    fn start(self: Arc<Self>) -> Result<Operation> {
        self()
    }
}

/// Of a request that is more than one operation.
enum Kind {
    Persistent(Arc<dyn Persistent>),
    General(Arc<General>),
}

struct Entry {
    comm: Ref<Comm>,
    state: State,
    kind: Option<Box<Kind>>,
}

impl Entry {
    fn persistent(&self) -> Option<Arc<dyn Persistent>> {
        match self.kind.as_deref()? {
            Kind::Persistent(persistent) => Some(persistent.clone()),
            Kind::General(_) => None,
        }
    }
}

enum State {
    Inactive,
    Active(Operation),
    /// A call is advancing it.
    Taken,
}

static REQUESTS: BiasedLock<Slots<Entry>> = BiasedLock::new(Slots::new(MPI_REQUEST_NULL.0));

#[inline]
pub fn start(comm: &Ref<Comm>, operation: Operation) -> Result<MPI_Request> {
    if operation.is_done() {
        return Ok(DONE);
    }
    insert(comm.clone(), operation)
}

#[inline(always)]
pub fn insert(comm: Ref<Comm>, operation: Operation) -> Result<MPI_Request> {
    let mut requests = REQUESTS.lock();
    requests.insert(Entry { comm, state: State::Active(operation), kind: None }).map(MPI_Request)
}

pub fn persistent(comm: &Ref<Comm>, starter: impl Persistent) -> Result<MPI_Request> {
    let kind = Some(Kind::Persistent(Arc::new(starter)).into());
    let entry = Entry { comm: comm.clone(), state: State::Inactive, kind };
    REQUESTS.lock().insert(entry).map(MPI_Request)
}

/// Visits what starts a persistent request, which must be a `P`. An error is raised on its communicator.
pub fn with_persistent<P: Persistent>(
    handle: MPI_Request,
    what: &str,
    visit: impl FnOnce(&P) -> Result,
) -> Result {
    let (comm, found) = with_entry(handle, |entry| (entry.comm.clone(), entry.persistent()))?;
    let result = match found.as_deref().and_then(|found| (found as &dyn Any).downcast_ref()) {
        Some(found) => visit(found),
        None => Err(Error::new(MPI_ERR_REQUEST, format_args!("the request is not {what}"))),
    };
    result.map_err(|error| error.on(&comm))
}

#[inline]
fn with_entry<R>(handle: MPI_Request, visit: impl FnOnce(&mut Entry) -> R) -> Result<R> {
    REQUESTS.lock().get_mut(handle.0).map(visit).ok_or_else(|| bad(handle))
}

fn bad(handle: MPI_Request) -> Error {
    Error::bad_handle(MPI_ERR_REQUEST, "a request", handle.0)
}

/// Visits a request's operation, unless it is null or inactive.
#[inline(never)]
fn with_operation<R>(
    handle: MPI_Request,
    visit: impl FnOnce(&mut Operation) -> R,
) -> Result<Option<R>> {
    match handle {
        MPI_REQUEST_NULL => return Ok(None),
        DONE => return Ok(Some(visit(&mut Operation::done()))),
        _ => {}
    }
    let take = |entry: &mut Entry| match entry.state {
        State::Inactive => State::Inactive,
        _ => mem::replace(&mut entry.state, State::Taken),
    };
    loop {
        match with_entry(handle, take)? {
            State::Inactive => return Ok(None),
            State::Active(mut operation) => {
                let result = visit(&mut operation);
                with_entry(handle, |entry| entry.state = State::Active(operation))?;
                return Ok(Some(result));
            }
            // One thread cancels what another waits for. That one holds it for a slice at a time.
            State::Taken => thread::yield_now(),
        }
    }
}

/// Advances a request's operation, unless it is null or inactive. Returns its status if it has ended.
///
/// Programs test their receives in tight loops. Those stay in the table where no thread could want it.
#[inline(always)]
fn advance(handle: MPI_Request, effort: Effort<'_>) -> Result<Option<Option<MPI_Status>>> {
    if matches!(effort, Effort::Check | Effort::Test)
        && !matches!(handle, MPI_REQUEST_NULL | DONE)
        && !environment::has_threads()
        && let Some(Entry { state: State::Active(operation), .. }) =
            REQUESTS.lock().get_mut(handle.0)
        && operation.is_plain_receive()
    {
        return Ok(Some(operation.advance(effort)));
    }
    with_operation(handle, |operation| operation.advance(effort))
}

/// Completes a request, and makes it null or inactive. Nothing if it already was.
///
/// Those that have ended already are completed in place, and a run of them shares the lock `held`.
#[inline(always)]
fn wait(
    handle: &mut MPI_Request,
    held: &mut Option<BiasedGuard<'static, Slots<Entry>>>,
) -> Result<Option<Completion>> {
    let status = if *handle == DONE {
        MPI_Status::EMPTY
    } else if let requests = held.get_or_insert_with(|| REQUESTS.lock())
        && let Some(Entry { state: State::Active(operation), kind: None, .. }) =
            requests.get_mut(handle.0)
        && let Some(status) = operation.take_received()
    {
        requests.remove(handle.0);
        status
    } else {
        *held = None;
        return block(handle);
    };
    *handle = MPI_REQUEST_NULL;
    Ok(Some(Completion { status, result: Ok(()) }))
}

fn block(handle: &mut MPI_Request) -> Result<Option<Completion>> {
    if environment::has_threads() {
        wait_in_table(*handle)?;
    }
    retire(handle)
}

/// Waits where another call, such as another thread's `MPI_Cancel`, can find the request.
fn wait_in_table(handle: MPI_Request) -> Result {
    operation::block_until(|waker| {
        match with_operation(handle, |operation| operation.advance(Effort::Poll(waker))) {
            Ok(Some(None)) => None,
            ended => Some(ended.map(drop)),
        }
    })
}

#[inline]
fn retire(handle: &mut MPI_Request) -> Result<Option<Completion>> {
    match *handle {
        MPI_REQUEST_NULL => return Ok(None),
        DONE => {
            *handle = MPI_REQUEST_NULL;
            return Ok(Some(Ok(()).into()));
        }
        _ => {}
    }
    let mut requests = REQUESTS.lock();
    let entry = requests.get_mut(handle.0).ok_or_else(|| bad(*handle))?;
    if let Some(Kind::General(general)) = entry.kind.as_deref() {
        let general = general.clone();
        drop(requests);
        return general.retire(handle).map(Some);
    }
    let (comm, state) = (entry.comm.clone(), mem::replace(&mut entry.state, State::Inactive));
    if entry.kind.is_none() {
        requests.remove(mem::replace(handle, MPI_REQUEST_NULL).0);
    }
    drop(requests);
    let State::Active(operation) = state else { return Ok(None) };
    let Completion { status, result } = operation.complete();
    Ok(Some(Completion { status, result: result.map_err(|error| error.on(&comm)) }))
}

fn restart(handle: MPI_Request) -> Result {
    let (comm, starter) = with_entry(handle, |entry| {
        let is_inactive = matches!(entry.state, State::Inactive);
        (entry.comm.clone(), entry.persistent().filter(|_| is_inactive))
    })?;
    let refusal = || Error::new(MPI_ERR_REQUEST, "the request is active, or not persistent");
    let started = starter.ok_or_else(refusal).and_then(Persistent::start);
    let operation = started.map_err(|error| error.on(&comm))?;
    with_entry(handle, |entry| entry.state = State::Active(operation))
}

/// Cancels the receives that never matched, which would keep this rank from leaving.
pub fn finish() {
    let requests = REQUESTS.lock().take_all();
    drop(requests);
    orphans::cancel_all();
}

export!(
    fn MPI_Start(request: Ptr<MPI_Request>) -> Result {
        restart(request.get()?)
    }

    fn MPI_Startall(count: c_int, requests: Ptr<MPI_Request>) -> Result {
        requests.slice(length(count)?)?.iter().copied().try_for_each(restart)
    }

    fn MPI_Cancel(request: Ptr<MPI_Request>) -> Result {
        if let Some(general) = General::of(request.get()?) {
            return general.ask_to_cancel();
        }
        let found = with_operation(request.get()?, Operation::cancel)?;
        found.ok_or_else(|| Error::new(MPI_ERR_REQUEST, "the request is null or inactive"))
    }

    fn MPI_Request_free(request: Ptr<MPI_Request>) -> Result {
        let handle = request.get()?;
        if let Some(general) = General::of(handle) {
            request.set(MPI_REQUEST_NULL)?;
            return general.release(handle);
        }
        if handle != DONE {
            let entry = REQUESTS.lock().remove(handle.0).ok_or_else(|| bad(handle))?;
            if let State::Active(operation) = entry.state {
                orphans::adopt(operation);
            }
        }
        request.set(MPI_REQUEST_NULL)
    }
);
