//! The little that the engine and the transports need from the operating system.

#[cfg(target_os = "linux")]
mod epoll;
#[cfg(target_os = "macos")]
mod kqueue;
mod low_water;
mod signals;
mod traps;

#[cfg(target_os = "linux")]
pub use epoll::{Alarm, Poller};
#[cfg(target_os = "macos")]
pub use kqueue::{Alarm, Poller};
pub use low_water::set_low_water;
pub use signals::{is_in_signal_handler, spawn_masked};
pub use traps::without_float_traps;

/// What a descriptor is watched for. Linux reports errors and hang-ups whatever it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    /// Report it while it can be read.
    pub read: bool,
    /// Report it while it can be written.
    pub write: bool,
}

impl Interest {
    /// Neither reading nor writing.
    pub const NONE: Self = Self { read: false, write: false };
    /// Reading only.
    pub const READ: Self = Self { read: true, write: false };
    /// Writing only.
    pub const WRITE: Self = Self { read: false, write: true };
}

/// A descriptor that is ready.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    /// The token that it was added with.
    pub token: u64,
    /// A read would not block.
    pub read: bool,
    /// A write would not block.
    pub write: bool,
    /// It has failed, or both directions are closed.
    pub broken: bool,
}

/// The most descriptors that one look reports; the rest come with the next.
const BATCH: usize = 64;
