//! Programs that Debian built for Open MPI give the results that they give on it.

use std::path::Path;
use std::process::Command;

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::installed;
use rankwire_test_support::workloads::Workload;

use crate::comparison::{compare, launchers};
use crate::support::{output, scratch};

/// Enough for atoms to change ranks, and too few for rounding to grow.
const STEPS: u32 = 40;

#[test]
#[ignore = "it needs Debian's lammps"]
fn lammps_sums_charges_as_on_open_mpi() {
    if installed("lmp") {
        compare(&Workload::debians_lammps(STEPS, &scratch("debian-lammps")).unwrap(), &[2, 4]);
    }
}

#[test]
#[ignore = "it needs Debian's gromacs"]
fn gromacs_gives_the_energies_of_water_as_on_open_mpi() {
    if installed("gmx_mpi") {
        compare(&Workload::debians_gromacs(STEPS, &scratch("debian-gromacs")).unwrap(), &[2, 4]);
    }
}

#[test]
#[ignore = "it needs Debian's hpcc"]
fn hpc_challenge_has_the_residuals_that_it_has_on_open_mpi() {
    if installed("hpcc") {
        compare(&Workload::hpcc(500, &scratch("hpcc")).unwrap(), &[2]);
    }
}

#[test]
#[ignore = "it needs Debian's quantum-espresso and quantum-espresso-data"]
fn quantum_espresso_converges_as_on_open_mpi() {
    if installed("pw.x") {
        compare(&Workload::espresso(&scratch("espresso")).unwrap(), &[2, 4]);
    }
}

#[test]
#[ignore = "it needs Debian's gromacs, and takes minutes"]
fn gromacs_passes_its_regression_tests() {
    if !installed("gmx_mpi") {
        return;
    }
    let (cluster, folder) = (Cluster::up(Topology::unshaped(2)), env!("CARGO_TARGET_TMPDIR"));
    for launcher in launchers(cluster.as_ref()) {
        let mut tests =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gromacs-regressions"));
        tests.arg(Path::new(folder).join("gromacs-regressions")).arg("2");
        tests.arg(launcher.get_program()).args(launcher.get_args()).env_remove("LD_LIBRARY_PATH");
        tests.envs(launcher.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let said = output(&mut tests);
        assert!(said.contains("complex tests PASSED") && !said.contains("FAILED"), "{said}");
    }
}
