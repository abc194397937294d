//! The `rankwire` command.

mod bench;
mod doctor;
mod mpi;
mod report;
mod run;
mod soak;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Starts and measures Rankwire jobs
#[derive(Debug, Parser)]
#[command(name = "rankwire", version)]
enum Command {
    /// Start a program's ranks, on this host or on several
    Run(run::Args),
    /// Run one rank of an MPI program on Rankwire, under another launcher: srun rankwire mpi ./program
    Mpi(mpi::Args),
    /// Measure a job; start it like any program: rankwire run -n 2 rankwire bench latency
    Bench(bench::Args),
    /// Run jobs under kills, stops, cuts and loss, in namespaces of its own; needs root
    Soak(soak::Args),
    /// Sum up what `run --trace` wrote on one HTML page
    Report(report::Args),
    /// Try every transport, here or between hosts, and say what to change
    Doctor(doctor::Args),
    /// Start one host's ranks for `run` on another
    #[command(hide = true)]
    Agent,
}

fn main() -> ExitCode {
    let (words, later) = match run::respell(&Command::command(), std::env::args_os().collect()) {
        Ok(respelt) => respelt,
        Err(error) => return run::refuse(&error),
    };
    match Command::parse_from(words) {
        Command::Run(args) => run::run(args, later),
        Command::Mpi(args) => mpi::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Soak(args) => soak::run(args),
        Command::Report(args) => report::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Agent => rankwire::launch::serve_agent(),
    }
}
