//! Real programs give the same results on Rankwire as on MPICH.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rankwire_test_support::workloads::{self, Outcome, Workload};
use rankwire_test_support::{installed, skip};

use crate::support::*;

const CACHE: &str = env!("CARGO_TARGET_TMPDIR");
/// Enough for atoms to change ranks, and too few for rounding to grow.
const STEPS: u32 = 40;

fn lammps() -> Option<&'static Path> {
    static LMP: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| workloads::install_lammps(CACHE.as_ref()).map_err(|it| it.to_string()));
    installed("mpiexec.mpich").then_some(())?;
    LMP.as_deref().inspect_err(|error| skip(&format!("LAMMPS from PyPI: {error}"))).ok()
}

fn run(launcher: &mut Command, workload: &Workload) -> Outcome {
    output(launcher.args(&workload.command).env("OMP_NUM_THREADS", "1"));
    workload.outcome().unwrap()
}

/// LAMMPS's results don't depend on the number of ranks, and MPICH crawls where they outnumber cores.
fn compare(workload: &Workload, folder: &Path) {
    workloads::link_both_names(&workloads::debians_library().unwrap(), folder).unwrap();
    let expected = run(mpich(2).env("LD_LIBRARY_PATH", folder), workload);
    for (ranks, transport) in LAYOUTS {
        let agreement = run(&mut rankwire(ranks, transport), workload).check_against(&expected);
        agreement.unwrap_or_else(|error| panic!("on {ranks} ranks, {transport}: {error}"));
    }
}

#[test]
fn lammps_melts_a_crystal_as_on_mpich() {
    let (Some(lmp), folder) = (lammps(), scratch("melt")) else { return };
    assert_implements_imports_of(lmp.with_file_name("liblammps.so.0"));
    compare(&Workload::melt(lmp, STEPS, &folder).unwrap(), &folder);
}

#[test]
fn lammps_sums_charges_with_pppm_as_on_mpich() {
    let (Some(lmp), folder) = (lammps(), scratch("pppm")) else { return };
    compare(&Workload::pppm(lmp, STEPS, &folder).unwrap(), &folder);
}

#[test]
fn a_program_on_rsmpi_says_the_same_as_on_mpich() {
    if !installed("mpicc.mpich") {
        return;
    }
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/applications/rsmpi/Cargo.toml");
    let (target, mut cargo) = (Path::new(CACHE).join("rsmpi"), Command::new(env!("CARGO")));
    cargo.args(["build", "--locked", "--manifest-path", manifest, "--target-dir"]).arg(&target);
    match outcome(cargo.env("MPICC", "mpicc.mpich")) {
        (Some(0), ..) => {}
        (_, _, errors) => return skip(&format!("libclang, and rsmpi from crates.io: {errors}")),
    }
    let program = target.join("debug/on-rsmpi");
    for layouts in LAYOUTS.chunk_by(|a, b| a.0 == b.0) {
        let expected = output(mpich(layouts[0].0).arg(&program));
        assert_eq!(expected.matches("strided").count(), layouts[0].0);
        for &(ranks, transport) in layouts {
            assert_eq!(output(rankwire(ranks, transport).arg(&program)), expected, "{transport}");
        }
    }
}
