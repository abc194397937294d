//! `rankwire mpi`: becomes an MPI program, with Rankwire in its MPI's place.
//!
//! There is a library for each binary interface, and the name that a program asks for picks it. It
//! must not come before a PMPI tool that the program links, so it is never preloaded itself. Where
//! the search path leads the program to it, it has just that MPI's place among the libraries.
//! Otherwise its [`alias`]es are preloaded.
//!
//! `run --mpi` puts this command in front of every rank, so each host finds its own copy, and one
//! that has none says so.

mod alias;
mod folder;
mod linkage;

use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use linkage::Linkage;

/// Variables of launchers that an MPI itself may not know, so that each process would run alone.
const OTHER_LAUNCHERS: [&str; 5] =
    ["RANKWIRE_ADDRESS", "RANKWIRE_RANKS", "WORLD_SIZE", "PMIX_RANK", "SLURM_STEP_NUM_TASKS"];

/// Tells the preloaded library that the aliases are in place, and what to leave for children.
const SAVED: &str = "LD_PRELOAD_BEFORE_RANKWIRE";
const GPU_SUPPORT: &str = "MPICH_GPU_SUPPORT_ENABLED";

/// The options of `rankwire mpi`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print mpi.h for MPI 5's standard interface
    #[arg(long, exclusive = true)]
    header: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// The command that runs `command` through this one.
pub fn wrap(command: Vec<OsString>) -> io::Result<Vec<OsString>> {
    Ok([env::current_exe()?.into(), "mpi".into(), "--".into()].into_iter().chain(command).collect())
}

/// Given a program, returns only if that can't be started.
pub fn run(Args { header, command }: Args) -> ExitCode {
    if header {
        print!("{}", rankwire_mpi_table::header());
        return ExitCode::SUCCESS;
    }
    let error = match variables(&command[0]) {
        Ok(variables) => {
            let error = Command::new(&command[0]).args(&command[1..]).envs(variables).exec();
            format!("could not run {:?}: {error}", command[0]).into()
        }
        Err(error) => error,
    };
    eprintln!("rankwire: {error}");
    ExitCode::from(127)
}

fn variables(program: &OsStr) -> Result<Vec<(&'static str, OsString)>, Box<dyn Error>> {
    let folder = folder::prepare(&env::current_exe()?)?;
    let earlier = |name| env::var_os(name).filter(|value| !value.is_empty());
    let join = |parts: Vec<OsString>| parts.join(":".as_ref());
    let path =
        join([folder.clone().into()].into_iter().chain(earlier("LD_LIBRARY_PATH")).collect());
    let mut variables = tripwires();
    let preload = |names: &[&str]| {
        let ours = folder::preloads(&folder, names).map(OsString::from);
        ("LD_PRELOAD", join(earlier("LD_PRELOAD").into_iter().chain(ours).collect()))
    };
    match linkage::of(program, &folder, &path) {
        Linkage::Ours => {}
        Linkage::Unknown => variables.push(preload(&[])),
        Linkage::Other(names) => {
            variables.extend([preload(&names), (SAVED, earlier("LD_PRELOAD").unwrap_or_default())]);
        }
    }
    // Some programs read this in place of asking the library.
    variables.push((GPU_SUPPORT, earlier(GPU_SUPPORT).unwrap_or("1".into())));
    variables.push(("LD_LIBRARY_PATH", path));
    Ok(variables)
}

/// Settings on which an MPI that the library could not replace fails, and which it quotes. They are
/// for other launchers: `rankwire run` catches such an MPI before it reads them.
fn tripwires() -> Vec<(&'static str, OsString)> {
    let has = |name: &str| env::var_os(name).is_some();
    let remedy = "rankwire-mpi-needs-Open-MPI-as-a-shared-library-opened-by-name";
    // Open MPI 4 reads the second before it starts a daemon, which would garble its message.
    let mut tripwires = vec![
        ("OMPI_MCA_pml", remedy.into()),
        ("OMPI_MCA_ess_singleton_server", format!("file:{remedy}").into()),
    ];
    if !["RANKWIRE_HUB", "PMI_FD", "PMI_PORT"].into_iter().any(has)
        && OTHER_LAUNCHERS.into_iter().any(has)
    {
        let advice = "rankwire mpi, which needs a program that does not link MPICH statically or \
                      open it by its path";
        tripwires.push(("PMI_PORT", advice.into()));
    }
    tripwires
}
