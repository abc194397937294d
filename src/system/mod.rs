//! What starting and ending processes needs from the operating system.

pub(crate) mod cores;
pub(crate) mod debugger;
pub mod exit;
pub(crate) mod limits;
pub(crate) mod network;
pub(crate) mod process;
pub(crate) mod quota;
#[cfg(target_os = "linux")]
pub(crate) mod sealed;
pub(crate) mod signals;
pub(crate) mod stdio;
pub(crate) mod tree;
pub(crate) mod variables;
#[cfg(target_os = "linux")]
pub(crate) mod yama;

use std::fs;
use std::time::Instant;

pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Equal in processes that read the same clock.
pub(crate) fn clock_identity() -> String {
    let namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
    format!("{} {} {}", hostname(), cores::machine(), namespace.display())
}

/// Sleeps until the given time, or for ever.
pub(crate) async fn sleep_until(when: Option<Instant>) {
    match when {
        Some(when) => tokio::time::sleep_until(when.into()).await,
        None => std::future::pending().await,
    }
}
