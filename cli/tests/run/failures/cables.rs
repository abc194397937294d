//! Cables that are pulled, on every transport that has any. Each job has a cluster of its own.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use rankwire::op::Sum;
use rankwire::testing::TRANSPORTS;
use rankwire::{ErrorKind, Result};
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;

use super::{LARGE, clock, stamp, times};

/// Starts one rank on each host, and has `check` watch the job once all are ready.
fn on_each_transport(
    liveness: &str,
    program: &[String],
    check: impl Fn(&Cluster, Running, &Path) + Sync,
) {
    let on = |transport: &str| {
        let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
        let folder = tempfile::tempdir().unwrap();
        let hosts = "--hosts 10.77.0.1,10.77.0.2,10.77.0.3";
        let options = format!("--keep-going --transport {transport} -x CUE {hosts}");
        let (mut job, cue) = (cluster.launch(&cluster.rsh(), &options), folder.path().join("cue"));
        let job =
            start(job.args(program).env("RANKWIRE_LIVENESS_TIMEOUT", liveness).env("CUE", &cue));
        job.pids(3);
        check(&cluster, job, &cue);
    };
    thread::scope(|scope| {
        // RDMA needs a device, which these hosts lack.
        for &transport in TRANSPORTS.iter().filter(|name| !["shm", "verbs"].contains(name)) {
            thread::Builder::new()
                .name(transport.into())
                .spawn_scoped(scope, || on(transport))
                .unwrap();
        }
    });
}

fn await_cue() {
    eventually("the cue comes", || Path::new(&env::var_os("CUE").unwrap()).exists());
}

#[test]
fn a_pulled_cable_is_known_at_the_timeout_and_the_others_go_on() {
    let program = program(|| -> Result<()> {
        let world = ready()?;
        while world.allreduce(vec![1_u64; LARGE / 16], Sum).wait().is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
        if world.rank() != 2 {
            stamp("known");
        }
        let survivors = world.shrink().wait()?;
        assert_eq!(survivors.allreduce_scalar(world.rank(), Sum)?, 1);
        survivors.shutdown().wait()
    });
    on_each_transport("3s", &program, |cluster, mut job, _| {
        finish(&mut cluster.testbed("cut 3")).lines();
        let (cut, finished) = (clock(), job.finish());
        assert!(finished.status.success(), "{finished:?}");
        assert!(finished.stderr.contains("no heartbeat for 3s"), "{finished:?}");
        assert!(finished.stderr.contains("rankwire: rank 2 (host3) "), "{finished:?}");
        let known = times(&finished.stdout, "known");
        let delay = known[0].max(known[1]) - cut;
        println!("{}: {delay:?}", thread::current().name().unwrap());
        // A busy machine stretches each heartbeat. The links' own watch would take over 9 s.
        assert!(delay < Duration::from_secs(6), "{delay:?}");
        eventually("the rank that was cut off ends", || is_gone(job.pids(3)[2]));
    });
}

#[test]
fn a_cable_that_is_back_in_time_costs_nothing_even_at_first_contact() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        let block: Vec<_> = (0..LARGE as u32).collect();
        match world.rank() {
            0 => world.send_sync_slice(2, 0, &block)?,
            2 => drop(world.recv::<u32>(0, 0).wait()?),
            _ => {}
        }
        println!("pid {} {}", world.rank(), std::process::id());
        await_cue();
        match world.rank() {
            2 => (0..2)
                .for_each(|from| assert!(world.recv::<u32>(from, 1).wait().unwrap().data == block)),
            _ => world.send_slice(2, 1, &block)?,
        }
        assert_eq!(world.agree().wait()?, [0, 1, 2]);
        world.shutdown().wait()
    });
    // TCP tries again after 6.2 s and 12.6 s, and an unanswered address fails after 3 s.
    on_each_transport("10s", &program, |cluster, mut job, cue| {
        finish(&mut cluster.testbed("cut 3")).lines();
        fs::write(cue, "").unwrap();
        thread::sleep(Duration::from_millis(6800));
        finish(&mut cluster.testbed("mend 3")).lines();
        let finished = job.finish();
        assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
    });
}

#[test]
fn live_ranks_that_lose_each_other_get_an_error_and_one_is_left_out() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        world.alltoall(vec![0_u8; 3000], vec![0; 3000]).wait()?;
        println!("pid {} {}", world.rank(), std::process::id());
        let error = world.recv::<u8>([1, 2, 1][world.rank()], 0).wait().unwrap_err();
        println!("{error}");
        match world.shrink().wait() {
            Ok(survivors) => assert_eq!(survivors.allreduce_scalar(1, Sum)?, 2),
            Err(error) => assert!(error.kind() == ErrorKind::Closed && world.rank() > 0, "{error}"),
        }
        Ok(())
    });
    on_each_transport("2s", &program, |cluster, mut job, _| {
        cluster.configure(&[2], "ip neigh replace 10.77.0.3 lladdr 02:00:00:00:00:99 dev eth0");
        let finished = job.finish();
        assert!(finished.status.success(), "{finished:?}");
        assert!(finished.stdout.contains("can't be reached"), "{finished:?}");
    });
}

#[test]
fn a_remote_shell_that_fails_before_the_hub_misses_its_host_costs_only_that_hosts_ranks() {
    let program = program(|| -> Result<()> {
        let world = ready()?;
        let error = world.recv::<u8>(2, 0).wait().unwrap_err();
        assert!(error.to_string().contains("was lost with the remote shell"), "{error}");
        assert_eq!(world.agree().wait()?, [0, 1]);
        world.shutdown().wait()
    });
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let folder = tempfile::tempdir().unwrap();
    let cue = folder.path().join("cue");
    let shell = r#"exec 3<&0; "$@" <&3 & until [ -e "$CUE" ]; do sleep 0.05; done; exit 1"#;
    let rsh = format!("sh -c '{shell}' sh {}", cluster.rsh());
    let mut job = cluster.launch(&rsh, "--keep-going --hosts 10.77.0.1:2,10.77.0.3");
    let mut job = start(job.args(&program).env("CUE", &cue));
    let pids = job.pids(3);
    fs::write(cue, "").unwrap();
    let finished = job.finish();
    assert!(finished.status.success(), "{finished:?}");
    eventually("that host's rank ends", || is_gone(pids[2]));
}
