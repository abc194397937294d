//! Signals that ask the ranks for a checkpoint.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{env, fs, thread};

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

/// Rank 1 catches no user signal. After `SIGTERM`, all work for longer than a failing job may.
fn checkpoint() -> rankwire::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let rank = env::var("RANKWIRE_RANK").unwrap();
    let kinds = [SignalKind::user_defined1(), SignalKind::user_defined2(), SignalKind::terminate()];
    let kinds = &kinds[if rank == "1" { 2 } else { 0 }..];
    let catchers = Vec::from_iter(kinds.iter().map(|&kind| (kind, signal(kind).unwrap())));
    let world = ready()?;
    for (kind, mut catcher) in catchers {
        runtime.block_on(catcher.recv());
        eprintln!("{rank} got {}", kind.as_raw_value());
    }
    thread::sleep(Duration::from_secs(3));
    world.barrier().wait()?;
    println!("saved");
    world.shutdown().wait()
}

/// Behind a script that catches nothing.
fn wrapped(program: &[String]) -> Vec<String> {
    [&script(r#""$@"; true"#)[..], &["sh".into()], program].concat()
}

fn await_all(job: &Running, ranks: &[usize], signal: Signal) {
    let has = |rank| job.errors().contains(&format!("{rank} got {}\n", signal.as_raw()));
    eventually("the ranks have the signal", || ranks.iter().all(has));
}

#[test]
fn user_signals_reach_the_ranks_that_catch_them_and_sigterm_leaves_time() {
    let program = program(checkpoint);
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    let mut job = start(&mut cluster.run(3, &[1, 2], &wrapped(&program)));
    job.pids(3);
    for signal in [Signal::USR1, Signal::USR2] {
        job.signal(signal);
        await_all(&job, &[0, 2], signal);
    }
    job.signal(Signal::TERM);
    job.signal(Signal::TERM);
    let finished = job.finish();
    assert_eq!(finished.stdout.matches("saved\n").count(), 3, "{finished:?}");
    finished.assert_verdict(&["interrupted by SIGTERM"]);
    assert_eq!(finished.status.signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn an_agent_outlasts_the_signals_that_a_scheduler_sends_to_every_process() {
    let program = program(checkpoint);
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    let mut job = start(&mut cluster.run(2, &[1, 2], &program));
    let status = fs::read_to_string(format!("/proc/{}/status", job.pids(2)[1].as_raw_pid()));
    let status = status.unwrap();
    let agent = status.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap();
    let agent = Pid::from_raw(agent.parse().unwrap()).unwrap();
    for signal in [Signal::USR1, Signal::USR2] {
        kill_process(agent, signal).unwrap();
        await_all(&job, &[0], signal);
    }
    kill_process(agent, Signal::TERM).unwrap();
    await_all(&job, &[1], Signal::TERM);
    job.signal(Signal::TERM);
    let finished = job.finish();
    assert_eq!(finished.stdout.matches("saved\n").count(), 2, "{finished:?}");
}
