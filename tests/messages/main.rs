//! Point-to-point messages between real processes, on every transport.

mod basics;
mod claims;
mod deaths;
mod handles;
mod pressure;
mod progress;
mod refusals;
mod waits;

use rankwire_test_support::{everywhere, pattern};

/// Above every transport's eager limit.
const LARGE: usize = 1 << 20;
