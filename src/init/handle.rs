//! The handle that `init` returns, and the other end that completes it.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use rankwire_runtime::node::setup_error;

use rankwire_runtime::WeakCommunicator;

use crate::{Communicator, Result};

static WORLD: OnceLock<WeakCommunicator> = OnceLock::new();

/// The communicator that [`init`](crate::init()) gave, for a library that was not handed one. There is
/// none before that has ended, or once the program has dropped all its clones.
///
/// A library should work on its own [`duplicate`](Communicator::duplicate).
pub fn world() -> Option<Communicator> {
    WORLD.get()?.upgrade()
}

/// A rank that is joining its job. Await it on any executor, or [`wait`](Self::wait) for it.
///
/// In `select!`, pass `&mut init` and nothing is lost. If the handle is dropped, the rank joins and
/// leaves again at once.
#[must_use = "the communicator comes from awaiting this, or from `wait`"]
pub struct Init(Arc<Shared>);

/// Completes an [`Init`], with an error if it is dropped first.
pub(super) struct Promise(Option<Arc<Shared>>);

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    filled: Condvar,
}

#[derive(Default)]
struct Slot {
    result: Option<Result<Communicator>>,
    waker: Option<Waker>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Init {
    pub(super) fn pending() -> (Self, Promise) {
        let shared = Arc::<Shared>::default();
        (Self(shared.clone()), Promise(Some(shared)))
    }

    pub(super) fn ready(result: Result<Communicator>) -> Self {
        let (init, mut promise) = Self::pending();
        promise.keep(result);
        init
    }

    /// Blocks this thread until every rank has joined. It needs no async runtime, and does not
    /// panic inside one.
    pub fn wait(self) -> Result<Communicator> {
        let mut slot = self.0.lock();
        loop {
            match slot.result.take() {
                Some(result) => return result,
                None => slot = self.0.filled.wait(slot).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl Future for Init {
    type Output = Result<Communicator>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = self.0.lock();
        if let Some(result) = &mut slot.result {
            let spent = Err(setup_error("this handle has already given its communicator"));
            return Poll::Ready(mem::replace(result, spent));
        }
        slot.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Init {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Init").finish_non_exhaustive()
    }
}

impl Promise {
    pub fn keep(&mut self, result: Result<Communicator>) {
        let Some(shared) = self.0.take() else { return };
        if let Ok(world) = &result {
            WORLD.get_or_init(|| WeakCommunicator::new(world));
        }
        let waker = {
            let mut slot = shared.lock();
            slot.result = Some(result);
            slot.waker.take()
        };
        shared.filled.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.keep(Err(setup_error("the thread that joins the job panicked")));
    }
}
