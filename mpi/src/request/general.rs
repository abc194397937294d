//! Generalised requests, whose work the program does itself.
//!
//! One stays in the table until it is complete, even if it is freed, since the program completes it by its handle.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::{mem, thread};

use super::operation::block_until;
use super::{
    Completion, Effort, Entry, Kind, REQUESTS, Running, State, bad, wait_in_table, with_entry,
};
use crate::prelude::*;

type Query = unsafe extern "C" fn(usize, *mut MPI_Status) -> c_int;
type Free = unsafe extern "C" fn(usize) -> c_int;
type Cancel = unsafe extern "C" fn(usize, c_int) -> c_int;
type Wait = unsafe extern "C" fn(c_int, *mut usize, f64, *mut MPI_Status) -> c_int;

/// Fortran's take everything by reference, and give their code in a last argument.
type FortranQuery = unsafe extern "C" fn(usize, *mut MPI_Status, *mut c_int);
type FortranFree = unsafe extern "C" fn(usize, *mut c_int);
type FortranCancel = unsafe extern "C" fn(usize, *const c_int, *mut c_int);

/// MPICH's classes of requests. It has no call that frees one.
static CLASSES: Table<Callbacks> = Table::new(0x2800_0000);

#[derive(Clone, Copy)]
struct Callbacks {
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    /// MPICH's extension: these two do the work inside the calls that test and wait.
    poll: Option<Query>,
    wait: Option<Wait>,
}

pub(super) struct General {
    callbacks: Callbacks,
    state: usize,
    is_fortran: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    is_complete: bool,
    is_freed: bool,
    waiter: Option<Waker>,
}

impl General {
    pub fn of(handle: MPI_Request) -> Option<Arc<Self>> {
        match REQUESTS.lock().get_mut(handle.0)?.kind.as_deref()? {
            Kind::General(general) => Some(general.clone()),
            Kind::Persistent(_) => None,
        }
    }

    pub fn query(&self) -> Completion {
        let (mut status, mut code) = (MPI_Status::EMPTY, MPI_SUCCESS);
        // SAFETY: the program gave this function for this purpose, and its bindings said in which language.
        self.callbacks.query.inspect(|&query| unsafe {
            match self.is_fortran.load(Ordering::Relaxed) {
                true => {
                    mem::transmute::<Query, FortranQuery>(query)(self.state, &mut status, &mut code)
                }
                false => code = query(self.state, &mut status),
            }
        });
        Completion { status, result: Error::of_callback(code, "query") }
    }

    fn free(&self, handle: MPI_Request) -> Result {
        REQUESTS.lock().remove(handle.0);
        let mut code = MPI_SUCCESS;
        // SAFETY: as above.
        self.callbacks.free.inspect(|&free| unsafe {
            match self.is_fortran.load(Ordering::Relaxed) {
                true => mem::transmute::<Free, FortranFree>(free)(self.state, &mut code),
                false => code = free(self.state),
            }
        });
        Error::of_callback(code, "free")
    }

    pub fn ask_to_cancel(&self) -> Result {
        let (is_complete, mut code) = (c_int::from(self.is_complete()), MPI_SUCCESS);
        // SAFETY: as above.
        self.callbacks.cancel.inspect(|&cancel| unsafe {
            match self.is_fortran.load(Ordering::Relaxed) {
                true => mem::transmute::<Cancel, FortranCancel>(cancel)(
                    self.state,
                    &is_complete,
                    &mut code,
                ),
                false => code = cancel(self.state, is_complete),
            }
        });
        Error::of_callback(code, "cancel")
    }

    fn is_complete(&self) -> bool {
        lock(&self.progress).is_complete
    }

    /// Lets the program work on it. Returns whether it has a function for that.
    fn poll(&self, may_block: bool) -> Result<bool> {
        let (mut state, mut status) = (self.state, MPI_Status::EMPTY);
        let code = match self.callbacks {
            // SAFETY: as above.
            Callbacks { poll: Some(poll), .. } => unsafe { poll(state, &mut status) },
            // SAFETY: as above.
            Callbacks { wait: Some(wait), .. } if may_block => unsafe {
                wait(1, &mut state, 0.0, &mut status)
            },
            _ => return Ok(false),
        };
        Error::of_callback(code, "poll").map(|()| true)
    }

    /// Waits for it, and makes its handle null.
    pub fn retire(&self, handle: &mut MPI_Request) -> Result<Completion> {
        wait_in_table(*handle)?;
        let polled =
            match with_entry(*handle, |entry| mem::replace(&mut entry.state, State::Inactive))? {
                State::Active(operation) => operation.wait(),
                _ => Ok(()),
            };
        let Completion { status, result } = self.query();
        let freed = self.free(mem::replace(handle, MPI_REQUEST_NULL));
        Ok(Completion { status, result: freed.and(polled).and(result) })
    }

    /// For `MPI_Request_free`.
    pub fn release(&self, handle: MPI_Request) -> Result {
        let mut progress = lock(&self.progress);
        progress.is_freed = true;
        let is_complete = progress.is_complete;
        drop(progress);
        if is_complete { self.free(handle) } else { Ok(()) }
    }

    fn complete(&self, handle: MPI_Request) -> Result {
        let mut progress = lock(&self.progress);
        progress.is_complete = true;
        let (is_freed, waiter) = (progress.is_freed, progress.waiter.take());
        drop(progress);
        waiter.into_iter().for_each(Waker::wake);
        if is_freed { self.free(handle) } else { Ok(()) }
    }
}

impl Running for Arc<General> {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        if let Effort::Wait = effort {
            return Some(block_until(|waker| self.advance(Effort::Poll(waker))));
        }
        // One test of the engine serves for all of a call's requests.
        if let (Effort::Test, Ok(predefined)) = (effort, communicator::predefined()) {
            _ = predefined.private.try_probe(predefined.private.rank(), 0);
        }
        let polled = if self.is_complete() {
            Ok(false)
        } else {
            self.poll(matches!(effort, Effort::Poll(_)))
        };
        let mut progress = lock(&self.progress);
        match (polled, effort) {
            (Err(error), _) => return Some(Err(error).into()),
            _ if progress.is_complete => return Some(Ok(()).into()),
            (Ok(false), Effort::Poll(waker)) => progress.waiter = Some(waker.clone()),
            (Ok(true), Effort::Poll(waker)) => {
                drop(progress);
                thread::yield_now();
                waker.wake_by_ref();
            }
            _ => {}
        }
        None
    }
}

fn start(callbacks: Callbacks, state: usize, request: Ptr<MPI_Request>) -> Result {
    let general =
        General { callbacks, state, is_fortran: false.into(), progress: Mutex::default() };
    let (general, comm) = (Arc::new(general), communicator::get(MPI_COMM_SELF)?);
    let state = State::Active(Operation::running(general.clone()));
    let entry = Entry { comm, state, kind: Some(Kind::General(general).into()) };
    let handle = REQUESTS.lock().insert(entry)?;
    request.set(MPI_Request(handle))
}

export!(
    fn MPI_Grequest_start(
        query: Option<Query>,
        free: Option<Free>,
        cancel: Option<Cancel>,
        state: usize,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(Callbacks { query, free, cancel, poll: None, wait: None }, state, request)
    }

    fn MPI_Grequest_complete(request: MPI_Request) -> Result {
        General::of(request).ok_or_else(|| bad(request))?.complete(request)
    }

    fn MPII_Grequest_set_lang_f77(request: MPI_Request) -> Result {
        General::of(request).ok_or_else(|| bad(request))?.is_fortran.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn MPIX_Grequest_start(
        query: Option<Query>,
        free: Option<Free>,
        cancel: Option<Cancel>,
        poll: Option<Query>,
        wait: Option<Wait>,
        state: usize,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(Callbacks { query, free, cancel, poll, wait }, state, request)
    }

    fn MPIX_Grequest_class_create(
        query: Option<Query>,
        free: Option<Free>,
        cancel: Option<Cancel>,
        poll: Option<Query>,
        wait: Option<Wait>,
        class: Ptr<c_int>,
    ) -> Result {
        class.set(CLASSES.insert(Callbacks { query, free, cancel, poll, wait })?)
    }

    fn MPIX_Grequest_class_allocate(
        class: c_int,
        state: usize,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let unknown = || Error::bad_handle(MPI_ERR_ARG, "a class of requests", class);
        start(*CLASSES.get(class).ok_or_else(unknown)?, state, request)
    }
);
