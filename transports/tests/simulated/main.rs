//! The engine on the simulated network: seeded, in virtual time, through the public API.

mod backpressure;
mod leaving;
mod pacing;
mod traffic;

use std::time::Duration;

const MS: Duration = Duration::from_millis(1);

/// Bytes that depend on their position and on `salt`.
fn pattern(salt: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(salt as u64).fill(&mut bytes);
    bytes
}
