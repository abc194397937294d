//! Starting and ending MPI.
//!
//! A rank joins the job once, in `MPI_Init` or with its first session. It leaves in `MPI_Finalize` if no session
//! is open then, and otherwise as the process exits.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use rankwire::op::BitOr;
use rankwire::{__exit as exit, ErrorKind};

use crate::common::session::SESSIONS;
use crate::device;
use crate::entry::{hide_stubs, tell_fortran};
use crate::environment::{ABORTED, STARTED, allow_threads, exit_with_failure, seconds};
use crate::prelude::*;

/// How long a signal handler's `MPI_Finalize` waits for the engine, which the signal may have caught.
const ENGINE: Duration = Duration::from_millis(250);

static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

/// Held while the users of the runtime change.
static MEMBERSHIP: Mutex<Membership> = Mutex::new(Membership::Outside);

#[derive(PartialEq)]
pub enum Membership {
    Outside,
    Joined,
    Left,
}

/// Joins the job, unless this rank has. It stays for as long as the result lives.
pub fn join() -> Result<MutexGuard<'static, Membership>> {
    let mut membership = lock(&MEMBERSHIP);
    match *membership {
        Membership::Outside => start()?,
        Membership::Joined => {}
        Membership::Left => fail!(
            MPI_ERR_OTHER,
            "MPI_Finalize has ended this rank's part in the job; open the session before that"
        ),
    }
    *membership = Membership::Joined;
    Ok(membership)
}

/// Follows the closing of a session.
pub fn end_session() {
    let _membership = lock(&MEMBERSHIP);
    if SESSIONS.all().is_empty()
        && (STARTED.get().is_none() || IS_FINALIZED.load(Ordering::Relaxed))
    {
        request::finish();
    }
}

fn init(level: c_int) -> Result {
    if STARTED.get().is_some() {
        fail!(MPI_ERR_OTHER, "MPI has been initialised already");
    }
    if !(MPI_THREAD_SINGLE..=MPI_THREAD_MULTIPLE).contains(&level) {
        fail!(MPI_ERR_ARG, "{level} is not a thread level");
    }
    let _membership = join()?;
    if level == MPI_THREAD_MULTIPLE || !SESSIONS.all().is_empty() {
        allow_threads();
    }
    STARTED.get_or_init(|| (thread::current().id(), level));
    Ok(())
}

fn start() -> Result {
    let world = rankwire::init().wait()?;
    hide_stubs();
    // Looking for the driver would otherwise delay the first message.
    device::is_supported();
    communicator::start(world)?;
    tell_fortran();
    seconds();
    Ok(())
}

fn started() -> Result<&'static (ThreadId, c_int)> {
    STARTED.get().ok_or_else(|| Error::new(MPI_ERR_OTHER, "MPI has not been initialised"))
}

/// Whether a signal handler has interrupted this thread while it held the engine.
fn has_interrupted_engine() -> Result<bool> {
    if !exit::is_in_signal_handler() {
        return Ok(false);
    }
    let (world, (answer, answered)) = (communicator::get(MPI_COMM_WORLD)?, mpsc::channel());
    let _ = thread::Builder::new().spawn(move || answer.send(world.wire.counters()).ok());
    Ok(answered.recv_timeout(ENGINE).is_err())
}

fn finalize() -> Result {
    started()?;
    if IS_FINALIZED.load(Ordering::Relaxed) {
        fail!(MPI_ERR_OTHER, "MPI has been finalised already");
    }
    // After an abort, an exit handler must not tell the others that all is well.
    if ABORTED.get().is_some() || has_interrupted_engine()? {
        IS_FINALIZED.store(true, Ordering::Relaxed);
        return Ok(());
    }
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        communicator::get(comm)?.common.attributes.clear(comm.0)?;
    }
    // Nobody leaves before all are here: in MPI, probing for a rank that has finished is no error.
    // A plain barrier would match one that the program has left over.
    let world = communicator::get(MPI_COMM_WORLD)?.wire.clone();
    let met = world.allreduce(vec![0_u128], BitOr).wait();
    let mut membership = lock(&MEMBERSHIP);
    if !SESSIONS.all().is_empty() {
        IS_FINALIZED.store(true, Ordering::Relaxed);
        return Ok(met.map(drop)?);
    }
    *membership = Membership::Left;
    drop(membership);
    request::finish();
    let ended = world.shutdown().wait();
    IS_FINALIZED.store(true, Ordering::Relaxed);
    met?;
    match ended {
        // MPICH lets a freed send go unreceived and a root broadcast alone, and programs rely on it.
        Err(error) if matches!(error.kind(), ErrorKind::PeerLeft | ErrorKind::Mismatch) => {
            let _ = writeln!(io::stderr(), "rankwire: warning: {error}");
            Ok(())
        }
        ended => Ok(ended?),
    }
}

export!(
    fn MPI_Init(_count: Address, _arguments: Address) -> Result {
        init(MPI_THREAD_SINGLE)
    }

    fn MPI_Init_thread(
        _count: Address,
        _arguments: Address,
        level: c_int,
        provided: Ptr<c_int>,
    ) -> Result {
        init(level)?;
        provided.set(level)
    }

    fn MPI_Finalize() -> Result {
        finalize()
    }

    fn MPI_Abort(_comm: MPI_Comm, code: c_int) -> Result {
        exit_with_failure(&format!("the program called MPI_Abort with code {code}"), code)
    }

    fn MPI_Initialized(flag: Ptr<c_int>) -> Result {
        // A module that was loaded after `MPI_Init` calls this first.
        hide_stubs();
        flag.set(STARTED.get().is_some().into())
    }

    fn MPI_Finalized(flag: Ptr<c_int>) -> Result {
        flag.set(IS_FINALIZED.load(Ordering::Relaxed).into())
    }

    fn MPI_Query_thread(level: Ptr<c_int>) -> Result {
        level.set(started()?.1)
    }

    fn MPI_Is_thread_main(flag: Ptr<c_int>) -> Result {
        flag.set((started()?.0 == thread::current().id()).into())
    }
);
