//! Collectives, communicators and grids: in the simulator, and a sample in real processes.

mod algorithms;
mod boards;
mod communicators;
mod disagreements;
mod failures;
mod forms;
mod grids;
mod operations;
mod pairing;
mod panics;
mod processes;
mod serial;
mod traffic;

use rankwire::{Communicator, Error, ErrorKind};
use rankwire_transports::sim::Simulation;

/// Runs a program on a few erratic networks.
fn simulate(ranks: usize, program: impl AsyncFn(Communicator)) {
    for seed in 0..4 {
        Simulation::new(seed, ranks).erratic().run(async |world, _| program(world).await);
    }
}

/// Checks that the ranks are still in step.
async fn assert_undisturbed(world: &Communicator) {
    let count = world.allreduce(vec![1_usize], rankwire::op::Sum).await.unwrap();
    assert_eq!(count, [world.size()]);
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
}
