//! A one-node Slurm in namespaces of its own, which needs root.

use std::fs;
use std::process::Command;

use rankwire_test_support::process::*;
use rankwire_test_support::{installed, is_root};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::launch;
use crate::mpiexec::{hydra, open_mpi};
use crate::programs::*;

/// Slurm's name lookups need an address that is not loopback. The veth leads only to itself.
const DAEMONS: &str = "set -e
    hostname localhost
    ip link set lo up
    ip link add near up type veth peer name far
    ip address add 10.77.0.1/24 dev near
    mungekey --create --keyfile=munge.key
    munged --foreground --force --key-file=$PWD/munge.key --socket=$PWD/munge --pid-file=munge.pid \
        --seed-file=munge.seed &
    until test -S munge; do sleep 0.02; done
    slurmctld -D &
    slurmd -D &
    touch started
    wait";

struct Slurm {
    daemons: Running,
    folder: TempDir,
}

impl Slurm {
    fn up() -> Option<Self> {
        if !(is_root() && ["munged", "slurmctld", "slurmd", "srun"].into_iter().all(installed)) {
            return None;
        }
        let folder = TempDir::new().unwrap();
        let path = folder.path().display();
        let configuration = format!(
            "ClusterName=test
             SlurmctldHost=localhost(127.0.0.1)
             SlurmUser=root
             AuthInfo=socket={path}/munge
             StateSaveLocation={path}/state
             SlurmdSpoolDir={path}/spool
             SlurmctldPidFile={path}/slurmctld.pid
             SlurmdPidFile={path}/slurmd.pid
             TmpFS={path}
             ProctrackType=proctrack/linuxproc
             TaskPlugin=task/none
             MpiDefault=none
             SelectType=select/cons_tres
             SlurmdParameters=config_overrides
             NodeName=localhost NodeAddr=127.0.0.1 CPUs=32
             PartitionName=all Nodes=localhost Default=YES
             "
        );
        fs::write(folder.path().join("slurm.conf"), configuration).unwrap();
        fs::write(folder.path().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
        let mut daemons =
            launch("unshare --net --uts --pid --mount-proc --kill-child", &script(DAEMONS));
        daemons.current_dir(&folder).env("SLURM_CONF", folder.path().join("slurm.conf"));
        let slurm = Self { daemons: start(&mut daemons), folder };
        eventually("Slurm's daemons run", || slurm.folder.path().join("started").exists());
        let state = || finish(&mut slurm.command("sinfo --noheader --format=%T", &[])).stdout;
        eventually("Slurm's node is ready", || state().trim() == "idle");
        Some(slurm)
    }

    fn command(&self, line: &str, program: &[String]) -> Command {
        let holder = self.daemons.pid().as_raw_pid();
        let mut command = launch(&format!("nsenter --target {holder} --net --uts {line}"), program);
        command.env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        command
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.daemons.signal(Signal::KILL);
        if !std::thread::panicking() {
            self.daemons.finish();
        }
    }
}

#[test]
fn srun_starts_jobs_and_launchers_inside_it_count_first() {
    let program = program(act);
    let (Some(hydra), Some(mpirun)) = (hydra(), open_mpi()) else { return };
    let Some(slurm) = Slurm::up() else { return };
    let srun = |options: &str| slurm.command(&format!("srun {options}"), &program);

    assert_says(&mut srun("--mpi=pmi2 -n 3"), &SUM_OF_THREE);
    assert_says(&mut srun("--mpi=pmix -n 3"), &SUM_OF_THREE);
    assert_says(srun("-n 3").env("RANKWIRE_ADDRESS", "localhost:7000"), &SUM_OF_THREE);
    assert_fails(&mut srun("-n 3"), "use `srun --mpi=pmi2`");

    let orphaned = finish(srun("--mpi=pmi2 -n 3").env("ACT", "zero-dies"));
    assert!(!orphaned.status.success() && said(&orphaned.stdout) == ZERO_DIED, "{orphaned:?}");

    // One of a step's two tasks starts a launcher, which inherits all that Slurm told the task.
    let mut in_first_task = script(r#"test "$SLURM_PROCID" != 0 || exec $LAUNCHER -n 3 "$@""#);
    in_first_task.push("sh".into());
    in_first_task.extend(program.iter().cloned());
    for launcher in [format!("{hydra} -launcher fork"), mpirun, format!("{} run", *RANKWIRE)] {
        let mut step = slurm.command("srun --mpi=pmi2 -n 2", &in_first_task);
        assert_says(step.env("LAUNCHER", launcher), &SUM_OF_THREE);
    }
}
