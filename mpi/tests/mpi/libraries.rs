//! Libraries that others built against MPICH give the results that they give on it, on one host and
//! on two.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use rankwire_test_support::cluster::{Cluster, Topology, addresses};
use rankwire_test_support::workloads::{self, Scalapack, Workload};
use rankwire_test_support::{Result, installed, skip};

use crate::support::{PREFIX, compile, outcome, output, scratch};

const CACHE: &str = env!("CARGO_TARGET_TMPDIR");
const SECONDS: f64 = 600.0;

static SCALAPACK: LazyLock<Option<Scalapack>> =
    LazyLock::new(|| or_skip("ScaLAPACK from apt", Scalapack::install(CACHE.as_ref())));
static YIELDING: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| compile("cases/yielding.c", &["-D_GNU_SOURCE", "-shared", "-fPIC"]));

fn or_skip<T>(need: &str, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| skip(&format!("{need}: {error}"))).ok()
}

/// A command with a deadline that suits the longest tester, on two cores.
fn patient(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &SECONDS.to_string()]).arg(program).stdin(Stdio::null());
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// The MPICH under a prefix, or Debian's. It lacks only the program.
fn mpich(prefix: Option<&Path>, ranks: usize) -> Option<Command> {
    let mut command = patient(prefix.map_or("mpiexec.mpich".into(), |it| it.join("bin/mpiexec")));
    command.args(["-localhost", "127.0.0.1", "-n", &ranks.to_string()]).env("UCX_TLS", "sm,self");
    if prefix.is_none() {
        command.args(["-genv", "LD_PRELOAD"]).arg(YIELDING.as_ref()?);
    }
    Some(command)
}

/// Rankwire's launcher on one host and on two. Each lacks only the program.
fn launchers(cluster: Option<&Cluster>, ranks: usize) -> impl Iterator<Item = Command> {
    let (rankwire, run) = (PREFIX.join("bin/rankwire"), ["run", "--mpi", "-n", &ranks.to_string()]);
    let mut alone = patient(&rankwire);
    alone.args(run);
    let across = cluster.map(|cluster| {
        let mut command = cluster.within(SECONDS, "exec 1");
        command.arg(rankwire).args(run).env_remove("LD_LIBRARY_PATH");
        command.args(["--hosts", &addresses(2), "--rsh", &cluster.rsh()]);
        command
    });
    [alone].into_iter().chain(across)
}

fn compare(workload: &Workload, sizes: &[usize]) {
    let cluster = Cluster::up(Topology::unshaped(2));
    for &ranks in sizes {
        let Some(mut own) = mpich(workload.mpich.as_deref(), ranks) else { return };
        output(own.args(&workload.command));
        let expected = workload.outcome().unwrap();
        for mut launcher in launchers(cluster.as_ref(), ranks) {
            output(launcher.args(&workload.command));
            let agreement = workload.outcome().unwrap().check_against(&expected);
            agreement.unwrap_or_else(|error| panic!("{launcher:?}: {error}"));
        }
    }
}

fn hdf5(folder: &str, sizes: &[usize]) {
    if installed("h5pcc.mpich") {
        let folder = scratch(folder);
        compare(&Workload::hdf5(4, &folder).unwrap(), sizes);
    }
}

fn mpi4py(folder: &str, sizes: &[usize]) {
    let prefix = or_skip("mpi4py from PyPI", workloads::install_mpi4py(CACHE.as_ref()));
    if let Some(prefix) = prefix {
        let folder = scratch(folder);
        compare(&Workload::mpi4py(&prefix, 6, &folder).unwrap(), sizes);
    }
}

#[test]
fn hdf5_writes_the_same_file_as_on_mpich() {
    hdf5("hdf5", &[2]);
}

#[test]
fn mpi4py_couples_groups_and_writes_files_as_on_mpich() {
    mpi4py("coupling", &[2]);
}

#[test]
#[ignore = "they take half a minute"]
fn hdf5_and_mpi4py_do_so_on_more_ranks() {
    hdf5("hdf5_more", &[3, 4]);
    mpi4py("coupling_more", &[3, 4]);
}

#[test]
#[ignore = "it installs over a gigabyte"]
fn petsc_solves_with_mumps_as_on_its_own_mpich() {
    let prefix = || workloads::install_petsc(CACHE.as_ref());
    let Some(prefix) = or_skip("micromamba, and PETSc from conda-forge", prefix()) else { return };
    let folder = scratch("petsc");
    compare(&Workload::petsc(&prefix, 20, &folder).unwrap(), &[2, 4]);
}

#[test]
#[ignore = "it downloads Debian's packages"]
fn scalapack_factors_a_matrix_as_on_mpich() {
    let (Some(scalapack), folder) = (&*SCALAPACK, scratch("scalapack")) else { return };
    compare(&Workload::scalapack(scalapack, &[300], &folder).unwrap(), &[2]);
}

/// Whether a tester ends well, and what it says of its tests. Lines with times give only their verdict.
fn verdicts(launcher: &mut Command, tester: &[OsString]) -> (bool, Vec<String>) {
    let (code, said, _) = outcome(launcher.args(tester));
    let verdict = |line: &str| {
        let counts = ["tests completed", "tests skipped", " tests;", "passed all", "  |  p"];
        if counts.iter().any(|it| line.contains(it)) {
            return Some(line.to_owned());
        }
        ["failed", "passed", " ok"].into_iter().find(|it| line.contains(it)).map(String::from)
    };
    (code == Some(0), said.to_lowercase().lines().filter_map(verdict).collect())
}

/// Those in double precision, real and complex. `TESTERS` may name others, between commas.
#[test]
#[ignore = "the testers take minutes"]
fn scalapacks_testers_give_the_verdicts_that_they_give_on_mpich() {
    let Some(scalapack) = &*SCALAPACK else { return };
    let names = fs::read_dir(&scalapack.testers).unwrap();
    let mut names = Vec::from_iter(names.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| name.starts_with("xd") || name.starts_with("xz"));
    assert!(names.len() > 30, "{names:?}");
    names.extend((1..=3).map(|level| format!("PBLAS/dpb{level}tst")));
    names.extend(["BLACS/xCbtest".into(), "BLACS/xFbtest".into()]);
    let names = env::var("TESTERS").unwrap_or(names.join(","));

    let cluster = Cluster::up(Topology::unshaped(2));
    for tester in names.split(',').map(|name| scalapack.testers.join(name)) {
        let command = scalapack.command(&tester, tester.parent().unwrap());
        let Some(mut own) = mpich(None, 4) else { return };
        let expected = verdicts(&mut own, &command);
        // The last test of BLACS is that it can abort.
        let has_ended = expected.0 || tester.parent().unwrap().ends_with("BLACS");
        assert!(has_ended && !expected.1.is_empty(), "{tester:?} on MPICH: {expected:?}");
        for mut launcher in launchers(cluster.as_ref(), 4) {
            assert_eq!(verdicts(&mut launcher, &command), expected, "{launcher:?}");
        }
        println!("{}: {} verdicts agree", tester.display(), expected.1.len());
    }
}
