//! What several test binaries share.

use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, Result};

/// Runs the body on each transport in turn.
pub fn everywhere(ranks: usize, body: impl Fn(Communicator) -> Result<()> + Copy) {
    for transport in TRANSPORTS {
        Ranks::new(ranks).transport(transport).run(body);
    }
}

/// Bytes that depend on their position and on `salt`.
pub fn pattern(salt: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(salt as u64).fill(&mut bytes);
    bytes
}
