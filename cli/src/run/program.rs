//! The flags that belong to one of a job's programs.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rankwire::launch::Job;

use super::hosts::Named;
use super::process::variable;

/// One program.
#[derive(Debug, clap::Args)]
#[group(id = "program")]
pub struct Args {
    /// How many ranks to start; -np is the same [default: one for each slot of the hosts]
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    pub ranks: Option<usize>,

    /// Start this program's ranks in this directory
    #[arg(long, value_name = "DIR")]
    wdir: Option<PathBuf>,

    /// Set a variable in this program's ranks only
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,

    /// The program and its arguments. After a colon come another program's flags, and that program
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// A program that follows a colon.
#[derive(Debug, clap::Parser)]
#[command(name = "rankwire run ... :", no_binary_name = true)]
pub struct Later {
    #[command(flatten)]
    pub program: Args,

    #[command(flatten)]
    pub hosts: Named,
}

impl Args {
    /// Begins a job with this program, or adds it to one.
    pub fn add(self, job: Option<Job>, ranks: usize, is_mpi: bool) -> Result<Job, Box<dyn Error>> {
        let mut command = self.command;
        if is_only_in(self.wdir.as_deref().unwrap_or(".".as_ref()), &command[0]) {
            command[0] = Path::new(".").join(&command[0]).into();
        }
        if is_mpi {
            command = crate::mpi::wrap(command)?;
        }
        let program = command.remove(0);
        let job = match job {
            Some(job) => job.and(program, ranks),
            None => Job::new(program, ranks),
        };
        let mut job = self.wdir.into_iter().fold(job.args(command), Job::current_dir);
        for word in &self.env {
            let (name, value) = variable(word)?;
            job = job.program_env(name, value);
        }
        Ok(job)
    }
}

/// Whether a bare name is a file of `directory` and not on the path. `mpirun` runs such a program.
fn is_only_in(directory: &Path, name: &OsString) -> bool {
    let mut path = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    path.retain(|folder| folder.join(name).is_file());
    !name.as_encoded_bytes().contains(&b'/') && path.is_empty() && directory.join(name).is_file()
}
