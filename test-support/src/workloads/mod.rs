//! Real programs: how to install, run and read them.

mod debian;
mod libraries;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::output::{Result, output_of};
pub use libraries::{Scalapack, install_from_conda, install_mpi4py, install_petsc};

const LAMMPS_VERSION: &str = "2025.7.22.4.0";

/// One program with one input, in a folder of its own.
pub struct Workload {
    pub name: &'static str,
    /// The program and its arguments. It writes `run.log` in its folder.
    pub command: Vec<OsString>,
    pub mpi: Mpi,
    log: PathBuf,
    format: Log,
}

/// The MPI that a program was built for.
#[derive(PartialEq)]
pub enum Mpi {
    AnyMpich,
    /// The one that comes with it, under this prefix.
    OwnMpich(PathBuf),
    /// Debian's.
    OpenMpi,
}

#[derive(Clone, Copy)]
enum Log {
    Hpcc,
    Espresso,
    Lammps,
    Gromacs,
    Scalapack,
    /// `Results`, lines of numbers, `Seconds` and a number, and `Finished`.
    Plain,
}

pub struct Outcome {
    /// What the program itself measured for its time steps, without its start.
    pub seconds: f64,
    /// Its energies, temperatures and pressures, in the order of its log.
    values: Vec<f64>,
    tolerance: f64,
}

/// Installs the wheel under `cache` unless it is there, and returns its `lmp`.
pub fn install_lammps(cache: &Path) -> Result<PathBuf> {
    let folder = cache.join(format!("lammps-{LAMMPS_VERSION}"));
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(cache)?;
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target"]);
        output_of(pip.arg(unfinished.path()).arg(format!("lammps=={LAMMPS_VERSION}")))?;
        fs::rename(unfinished.keep(), &folder)?;
    }
    Ok(folder.join("lammps/lmp"))
}

/// Debian's MPICH library.
pub fn debians_library() -> Result<PathBuf> {
    Ok(output_of(Command::new("cc").arg("-print-file-name=libmpich.so.12"))?.trim().into())
}

/// Fills a folder for `LD_LIBRARY_PATH` with both names of MPICH's library: wheels ask for the
/// usual one, and what Debian builds for its own.
pub fn link_both_names(library: &Path, folder: &Path) -> Result<()> {
    let library =
        library.canonicalize().map_err(|error| format!("{}: {error}", library.display()))?;
    Ok(["libmpi.so.12", "libmpich.so.12"]
        .into_iter()
        .try_for_each(|name| symlink(&library, folder.join(name)))?)
}

impl Workload {
    pub fn melt(lmp: &Path, steps: u32, folder: &Path) -> Result<Self> {
        Self::lammps("LAMMPS, LJ melt", include_str!("inputs/melt.lmp"), lmp, steps, folder)
    }

    pub fn pppm(lmp: &Path, steps: u32, folder: &Path) -> Result<Self> {
        Self::lammps("LAMMPS, PPPM salt", include_str!("inputs/pppm.lmp"), lmp, steps, folder)
    }

    fn lammps(
        name: &'static str,
        script: &str,
        lmp: &Path,
        steps: u32,
        folder: &Path,
    ) -> Result<Self> {
        let (input, log) = (folder.join("input.lmp"), folder.join("run.log"));
        fs::create_dir_all(folder)?;
        fs::write(&input, script)?;
        let mut command =
            vec![lmp.into(), "-in".into(), input.into(), "-log".into(), log.clone().into()];
        command.extend(["-nocite", "-var", "steps", &steps.to_string()].map(OsString::from));
        Ok(Self { name, command, mpi: Mpi::AnyMpich, log, format: Log::Lammps })
    }

    fn within(
        folder: &Path,
        name: &'static str,
        program: impl IntoIterator<Item = OsString>,
    ) -> Self {
        let start = ["env".into(), "-C".into(), folder.into(), "OPENBLAS_NUM_THREADS=1".into()];
        let command = start.into_iter().chain(program).collect();
        Self { name, command, mpi: Mpi::AnyMpich, log: folder.join("run.log"), format: Log::Plain }
    }

    /// Whether the program has written the end of its log.
    pub fn has_finished(&self) -> bool {
        let end = match self.format {
            Log::Lammps => "Total wall time",
            Log::Gromacs => "Finished mdrun",
            Log::Plain => "Finished",
            Log::Hpcc => "End of HPC Challenge tests",
            Log::Espresso => "JOB DONE",
            Log::Scalapack => "END OF TESTS",
        };
        fs::read_to_string(&self.log).is_ok_and(|log| log.contains(end))
    }

    /// Reads the log of the run that has just ended, and removes it.
    pub fn outcome(&self) -> Result<Outcome> {
        let log = fs::read_to_string(&self.log)?;
        fs::remove_file(&self.log)?;
        // GROMACS computes in single precision, and prints six digits.
        let (first, last, timing, tolerance) = match self.format {
            Log::Scalapack => return libraries::scalapack_outcome(&log),
            Log::Hpcc => return debian::hpcc_outcome(&log),
            Log::Espresso => return debian::espresso_outcome(&log),
            Log::Plain => ("Results", "Seconds", ("Seconds", 0), 1e-9),
            Log::Gromacs => ("Started mdrun", "A V E R A G E S", ("Time:", 1), 1e-4),
            Log::Lammps => ("Per MPI rank memory", "Loop time", ("Loop time of", 0), 1e-9),
        };
        let after = |marker| {
            Ok::<_, String>(log.split_once(marker).ok_or(format!("no {marker:?} in:\n{log}"))?.1)
        };
        let rows = after(first)?.lines().take_while(|line| !line.contains(last));
        let numbers = |row: &str| {
            row.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()
        };
        let seconds =
            after(timing.0)?.split_whitespace().nth(timing.1).unwrap_or_default().parse()?;
        Ok(Outcome { seconds, values: rows.filter_map(numbers).flatten().collect(), tolerance })
    }
}

impl Outcome {
    /// Checks that the physics is the reference's, within rounding.
    pub fn check_against(&self, reference: &Self) -> Result<()> {
        let (ours, theirs) = (&self.values, &reference.values);
        if ours.len() != theirs.len() || ours.len() < 10 {
            return Err(format!("the logs hold {} and {} values", ours.len(), theirs.len()).into());
        }
        let agree = |a: f64, b: f64| (a - b).abs() <= self.tolerance * b.abs().max(1.0);
        match ours.iter().zip(theirs).position(|(&a, &b)| !agree(a, b)) {
            Some(at) => {
                Err(format!("value {at} is {}, but on its own MPI {}", ours[at], theirs[at]).into())
            }
            None => Ok(()),
        }
    }
}
