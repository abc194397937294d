//! `rankwire run` in a batch script, on a Slurm of two nodes in `benches/testbed`, which needs root.

use std::fs;

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::installed;
use rankwire_test_support::process::*;

use crate::programs::*;

#[test]
fn a_batch_script_runs_on_its_nodes_through_srun() {
    let program = program(act);
    if !["munged", "slurmctld", "slurmd", "sbatch"].into_iter().all(installed) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    let path = folder.path().display();
    // The nodes' names are not their hostnames, and no name resolves.
    let configuration = format!(
        "ClusterName=test
         SlurmctldHost=host1(10.77.0.1)
         SlurmUser=root
         AuthInfo=socket={path}/munge
         StateSaveLocation={path}/state
         SlurmdSpoolDir={path}/spool-%n
         SlurmctldPidFile={path}/slurmctld.pid
         SlurmdPidFile={path}/%n.pid
         TmpFS={path}
         ProctrackType=proctrack/linuxproc
         TaskPlugin=task/none
         SelectType=select/cons_tres
         SchedulerParameters=batch_sched_delay=0
         SlurmdParameters=config_overrides
         NodeName=n0[1-2] NodeHostname=host[1-2] NodeAddr=10.77.0.[1-2] CPUs=4
         PartitionName=all Nodes=ALL Default=YES
         "
    );
    fs::write(folder.path().join("slurm.conf"), configuration).unwrap();
    fs::write(folder.path().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
    let on = |host: u8, text: &str| {
        let mut shell = cluster.testbed(&format!("exec {host}"));
        shell.args(script(text)).current_dir(&folder);
        finish(shell.env("SLURM_CONF", folder.path().join("slurm.conf")))
    };
    on(
        1,
        "mungekey --create --keyfile=munge.key && munged --force --key-file=$PWD/munge.key \
         --socket=$PWD/munge --pid-file=$PWD/munge.pid --seed-file=$PWD/seed --log-file=$PWD/log \
         && slurmctld && slurmd -N n01",
    )
    .lines();
    on(2, "slurmd -N n02").lines();
    eventually("both nodes are ready", || on(1, "sinfo -h -o %T").stdout == "idle\n");

    let program = shlex::try_join(program.iter().map(String::as_str)).unwrap();
    let batch = format!(
        "#!/bin/sh
         export MODULE=loaded
         {0} run -genvall sh -c 'echo $RANKWIRE_RANK saw $(hostname) $SLURM_LOCALID $SLURM_CPUS_PER_TASK/$SLURM_CPUS_ON_NODE $MODULE'
         {0} run {program}
         touch finished\n",
        *RANKWIRE
    );
    fs::write(folder.path().join("job"), batch).unwrap();
    on(1, "sbatch --nodes=2 --ntasks=3 --cpus-per-task=2 --output=said job").lines();
    eventually("the script ends", || folder.path().join("finished").exists());
    let output = fs::read_to_string(folder.path().join("said")).unwrap();
    let places =
        ["0 saw host1 0 2/4 loaded", "1 saw host1 1 2/4 loaded", "2 saw host2 0 2/2 loaded"];
    let mut expected = [places, SUM_OF_THREE].concat();
    expected.sort_unstable();
    assert_eq!(said(&output), expected, "{output}");
}
