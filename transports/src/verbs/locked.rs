//! The limit on locked memory (`ulimit -l`), which registered memory and the NIC's queues count against.
#![allow(unsafe_code)]

use std::{io, ptr};

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit as far as any process may.
pub(super) fn raise_limit() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

/// `CAP_IPC_LOCK` lifts it, but not in a user namespace. So the kernel is asked for a locked
/// mapping just past the limit, which has no access and so takes no memory.
pub(super) fn limit() -> Option<usize> {
    let limit = usize::try_from(getrlimit(Resource::Memlock).current?).ok()?;
    let (len, flags) = (limit.saturating_add(1 << 20), MapFlags::PRIVATE | MapFlags::LOCKED);
    // SAFETY: the kernel picks the address, and nothing else knows of the mapping.
    let is_exempt = unsafe {
        mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags)
            .and_then(|start| mm::munmap(start, len))
    };
    is_exempt.is_err().then_some(limit)
}

/// Memory is locked in whole pages of this size.
pub(super) fn page_size() -> usize {
    // SAFETY: it only reads a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Why the device could not make `what`.
pub(super) fn explain(what: &str, cause: &io::Error) -> io::Error {
    let lacks_memory = matches!(Errno::from_io_error(cause), Some(Errno::NOMEM | Errno::PERM));
    io::Error::other(match lacks_memory.then(limit).flatten() {
        Some(limit) => format!(
            "there is no room for {what}: locked memory is limited to {} KiB; raise `ulimit -l`",
            limit >> 10
        ),
        None => format!("the device refused {what} ({cause}); see `dmesg` and `ibv_devinfo -v`"),
    })
}
