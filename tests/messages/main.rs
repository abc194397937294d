//! Point-to-point messages between real processes, on every transport.

mod basics;
mod deaths;
mod handles;
mod pressure;
mod progress;
mod refusals;

use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, Result};

/// Above every transport's eager limit.
const LARGE: usize = 1 << 20;

/// Runs the body on each transport in turn.
fn everywhere(ranks: usize, body: impl Fn(Communicator) -> Result<()> + Copy) {
    for transport in TRANSPORTS {
        Ranks::new(ranks).transport(transport).run(body);
    }
}

/// Bytes that depend on their position and on `salt`.
fn pattern(salt: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(salt as u64).fill(&mut bytes);
    bytes
}
