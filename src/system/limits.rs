//! The limits of a job: its size, its times and its descriptors.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The hub has a connection to each rank, and each rank reads the endpoint info of all.
pub(crate) const MAX_RANKS: usize = 4096;

/// How long ranks have to see their errors and end by themselves, once the job has failed.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// Stands for no timeout, and can be added to any `Instant` without overflow.
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Refuses a size that no job can have.
pub(crate) fn check_size(size: usize) -> io::Result<()> {
    let refusal = || io::Error::other(format!("a job has from 1 to {MAX_RANKS} ranks, not {size}"));
    (1..=MAX_RANKS).contains(&size).then_some(()).ok_or_else(refusal)
}

/// Makes room for `needed` descriptors, or says that there is none. `who` needs them.
pub(crate) fn reserve_descriptors(needed: usize, who: &str) -> io::Result<()> {
    /// What a program may count on for itself: the usual soft limit, less what we need of it anyway.
    const PROGRAMS_OWN: u64 = 768;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (needed, hard) = (needed as u64, maximum.unwrap_or(u64::MAX));
    if hard < needed {
        return Err(io::Error::other(format!(
            "{who} needs {needed} file descriptors and is limited to {hard}; raise `ulimit -Hn`"
        )));
    }
    // Twice the need, since two ranks that call each other at once briefly hold both connections.
    let wanted = (2 * needed + PROGRAMS_OWN).min(hard);
    if current.is_some_and(|soft| soft < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).map_err(
            |error| {
                io::Error::other(format!(
                    "{who} needs {needed} file descriptors; raise `ulimit -n` ({error})"
                ))
            },
        )?;
    }
    Ok(())
}
