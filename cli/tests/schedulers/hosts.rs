//! Jobs on two hosts of `benches/testbed`, which needs root. Ranks 0 and 1 share the first.

use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};
use rankwire_test_support::process::*;

use crate::address::assert_all_say;
use crate::mpiexec::{hydra, open_mpi};
use crate::programs::*;

/// Both hosts also have a container bridge, at the same address.
fn two_hosts() -> Option<Cluster> {
    let bridge = "ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0";
    Cluster::up(Topology::unshaped(2)).inspect(|cluster| cluster.configure(&[1, 2], bridge))
}

#[test]
fn hydra_and_open_mpi_start_jobs_across_hosts() {
    let program = program(act);
    let (Some(hydra), Some(mpirun)) = (hydra(), open_mpi()) else { return };
    let Some(cluster) = two_hosts() else { return };
    let hosts = "10.77.0.1:2,10.77.0.2:1";
    for (launcher, shell_option) in [
        (format!("{hydra} -localhost 10.77.0.1 -hosts {hosts} -launcher rsh"), "-launcher-exec"),
        (format!("{mpirun} --host {hosts} --mca oob_tcp_if_include eth0"), "--mca plm_rsh_agent"),
    ] {
        let mut job = cluster.testbed(&format!("exec 10.77.0.1 {launcher} {shell_option}"));
        assert_says(job.args([TESTBED, "-n", "3"]).args(&program), &SUM_OF_THREE);
    }
}

#[test]
fn rank_zero_may_leave_early_from_a_container_that_ends_with_it() {
    let program = program(act);
    let Some(cluster) = two_hosts() else { return };
    let mut pods = [(0, 1), (1, 1), (2, 2)].map(|(rank, host)| {
        let container = format!("exec 10.77.0.{host} unshare --pid --mount-proc --kill-child");
        let mut pod = cluster.testbed(&container);
        pod.args(&program).env("RANKWIRE_ADDRESS", "10.77.0.1:7000").env("RANKWIRE_SIZE", "3");
        pod.env("RANKWIRE_KEY", "a passphrase for one test");
        start(pod.env("JOB_COMPLETION_INDEX", rank.to_string()).env("ACT", "zero-leaves"))
    });
    assert_all_say(&mut pods, &ZERO_LEFT);
}
