//! Parallel HDF5, mpi4py, ScaLAPACK and PETSc, as others built them against MPICH.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{Log, Mpi, Outcome, Workload};
use crate::output::{Result, output_of};

/// Makes a folder under `cache` unless it is there. `fill` may leave its own path in it.
fn install(cache: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _alone = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = cache.join(name);
    if !folder.join("installed").exists() {
        let _ = fs::remove_dir_all(&folder);
        fill(&folder)?;
        fs::write(folder.join("installed"), "")?;
    }
    Ok(folder)
}

/// Returns a virtual environment, with PyPI's MPICH. Debian's can't make a view of mpi4py's datatypes.
pub fn install_mpi4py(cache: &Path) -> Result<PathBuf> {
    install(cache, "mpi4py-4.1.2", |folder| {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        let mut pip = Command::new(folder.join("bin/pip"));
        pip.args(["install", "--quiet", "--no-compile", "--only-binary=:all:"]);
        output_of(pip.args(["mpi4py==4.1.2", "mpich==5.0.2", "numpy"])).map(drop)
    })
}

/// Returns an environment with these packages from conda-forge.
pub fn install_from_conda(cache: &Path, packages: &[&str]) -> Result<PathBuf> {
    install(cache, &packages.join("+").replace(['=', '*'], "-"), |folder| {
        let mut create = Command::new("timeout");
        create.args("900 micromamba create --yes --quiet --channel conda-forge".split(' '));
        output_of(create.arg("--prefix").arg(folder).args(packages)).map(drop)
    })
}

/// Returns conda-forge's environment, which has an MPICH of its own.
pub fn install_petsc(cache: &Path) -> Result<PathBuf> {
    install_from_conda(cache, &["petsc=*=*real*", "mumps-mpi", "mpich"])
}

/// Debian's packages of ScaLAPACK, unpacked.
pub struct Scalapack {
    /// Holds the testers and their inputs.
    pub testers: PathBuf,
    libraries: PathBuf,
}

impl Scalapack {
    pub fn install(cache: &Path) -> Result<Self> {
        let root = install(cache, "scalapack", |folder| {
            fs::create_dir_all(folder)?;
            let needs =
                output_of(Command::new("apt-cache").args(["depends", "scalapack-mpi-test"]))?;
            let library = needs.split_whitespace().find(|it| it.starts_with("libscalapack-mpich"));
            let mut download = Command::new("apt-get");
            download.args(["download", "scalapack-mpi-test", "scalapack-test-common"]);
            download.args(["libblas3", "liblapack3", library.ok_or("run `apt-get update`")?]);
            output_of(download.current_dir(folder))?;
            for package in Vec::from_iter(fs::read_dir(folder)?) {
                output_of(
                    Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(folder),
                )?;
            }
            Ok(())
        })?;
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        Ok(Self { testers: libraries.join("scalapack/mpich-tests"), libraries })
    }

    /// Runs a tester in the folder that has its input.
    pub fn command(&self, tester: &Path, folder: &Path) -> Vec<OsString> {
        let script = r#"export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0:$0/blas:$0/lapack"
            cd "$1" && GFORTRAN_UNBUFFERED_ALL=1 exec "$2""#;
        let paths = [&self.libraries, folder, &self.testers.join(tester)].map(Into::into);
        ["sh", "-c", script].map(OsString::from).into_iter().chain(paths).collect()
    }
}

impl Workload {
    /// Needs Debian's `libhdf5-mpich-dev`.
    pub fn hdf5(fields: u32, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("hdf5.c"), include_str!("inputs/hdf5.c"))?;
        let mut compiler = Command::new("h5pcc.mpich");
        output_of(compiler.args(["-shlib", "-O2", "hdf5.c", "-o", "hdf5"]).current_dir(folder))?;
        let program = [folder.join("hdf5").into(), fields.to_string().into()];
        Ok(Self::within(folder, "HDF5, one file", program))
    }

    pub fn mpi4py(prefix: &Path, steps: u32, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("coupling.py"), include_str!("inputs/coupling.py"))?;
        let program =
            [prefix.join("bin/python").into(), "coupling.py".into(), steps.to_string().into()];
        Ok(Self {
            mpi: Mpi::OwnMpich(prefix.into()),
            ..Self::within(folder, "mpi4py, coupling", program)
        })
    }

    /// On a cube of this side.
    pub fn petsc(prefix: &Path, side: u32, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("petsc.c"), include_str!("inputs/petsc.c"))?;
        let mut compiler = Command::new(prefix.join("bin/mpicc"));
        compiler.env("MPICH_CC", "cc").args(["-O2", "petsc.c", "-o", "petsc", "-lpetsc"]);
        output_of(compiler.arg("-Wl,--allow-shlib-undefined").current_dir(folder))?;
        let program = [folder.join("petsc").into(), side.to_string().into()];
        Ok(Self {
            mpi: Mpi::OwnMpich(prefix.into()),
            ..Self::within(folder, "PETSc, MUMPS", program)
        })
    }

    /// Factors matrices of these orders on two ranks, in a row and in a column. The tester has the memory
    /// for 20 of them, of orders up to 600.
    pub fn scalapack(scalapack: &Scalapack, orders: &[u32], folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let (count, orders) =
            (orders.len(), Vec::from_iter(orders.iter().map(u32::to_string)).join(" "));
        // A title in two lines, the log and its unit, the sizes, the blocks, the right-hand sides and
        // their blocks, the grids, the threshold, and whether to refine.
        let input = format!(
            "'LU'\n'two ranks'\n'run.log'\n7\n{count}\n{orders}\n{orders}\n2\n16 64\n1\n4\n1\n4\n2\n1 2\n2 1\n1.0\nF\n"
        );
        fs::write(folder.join("LU.dat"), input)?;
        let command = scalapack.command("xdlu".as_ref(), folder);
        Ok(Self { command, format: Log::Scalapack, ..Self::within(folder, "ScaLAPACK, LU", []) })
    }
}

/// Each problem has a row of its seven sizes, two times, a rate and a verdict on its residuals.
pub(super) fn scalapack_outcome(log: &str) -> Result<Outcome> {
    let mut outcome = Outcome { seconds: 0.0, values: Vec::new(), tolerance: 0.0 };
    for row in log.lines().filter(|line| line.starts_with("WALL")) {
        let numbers = Vec::from_iter(row.split_whitespace().flat_map(str::parse::<f64>));
        match &numbers[..] {
            [sizes @ .., factoring, solving, _] if row.ends_with("PASSED") => {
                outcome.values.extend(sizes);
                outcome.seconds += factoring + solving;
            }
            _ => return Err(format!("a problem has not passed:\n{log}").into()),
        }
    }
    Ok(outcome)
}
