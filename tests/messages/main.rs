//! Point-to-point messages between real processes, on every transport.

mod basics;
mod claims;
mod deaths;
mod handles;
mod pressure;
mod progress;
mod refusals;

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
#[path = "../common/stopped.rs"]
mod stopped;

use common::{everywhere, pattern};

/// Above every transport's eager limit.
const LARGE: usize = 1 << 20;
