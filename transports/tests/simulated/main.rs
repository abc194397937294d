//! The engine on the simulated network: seeded, in virtual time, through the public API.

mod backpressure;
mod leaving;
mod pacing;
mod traffic;

use std::time::Duration;

use rankwire_test_support::pattern;

const MS: Duration = Duration::from_millis(1);
