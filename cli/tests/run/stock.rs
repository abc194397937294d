//! Jobs on hosts with a distribution's defaults, and what a large start costs the launcher.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;
use rankwire_test_support::{is_root, requires};
use rustix::time::{ClockId, clock_gettime};

/// Every rank calls rank 0 at once, and then every other, with messages of both kinds.
fn crowd() -> rankwire::Result<()> {
    let world = rankwire::init().wait()?;
    let (rank, size) = (world.rank(), world.size());
    let gathered = world.allgather(vec![rank as u8; 20_000], vec![0; 20_000 * size]).wait()?.1;
    assert!(gathered.chunks(20_000).enumerate().all(|(from, block)| block[19_999] == from as u8));
    let sends = Vec::from_iter((0..size).map(|to| world.send(to, 0, vec![rank])));
    for from in 0..size {
        assert_eq!(world.recv::<usize>(from, 0).wait()?.data, [from]);
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    println!("done");
    world.shutdown().wait()
}

#[test]
fn a_job_far_larger_than_the_accept_queues_runs() {
    let program = program(crowd);
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    cluster.configure(&[1, 2], "sysctl -qw net.core.somaxconn=4");
    assert_eq!(finish(&mut cluster.run(24, &[1, 2], &program)).lines(), ["done"; 24]);
}

#[test]
fn an_ordinary_user_with_the_usual_limits_runs_jobs_on_every_transport() {
    let mut program = program(crowd);
    if !is_root() {
        return;
    }
    // The build folder may be closed to others.
    let folder = tempfile::tempdir().unwrap();
    let copy = r#"chmod 755 . && cp "$0" rankwire && cp "$1" program"#;
    finish(command(&script(copy)).args([*RANKWIRE, &program[2]]).current_dir(&folder)).lines();
    program[2] = "./program".into();
    for transport in rankwire::testing::TRANSPORTS {
        let mut job = command(&script(
            r#"ulimit -Sn 1024; ulimit -l 64; exec setpriv --reuid 65534 --regid 65534 --clear-groups \
               ./rankwire run -n 4 --transport "$0" "$@""#,
        ));
        let finished = finish(job.arg(transport).args(&program).current_dir(&folder));
        assert_eq!(finished.lines(), ["done"; 4], "{transport}");
    }
}

#[test]
fn the_ranks_addresses_leave_the_launcher_once_for_each_host() {
    let program = program(|| rankwire::init().wait()?.shutdown().wait());
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    // Acknowledgements and the news of departures vary with timing, so only long packets count.
    let count = "nft flush ruleset; nft 'add table ip t; add chain ip t out { type filter hook \
                 output priority 0; }; add rule ip t out meta length > 1000 counter'";
    cluster.configure(&[1], count);
    let mut job = cluster.run(96, &[2, 3], &program);
    finish(job.env("RANKWIRE_LIVENESS_TIMEOUT", "1min")).lines();
    let rules = finish(&mut cluster.testbed("exec 1 nft list ruleset")).stdout;
    let bytes = rules.split_once("bytes ").unwrap().1.split_whitespace().next().unwrap();
    // Each of the two hosts gets the table once. Its 96 random names are 16 bytes each.
    assert!((2 * 96 * 16..2 * 96 * 100).contains(&bytes.parse().unwrap()), "{rules}");
}

/// A cgroup with the time of one CPU.
struct Quota(PathBuf);

impl Quota {
    fn new() -> Option<Self> {
        is_root().then_some(())?;
        let name = format!("rankwire-test-{}-{:?}", process::id(), thread::current().id());
        let limits = [("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"), ("/sys/fs/cgroup", "cpu.max")];
        let made = limits.into_iter().find_map(|(root, file)| {
            let group = Self(Path::new(root).join(&name));
            Path::new(root).join("cgroup.procs").exists().then_some(())?;
            fs::create_dir(&group.0).and_then(|()| fs::write(group.0.join(file), "100000")).ok()?;
            Some(group)
        });
        requires("a cgroup with a CPU quota", made.is_some());
        made
    }

    fn enter(&self, program: &[String]) -> process::Command {
        let mut shell = command(&script(r#"echo $$ >"$0/cgroup.procs" && exec "$@""#));
        shell.arg(&self.0).args(program);
        shell
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let is_gone = || fs::remove_dir(&self.0).is_ok() || !self.0.exists() || thread::panicking();
        eventually("the cgroup is empty", is_gone);
    }
}

#[test]
fn ranks_that_share_a_cpu_quota_do_not_spend_it_on_waiting_whoever_started_them() {
    const ROUNDS: u32 = 200;
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let before = used();
        for _ in 0..ROUNDS {
            if world.rank() == 0 {
                thread::sleep(Duration::from_millis(2));
            }
            world.barrier().wait()?;
        }
        // Polling in vain costs 1.5 ms a round.
        let each = (used() - before) / ROUNDS;
        assert!(each < Duration::from_micros(500), "{each:?}");
        world.shutdown().wait()
    });
    let Some(quota) = Quota::new() else { return };
    // The test cluster's hosts have a /sys of their own, without the cgroups.
    let both = r#"ip link set lo up; RANKWIRE_RANK=1 "$@" & RANKWIRE_RANK=0 "$@" && wait $!"#;
    let mut job = quota.enter(&words(&["unshare", "--net", "sh", "-c", both, "sh"]));
    job.args(&program).env("RANKWIRE_ADDRESS", "localhost:7000").env("RANKWIRE_SIZE", "2");
    finish(&mut job).lines();

    let said =
        finish(&mut quota.enter(&words(&[*RANKWIRE, "doctor", "--transport", "shm"]))).stdout;
    let has_more_cpus = thread::available_parallelism().unwrap().get() > 1;
    assert_eq!(said.contains("a CPU quota grants the time of 1 of"), has_more_cpus, "{said}");
}

#[test]
fn the_doctor_names_each_stock_setting_with_a_command_that_mends_it() {
    let Some(cluster) = Cluster::up(Topology::unshaped(1)) else { return };
    // No device here hashes, so a script answers as ethtool does for an ixgbe.
    let tools = tempfile::tempdir().unwrap();
    let ethtool = tools.path().join("ethtool").display().to_string();
    cluster.configure(
        &[1],
        &format!(
            "sysctl -qw net.core.somaxconn=128
             ip link add eth1 up numrxqueues 2 type veth peer name far && ip link set far up
             ethtool -L eth1 rx 2 && ip addr add 10.88.0.1/24 dev eth1
             tc qdisc replace dev eth0 root pfifo; tc qdisc replace dev eth1 root pfifo_fast
             printf '#!/bin/sh\\necho IP SA; echo IP DA\\n' >{ethtool} && chmod +x {ethtool}"
        ),
    );
    let path = format!("{}:{}", tools.path().display(), env::var("PATH").unwrap());
    let doctor = || {
        let mut doctor = cluster.testbed("exec 1");
        finish(doctor.args([*RANKWIRE, "doctor", "--transport", "shm"]).env("PATH", &path)).stdout
    };
    let said = doctor();
    assert!(said.contains("`ethtool -N eth1 rx-flow-hash udp4 sdfn`"), "{said}");
    assert!(said.contains(" pfifo_fast") && !said.contains("eth1 sends in order"), "{said}");
    for cure in ["sysctl -w net.core.somaxconn=4096", "tc qdisc replace dev eth0 root pfifo_fast"] {
        assert!(said.contains(&format!("`{cure}`")), "{said}");
        cluster.configure(&[1], &format!("{cure} >&2"));
    }
    let said = doctor();
    assert!(!said.contains("somaxconn") && !said.contains("tc qdisc"), "{said}");
}
