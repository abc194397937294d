//! Windows and shared arrays: between real processes on every transport, and in simulation.

mod accesses;
mod lifetime;
mod shared_array;
mod simulated;
mod updates;

use rankwire_test_support::{everywhere, pattern};

/// A figure in KiB from this process's status, in bytes.
fn memory(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() << 10
}
