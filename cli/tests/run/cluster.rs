//! Jobs on several hosts of `benches/testbed`, which needs root.

use std::io::{self, Seek, Write};
use std::time::Duration;
use std::{fs, thread};

use rankwire::op::Sum;
use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};
use rankwire_test_support::process::*;
use rustix::process::{Signal, kill_process};

use crate::ending::fail_beside_a_finished_rank;

/// Each rank prints its host, and the transport to each other rank.
pub fn describe() -> rankwire::Result<()> {
    let world = rankwire::init().wait()?;
    assert_eq!(world.allreduce(vec![1; 100_000], Sum).wait()?, vec![world.size(); 100_000]);
    let peers = (0..world.size()).filter(|&peer| peer != world.rank());
    let transports: Vec<_> = peers.map(|peer| world.transport(peer)).collect();
    println!("{} {} {}", world.rank(), world.host(world.rank()), transports.join(" "));
    world.shutdown().wait()
}

#[test]
fn ranks_here_and_on_other_hosts_reach_each_other() {
    let program = program(describe);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    assert_eq!(
        finish(&mut cluster.run(4, &[2, 1, 3], &program)).lines(),
        [
            "0 host2 shm tcp tcp",
            "1 host2 shm tcp tcp",
            "2 host1 tcp tcp tcp",
            "3 host3 tcp tcp tcp"
        ]
    );
    let mut named = cluster.run(2, &[2, 3], &program);
    let finished = finish(named.env("RANKWIRE_TRANSPORT", "udp-plain"));
    assert_eq!(finished.lines(), ["0 host2 udp-plain", "1 host3 udp-plain"]);
    let finished = finish(named.env("RANKWIRE_TRANSPORT", "shm"));
    finished.assert_verdict(&["the shm transport cannot reach rank", "use auto"]);
}

#[test]
fn a_bridge_with_one_address_on_every_host_is_passed_over() {
    let program = program(describe);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    // One of them is on `lo`, which is listed before the real interface.
    let bridge = "ip link add docker0 up type bridge && ip addr add 172.17.0.1/16 dev docker0 \
                  && ip addr add 172.18.0.1/32 dev lo";
    cluster.configure(&[1, 2], bridge);
    assert_eq!(
        finish(&mut cluster.run(2, &[1, 2], &program)).lines(),
        ["0 host1 tcp", "1 host2 tcp"]
    );
}

#[test]
fn ranks_that_share_one_host_listen_on_loopback_only() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        world.barrier().wait()?;
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        for row in table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
            if row[3] == "0A" {
                println!("{}", &row[1][..8]);
            }
        }
        world.shutdown().wait()
    });
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    for host in [1, 2] {
        let finished = finish(cluster.run(2, &[host], &program).env("RANKWIRE_TRANSPORT", "tcp"));
        let listeners = finished.lines();
        assert!(
            !listeners.is_empty() && listeners.iter().all(|&ip| ip == "0100007F"),
            "{listeners:?}"
        );
    }
}

#[test]
fn a_remote_rank_gets_its_arguments_directory_and_input_and_no_command_line_has_the_key() {
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let report = r#"pwd; printf '[%s]\n' "$@"; wc -c; echo "$RANKWIRE_KEY" | grep -lsFf - /proc/[0-9]*/cmdline; echo end >&2"#;
    let program = words(&["sh", "-c", report, "sh", "a  b", "", "$(id)`id`;'\"\\", "*\n#"]);
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(&vec![0; 3_000_000]).unwrap();
    input.rewind().unwrap();
    let finished = finish(cluster.run(1, &[2], &program).stdin(input).current_dir("/usr"));
    assert_eq!(finished.stdout, "/usr\n[a  b]\n[]\n[$(id)`id`;'\"\\]\n[*\n#]\n3000000\n");
    assert_eq!((finished.status.code(), &*finished.stderr), (Some(0), "end\n"));
}

#[test]
fn a_remote_ranks_death_is_the_verdict() {
    let program = program(wait_for_ever);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let mut job = start(&mut cluster.run(3, &[1, 2, 3], &program));
    kill_process(job.pids(3)[2], Signal::KILL).unwrap();
    let finished = job.finish();
    finished.assert_verdict(&["rank 2 (host3) was killed by SIGKILL"]);
    assert_eq!(finished.status.code(), Some(137));
}

#[test]
fn an_interrupted_or_killed_launcher_leaves_no_rank_on_any_host() {
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    // As with ssh, the agent is no child of the launcher's.
    let detached = shlex::try_join(["setsid", "--fork", "--wait", TESTBED, "rsh"]).unwrap();
    let sleeper = script("echo pid $RANKWIRE_RANK $$; exec sleep 100");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut job = start(&mut cluster.run_through(&detached, 3, &[1, 2, 3], &sleeper));
        let pids = job.pids(3);
        job.signal(signal);
        assert!(!job.finish().status.success());
        eventually("the ranks end", || pids.iter().copied().all(is_gone));
    }
}

#[test]
fn a_pulled_cable_ends_the_job_on_both_sides() {
    let program = program(|| ready().map(|_world| thread::sleep(Duration::from_secs(100))));
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let mut job = start(cluster.run(2, &[1, 2], &program).env("RANKWIRE_LIVENESS_TIMEOUT", "2s"));
    let pids = job.pids(2);
    assert!(finish(&mut cluster.testbed("cut 10.77.0.2")).status.success());
    let finished = job.finish();
    assert!(
        !finished.status.success() && finished.stderr.contains("no heartbeat for 2s"),
        "{finished:?}"
    );
    eventually("the ranks end", || pids.iter().copied().all(is_gone));
}

#[test]
fn a_host_that_cannot_be_used_is_named_and_no_rank_starts() {
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let program = words(&["echo", "started"]);
    for (rsh, cause) in [
        ("false", "the remote shell exited with status 1"),
        ("./absent", "No such file"),
        ("sh -c 'exec sleep 100'", "no word from 10.77.0.2 within 2s"),
    ] {
        let mut job = cluster.run_through(rsh, 2, &[1, 2], &program);
        let finished = finish(job.env("RANKWIRE_START_TIMEOUT", "2s"));
        finished.assert_verdict(&["10.77.0.2", cause]);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn a_remote_rank_that_has_finished_outlives_a_failure_on_its_host() {
    let program = program(|| fail_beside_a_finished_rank(Duration::from_secs(4)));
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let finished = finish(&mut cluster.run(3, &[2], &program));
    assert!(
        finished.status.code() == Some(6) && finished.stdout.contains("results"),
        "{finished:?}"
    );
}

#[test]
fn a_background_job_whose_rank_zero_is_remote_runs_and_gets_its_input_in_the_foreground() {
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let launch = [*RANKWIRE, "run", "--rsh", &cluster.rsh(), "--hosts", "10.77.0.2"];
    let launch = shlex::try_join(launch).unwrap();
    let session = format!(
        "set -m; {launch} true & wait $!; echo status $?; \
         {launch} sed 's/^/got /;q' & sleep 0.5; fg >/dev/null"
    );
    // `script` gives the shell a terminal, and types its own input there.
    let (input, mut typist) = io::pipe().unwrap();
    typist.write_all(b"a line\n").unwrap();
    let mut terminal = cluster.testbed("exec 10.77.0.1 script --quiet --return /dev/null -c");
    let finished = finish(terminal.arg(session).env("SHELL", "/bin/bash").stdin(input));
    let is_shown = |line| finished.lines().contains(&line);
    assert!(is_shown("status 0") && is_shown("got a line"), "{finished:?}");
}
