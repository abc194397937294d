//! Windows and shared arrays: between real processes on every transport, and in simulation.

mod accesses;
mod lifetime;
mod shared_array;
mod simulated;

use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, Result};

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

/// A figure in KiB from this process's status, in bytes.
fn memory(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() << 10
}
