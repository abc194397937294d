//! RDMA in real processes. The ignored tests need Soft-RoCE, and `.ci/soft-roce-tests` runs them. The
//! others run on a stand-in for libibverbs.
#![cfg(target_os = "linux")]

mod refusals;

#[cfg(feature = "verbs")]
mod fallback;
#[cfg(feature = "verbs")]
mod faults;
#[cfg(feature = "verbs")]
mod hosts;
#[cfg(feature = "verbs")]
mod ports;
#[cfg(feature = "verbs")]
mod registrations;
#[cfg(feature = "verbs")]
mod support;
#[cfg(feature = "verbs")]
mod windows;
