//! Programs that Debian built for Open MPI. Their packages must be installed.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Log, Mpi, Outcome, Workload};
use crate::output::{Result, output_of};

impl Workload {
    pub fn debians_lammps(steps: u32, folder: &Path) -> Result<Self> {
        let name = "Debian's LAMMPS, PPPM salt";
        Ok(Self { name, mpi: Mpi::OpenMpi, ..Self::pppm("lmp".as_ref(), steps, folder)? })
    }

    /// Its input is prepared by the build that has no MPI.
    pub fn debians_gromacs(steps: u32, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("topol.top"), include_str!("inputs/water.top"))?;
        fs::write(
            folder.join("grompp.mdp"),
            format!("{}nsteps = {steps}\n", include_str!("inputs/water.mdp")),
        )?;
        for tool in ["solvate -box 3.7 -p topol.top -o conf.gro", "grompp -o run.tpr"] {
            output_of(Command::new("gmx").args(tool.split(' ')).current_dir(folder))?;
        }
        // Without load balancing, tuning and FFT plans chosen by timing, every run does the same
        // work and gets the same sums.
        let flags =
            "-nobackup mdrun -reprod -dlb no -notunepme -pin off -noconfout -deffnm".split(' ');
        let mut command = vec!["gmx_mpi".into()];
        command.extend(flags.map(OsString::from).chain([folder.join("run").into()]));
        Ok(Self {
            name: "Debian's GROMACS, PME water",
            command,
            log: folder.join("run.log"),
            format: Log::Gromacs,
            mpi: Mpi::OpenMpi,
        })
    }

    /// On two ranks, sized by a matrix of this order.
    pub fn hpcc(order: u32, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let example = fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt")?;
        let lines = example.lines().map(|line| match line.split_whitespace().nth(1) {
            Some("Ns") => format!("{order}\n"),
            Some("Ps") => "1\n".into(),
            _ => format!("{line}\n"),
        });
        fs::write(folder.join("hpccinf.txt"), String::from_iter(lines))?;
        let (log, within) =
            (folder.join("hpccoutf.txt"), Self::within(folder, "hpcc", ["hpcc".into()]));
        Ok(Self { mpi: Mpi::OpenMpi, format: Log::Hpcc, log, ..within })
    }

    /// Needs `quantum-espresso-data` too.
    pub fn espresso(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("silicon.in"), include_str!("inputs/silicon.in"))?;
        let program = ["sh", "-c", "exec pw.x -in silicon.in >>run.log"].map(OsString::from);
        let within = Self::within(folder, "Quantum ESPRESSO, silicon", program);
        Ok(Self { mpi: Mpi::OpenMpi, format: Log::Espresso, ..within })
    }
}

/// Its time is that of the parts which both compute and communicate, and do a fixed amount of work.
pub(super) fn hpcc_outcome(log: &str) -> Result<Outcome> {
    let values = |names: &str| {
        let value = |name| {
            let line = log.lines().find_map(|line| line.strip_prefix(&format!("{name}=")));
            line.and_then(|it| it.parse().ok()).ok_or(format!("no {name} in:\n{log}"))
        };
        names.split_whitespace().map(value).collect::<std::result::Result<Vec<f64>, _>>()
    };
    if values("Success")? != [1.0] {
        return Err(format!("its own checks have failed:\n{log}").into());
    }
    let results = "CommWorldProcs HPL_RnormI HPL_Anorm1 HPL_AnormI HPL_Xnorm1 HPL_XnormI HPL_BnormI
        PTRANS_residual MPIRandomAccess_Errors MPIRandomAccess_LCG_Errors MPIFFT_maxErr";
    let times = values("HPL_time PTRANS_time MPIRandomAccess_time MPIRandomAccess_LCG_time")?;
    Ok(Outcome { seconds: times.iter().sum(), values: values(results)?, tolerance: 1e-9 })
}

/// Each step's energy, and the forces, which it prints to eight places.
pub(super) fn espresso_outcome(log: &str) -> Result<Outcome> {
    let results = log.lines().filter(|it| it.contains("total energy  ") || it.contains("force ="));
    let values = results.flat_map(str::split_whitespace).flat_map(str::parse).collect();
    // As in "electrons : 1.20s CPU 1.25s WALL".
    let clock = log.lines().find(|line| line.trim_start().starts_with("electrons  "));
    let wall = clock.and_then(|line| line.split_whitespace().nth(4)?.strip_suffix('s'));
    let seconds = wall.ok_or(format!("no time in:\n{log}"))?.parse()?;
    Ok(Outcome { seconds, values, tolerance: 1e-7 })
}
