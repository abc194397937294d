//! How much slower this CPU is than those that the waiting times were measured on.
//!
//! Under an emulator or valgrind, every pause between two calls would pass for computing, and each
//! message would go through the progress thread. A window would be refilled all the time. So those
//! times stretch with the CPU's slowness.

use std::hint::black_box;
use std::time::{Duration, Instant};

const ALLOCATIONS: u32 = 64;
/// A small allocation and its release take 10 to 30 ns on real CPUs, and 200 under qemu.
const USUAL: Duration = Duration::from_nanos(40);
/// Keeps the lease within that for shared cores.
const MOST: u32 = 13;

/// From 1 up. The median of a few tries counts, since one may lose its core or see the clock jump.
pub(crate) fn measure_slowness() -> u32 {
    let once = |_| {
        let start = Instant::now();
        (0..ALLOCATIONS).for_each(|value| drop(black_box(Box::new(value))));
        start.elapsed() / ALLOCATIONS
    };
    let mut tries: [_; 7] = std::array::from_fn(once);
    tries.sort_unstable();
    of(tries[tries.len() / 2])
}

fn of(allocation: Duration) -> u32 {
    (allocation.div_duration_f32(USUAL) as u32).clamp(1, MOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_far_slower_cpu_stretches_the_times() {
        let slowness = [0, 15, 79, 250, 1_000_000].map(|ns| of(Duration::from_nanos(ns)));
        assert_eq!(slowness, [1, 1, 1, 6, MOST]);
    }
}
