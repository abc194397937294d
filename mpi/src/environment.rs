//! Aborting, and what a program can ask about its surroundings.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use rankwire::__exit as exit;
use rankwire::transport::__lasting as lasting;

use crate::device;
use crate::prelude::*;

/// How long the program's exit hooks may take after an abort. One that calls MPI would wait for ever.
const EXIT_HOOKS: Duration = Duration::from_secs(1);

/// The thread that called `MPI_Init`, and the thread level that it asked for.
pub static STARTED: OnceLock<(ThreadId, c_int)> = OnceLock::new();
/// The status of the first abort.
pub static ABORTED: OnceLock<c_int> = OnceLock::new();

static HAS_THREADS: AtomicBool = AtomicBool::new(false);

pub fn seconds() -> f64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_secs_f64()
}

/// Whether several threads may be inside MPI at once.
#[inline]
pub fn has_threads() -> bool {
    HAS_THREADS.load(Ordering::Relaxed)
}

pub fn allow_threads() {
    HAS_THREADS.store(true, Ordering::Relaxed);
}

/// The memory that buffers may lie in, as MPI names it.
pub fn memory_kinds() -> &'static str {
    if device::is_supported() { "mpi,system,cuda" } else { "mpi,system" }
}

/// Ends this rank for an error that is fatal, which ends the job.
pub fn abort(why: &str, status: c_int) -> ! {
    // Another thread's `exit` has failed the call, and the status is that thread's to give.
    while exit::is_ending() && !exit::is_in_signal_handler() {
        thread::park();
    }
    exit_with_failure(why, status)
}

pub fn exit_with_failure(why: &str, status: c_int) -> ! {
    let rank =
        communicator::get(MPI_COMM_WORLD).map(|world| format!(" rank {}:", world.wire.rank()));
    let line = format!("rankwire:{} {why}\n", rank.unwrap_or_default());
    let _ = io::stderr().write_all(line.as_bytes());
    exit::give_reason(why);
    // A status of zero would tell the other ranks that this one has left in good order.
    let status = *ABORTED.get_or_init(|| if status as u8 == 0 { 1 } else { status });
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(EXIT_HOOKS);
        // SAFETY: it ends the process, and touches nothing.
        unsafe { libc::_exit(status) }
    });
    static EXITING: OnceLock<libc::pthread_t> = OnceLock::new();
    // SAFETY: `pthread_self` has no preconditions.
    let this_thread = unsafe { libc::pthread_self() };
    while *EXITING.get_or_init(|| this_thread) != this_thread {
        thread::sleep(EXIT_HOOKS);
    }
    // SAFETY: no other thread gets here. An exit handler may, where `process::exit` would abort.
    unsafe { libc::exit(status) }
}

export!(
    fn MPI_Get_version(version: Ptr<c_int>, subversion: Ptr<c_int>) -> Result {
        version.set(MPI_VERSION)?;
        subversion.set(MPI_SUBVERSION)
    }

    fn MPI_Get_library_version(text: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        let version =
            concat!("Rankwire ", env!("CARGO_PKG_VERSION"), ", with MPICH's binary interface\n");
        len.set(int(text.put_text(version, MPI_MAX_LIBRARY_VERSION_STRING as usize)?)?)
    }

    fn MPI_Get_processor_name(name: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        let world = &communicator::get(MPI_COMM_WORLD)?.wire;
        len.set(int(name.put_text(world.host(world.rank()), MPI_MAX_PROCESSOR_NAME as usize)?)?)
    }

    fn MPI_Pcontrol(_level: c_int) -> Result {
        Ok(())
    }

    fn MPI_Alloc_mem(size: MPI_Aint, _info: MPI_Info, memory: Ptr<Address>) -> Result {
        let Ok(size) = usize::try_from(size) else { fail!(MPI_ERR_ARG, "the size is negative") };
        let mut start = ptr::null_mut();
        // SAFETY: `start` is a place for a pointer, and a cache line is a valid alignment.
        if unsafe { libc::posix_memalign(&mut start, 64, size) } != 0 {
            fail!(MPI_ERR_NO_MEM, "there is no room for {size} bytes");
        }
        // SAFETY: only `MPI_Free_mem` may free it.
        unsafe { lasting::add(start, size) };
        memory.set(Address::of(start.cast()))
    }

    fn MPI_Free_mem(memory: Address) -> Result {
        lasting::remove(memory.pointer());
        // SAFETY: the program had it from `MPI_Alloc_mem`.
        unsafe { libc::free(memory.pointer()) };
        Ok(())
    }
);
