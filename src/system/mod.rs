//! What starting and ending processes needs from the operating system.

pub(crate) mod cores;
pub(crate) mod debugger;
pub mod exit;
pub(crate) mod network;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod stdio;

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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
