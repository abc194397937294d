//! The [conformance suite](mod@conformance) for Rankwire transports.
//!
//! The hidden items serve Rankwire's own tests and benchmarks. They need its checkout, and may change
//! in any release.

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod awake;
#[doc(hidden)]
pub mod cluster;
pub mod conformance;
#[doc(hidden)]
pub mod cuda;
mod jobs;
mod needs;
mod output;
mod payload;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod results;
#[doc(hidden)]
pub mod scenario;
#[doc(hidden)]
pub mod statistics;
mod stopped;
#[doc(hidden)]
pub mod verbs;
#[doc(hidden)]
pub mod workloads;

#[doc(hidden)]
pub use {
    jobs::{everywhere, transports},
    needs::{installed, is_root, requires, skip},
    output::{Result, output_of},
    payload::pattern,
    stopped::Stopped,
};
