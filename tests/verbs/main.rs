//! RDMA in real processes. The ignored tests need Soft-RoCE, and `.ci/soft-roce-tests` runs them.
#![cfg(target_os = "linux")]

#[cfg(feature = "verbs")]
mod faults;
#[cfg(feature = "verbs")]
mod hosts;
mod refusals;
#[cfg(feature = "verbs")]
mod support;
#[cfg(feature = "verbs")]
mod windows;
