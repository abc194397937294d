//! The flags that shape each rank's process: its variables, CPUs and output.

use std::env;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;

use rankwire::launch::{Binding, Job};

use super::mapping::Mapping;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Forward {
    /// All that does not describe this host or login, as mpiexec does
    All,
    /// Only RANKWIRE_* and what -x names
    Settings,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Unit {
    /// An even share of the host's CPUs
    Share,
    /// A physical core
    Core,
    /// A hardware thread
    Hwthread,
    /// A whole socket
    #[value(alias = "package")]
    Socket,
    /// A whole NUMA node
    Numa,
    /// Any CPU
    None,
}

/// What each rank gets.
#[derive(Debug, clap::Args)]
#[group(id = "process")]
#[command(next_help_heading = "Ranks")]
pub struct Args {
    /// Set a variable in every rank, or pass on its value from here
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    export: Vec<OsString>,

    /// Which variables from here go to other hosts [default: all with --mpi, otherwise settings]
    #[arg(long, value_name = "WHICH")]
    forward: Option<Forward>,

    /// What each rank may run on [default: share, or core with --cpus-per-rank]
    #[arg(long, value_name = "UNIT", ignore_case = true)]
    bind_to: Option<Unit>,

    /// Give each rank this many cores, or hardware threads with --bind-to hwthread
    #[arg(long, value_name = "N")]
    cpus_per_rank: Option<NonZeroUsize>,

    /// Open MPI's way to count hardware threads as CPUs
    #[arg(long, hide = true)]
    use_hwthread_cpus: bool,

    /// Print each rank's host and CPUs as it starts
    #[arg(long)]
    report_bindings: bool,

    /// Begin each line of output with its rank
    #[arg(long)]
    tag_output: bool,

    /// Hold this rank in init until a debugger attaches, and turn the job's timeouts off
    #[arg(long, value_name = "RANK")]
    debug_rank: Option<usize>,
}

impl Args {
    pub fn apply(self, mut job: Job, mapping: Mapping, is_mpi: bool) -> Result<Job, String> {
        for word in &self.export {
            let (name, value) = variable(word)?;
            job = job.env(name, value);
        }
        if let Some(rank) = self.debug_rank {
            job = job.env("RANKWIRE_DEBUG_RANK", rank.to_string());
        }
        let job =
            mapping.spread.into_iter().fold(job.bind(self.binding(mapping)?), Job::spread_over);
        let job = job.forward_env(self.forward.map_or(is_mpi, |which| which == Forward::All));
        Ok(job.tag_output(self.tag_output).report_bindings(self.report_bindings))
    }

    fn binding(&self, mapping: Mapping) -> Result<Binding, String> {
        let counts_threads = self.use_hwthread_cpus || mapping.counts_threads;
        let count = self.cpus_per_rank.or(mapping.cpus_per_rank);
        Ok(match (self.bind_to, count.map(usize::from)) {
            (None, None) => mapping.spread.unwrap_or(Binding::Share),
            (Some(Unit::Share), None) => Binding::Share,
            (None, Some(count)) if counts_threads => Binding::Threads(count),
            (None | Some(Unit::Core), count) => Binding::Cores(count.unwrap_or(1)),
            (Some(Unit::Hwthread), count) => Binding::Threads(count.unwrap_or(1)),
            (Some(_), Some(_)) => Err("--cpus-per-rank goes with --bind-to core or hwthread")?,
            (Some(Unit::Socket), None) => Binding::Socket,
            (Some(Unit::Numa), None) => Binding::Numa,
            (Some(Unit::None), None) => Binding::None,
        })
    }
}

pub fn variable(word: &OsStr) -> Result<(&OsStr, OsString), String> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| format!("-x {word:?} names no variable"))?;
    let value = parts.next().map(OsString::from).or_else(|| env::var_os(name));
    let shown = name.display();
    let value = value.ok_or_else(|| format!("{shown} is not set here; write -x {shown}=VALUE"))?;
    Ok((name, value))
}
