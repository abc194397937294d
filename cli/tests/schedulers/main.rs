//! Jobs that Rankwire's launcher did not start: under the real Hydra, Open MPI and Slurm, from an
//! address, and beside a real MPI.
#![cfg(target_os = "linux")]

mod address;
mod allocation;
mod beside;
mod hosts;
mod mpiexec;
mod networks;
mod programs;
mod slurm;

use rankwire_test_support::process::{command, words};

/// A command from a line of plain words, followed by a program.
fn launch(line: &str, program: &[String]) -> std::process::Command {
    let mut command = command(&words(&Vec::from_iter(line.split_whitespace())));
    command.args(program);
    command
}
