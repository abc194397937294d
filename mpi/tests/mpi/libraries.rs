//! Libraries that others built against MPICH give the results that they give on it, on one host and
//! on two.

use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::workloads::{self, Mpi, Scalapack, Workload};
use rankwire_test_support::{Result, installed, skip};

use crate::comparison::{compare, launchers, own_launcher};
use crate::support::{outcome, scratch};

const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

static SCALAPACK: LazyLock<Option<Scalapack>> =
    LazyLock::new(|| or_skip("ScaLAPACK from apt", Scalapack::install(CACHE.as_ref())));

fn or_skip<T>(need: &str, result: Result<T>) -> Option<T> {
    result.inspect_err(|error| skip(&format!("{need}: {error}"))).ok()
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
        // BLACS skips this one whenever its unordered sums happen to agree. Its failure still counts.
        if line.contains("passed  repeatable sum") {
            return None;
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
        let Some(mut own) = own_launcher(&Mpi::AnyMpich, 4) else { return };
        let expected = verdicts(&mut own, &command);
        // The last test of BLACS is that it can abort.
        let has_ended = expected.0 || tester.parent().unwrap().ends_with("BLACS");
        assert!(has_ended && !expected.1.is_empty(), "{tester:?} on MPICH: {expected:?}");
        for mut launcher in launchers(cluster.as_ref()) {
            launcher.args(["-n", "4"]);
            assert_eq!(verdicts(&mut launcher, &command), expected, "{launcher:?}");
        }
        println!("{}: {} verdicts agree", tester.display(), expected.1.len());
    }
}
