//! `rankwire run`: starts a job's ranks and ends as they do.

mod allocation;
mod foreign;
mod hostfile;
mod hostlist;
pub mod hosts;
mod line;
mod mapping;
mod process;
mod program;

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rankwire::launch::Job;

use mapping::Mapping;
use program::Later;

/// The options of `rankwire run`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    program: program::Args,

    /// The program was built for MPICH, Open MPI or MPI 5's interface: run it on Rankwire's MPI library
    #[arg(long, conflicts_with = "copy")]
    mpi: bool,

    /// What carries messages [default: auto, or RANKWIRE_TRANSPORT]
    #[arg(long, value_name = "NAME")]
    transport: Option<String>,

    /// Write a timeline of all ranks into this folder, for Perfetto and `rankwire report`
    #[arg(long, value_name = "DIR")]
    trace: Option<std::path::PathBuf>,

    /// Let the other ranks run on when one dies, so that they can shrink and continue
    #[arg(long)]
    keep_going: bool,

    /// End the job after this long, such as 90s or 2h, and say who waits for whom; SIGUSR1 only says so
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,

    /// How long ranks have after SIGTERM, as for a checkpoint, before they are killed [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    grace: Option<Duration>,

    /// How ranks are laid out: slot, node, socket, numa or ppr:N:node, and optionally :PE=CPUS [default: slot]
    #[arg(long, value_name = "POLICY")]
    map_by: Option<Mapping>,

    #[command(flatten)]
    hosts: hosts::Args,

    #[command(flatten)]
    process: process::Args,
}

/// A plain number is seconds, as with `mpirun --timeout`.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let hint = "give a time above zero, such as 500ms, 90s or 2h";
    time.ok().filter(|time| !time.is_zero()).ok_or_else(|| hint.to_owned())
}

/// Spells a whole command line for clap. If it is `run`'s, the programs after the first are cut off.
pub fn respell(
    root: &clap::Command,
    mut words: Vec<OsString>,
) -> Result<(Vec<OsString>, Vec<Later>), String> {
    let is_run = words.get(1).is_some_and(|word| word == "run");
    let Some(run) = root.find_subcommand("run").filter(|_| is_run) else {
        return Ok((words, Vec::new()));
    };
    let mut sections = line::split(run.clone(), &words.split_off(2))?.into_iter();
    words.extend(sections.next().unwrap_or_default());
    Ok((words, sections.map(Later::parse_from).collect()))
}

pub fn refuse(error: &dyn Display) -> ExitCode {
    eprintln!("rankwire: {error}");
    ExitCode::from(2)
}

/// Returns only if the job can't be started.
pub fn run(args: Args, later: Vec<Later>) -> ExitCode {
    match job(args, later).and_then(|job| Ok(job.run()?)) {
        Ok(outcome) => outcome.exit(),
        Err(error) => refuse(&error),
    }
}

fn job(args: Args, later: Vec<Later>) -> Result<Job, Box<dyn Error>> {
    let Args { program, mpi, transport, keep_going, grace, mut hosts, process, trace, .. } = args;
    let mapping = args.map_by.unwrap_or_default();
    hosts.ranks_per_host = mapping.ranks_per_host.or(hosts.ranks_per_host);
    let others = Vec::from_iter(later.iter().map(|it| (it.program.ranks, &it.hosts)));
    let placement = hosts.place(program.ranks, &others, mapping.by_node)?;

    let mut job = program.add(None, placement.counts[0], mpi)?;
    for (Later { program, .. }, &ranks) in later.into_iter().zip(&placement.counts[1..]) {
        job = program.add(Some(job), ranks, mpi)?;
    }
    let job = hosts.apply(process.apply(job, mapping, mpi)?, placement)?;
    let job = trace.into_iter().fold(job, |job, folder| job.env("RANKWIRE_TRACE", folder));
    let job = transport.into_iter().fold(job, |job, name| job.env("RANKWIRE_TRANSPORT", name));
    // Both MPIs' launchers read it.
    let inherited = env::var("MPIEXEC_TIMEOUT").ok().and_then(|text| parse_time(&text).ok());
    let job = args.timeout.or(inherited).into_iter().fold(job, Job::timeout);
    Ok(grace.into_iter().fold(job.keep_going(keep_going), Job::grace))
}
