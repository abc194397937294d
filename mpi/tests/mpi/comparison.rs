//! Runs a program on its own MPI, and on Rankwire on one host and on two.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rankwire_test_support::cluster::{Cluster, Topology, addresses};
use rankwire_test_support::workloads::{Mpi, Workload};

use crate::support::{PREFIX, compile, open_mpi, output};

const SECONDS: f64 = 600.0;

static YIELDING: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    compile("../../benches/twins/yielding.c", &["-D_GNU_SOURCE", "-shared", "-fPIC"])
});

/// A command with a deadline that suits the longest tester, on two cores.
fn patient(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &SECONDS.to_string()]).arg(program).stdin(Stdio::null());
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// It lacks only the program.
pub fn own_launcher(mpi: &Mpi, ranks: usize) -> Option<Command> {
    let mut command = match mpi {
        Mpi::OpenMpi => return Some(open_mpi(ranks)),
        Mpi::OwnMpich(prefix) => patient(prefix.join("bin/mpiexec")),
        Mpi::AnyMpich => patient("mpiexec.mpich"),
    };
    command.args(["-localhost", "127.0.0.1", "-n", &ranks.to_string()]).env("UCX_TLS", "sm,self");
    if *mpi == Mpi::AnyMpich {
        command.args(["-genv", "LD_PRELOAD"]).arg(YIELDING.as_ref()?);
    }
    Some(command)
}

/// Rankwire's launcher on one host and on two. Each lacks the number of ranks and the program.
pub fn launchers(cluster: Option<&Cluster>) -> impl Iterator<Item = Command> {
    let (rankwire, run) = (PREFIX.join("bin/rankwire"), ["run", "--mpi"]);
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

pub fn compare(workload: &Workload, sizes: &[usize]) {
    let cluster = Cluster::up(Topology::unshaped(2));
    for &ranks in sizes {
        let Some(mut own) = own_launcher(&workload.mpi, ranks) else { return };
        output(own.args(&workload.command).env("OMP_NUM_THREADS", "1"));
        let expected = workload.outcome().unwrap();
        for mut launcher in launchers(cluster.as_ref()) {
            launcher.args(["-n", &ranks.to_string()]);
            output(launcher.args(&workload.command).env("OMP_NUM_THREADS", "1"));
            let agreement = workload.outcome().unwrap().check_against(&expected);
            agreement.unwrap_or_else(|error| panic!("{launcher:?}: {error}"));
        }
    }
}
