//! The limit on locked memory (`ulimit -l`), which registered memory and the NIC's queues count
//! against. Users' buffers get only what the queues don't need, since only they can be copied.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The slots, and a megabyte for the queues that all links share.
const NEEDED: usize = super::limits::BYTES + (1 << 20);
/// Two send queues of 16 KiB, their completions, and as much again for growing those.
const PER_LINK: usize = 48 << 10;

/// Raises the limit as far as any process may.
pub(super) fn raise_limit() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

fn limit() -> Option<usize> {
    let exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt).map(|bytes| bytes as usize)
}

/// How many bytes of users' buffers may be registered at once in a job of this size.
pub(super) fn room_for_users(ranks: usize) -> usize {
    limit().unwrap_or(usize::MAX / 2).saturating_sub(NEEDED + ranks * PER_LINK)
}

/// Why the device could not make `what`.
pub(super) fn explain(what: &str, cause: &io::Error) -> io::Error {
    let lacks_memory = matches!(Errno::from_io_error(cause), Some(Errno::NOMEM | Errno::PERM));
    io::Error::other(match limit().filter(|_| lacks_memory) {
        Some(limit) => format!(
            "there is no room for {what}: locked memory is limited to {} KiB; raise `ulimit -l` \
             to unlimited, or to at least {} and {} more for each peer",
            limit >> 10,
            NEEDED >> 10,
            PER_LINK >> 10
        ),
        None => format!("the device refused {what} ({cause}); see `dmesg` and `ibv_devinfo -v`"),
    })
}
