//! A job that is stuck says who waits for whom.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use rankwire::{Result, Source};
use rankwire_test_support::Stopped;
use rankwire_test_support::process::*;
use rustix::process::{Signal, kill_process_group};

use super::LARGE;

/// Asks, and returns the answer with this host's name left out.
fn inquire(job: &Running, last_line: &str) -> String {
    let before = job.errors().len();
    job.signal(Signal::USR1);
    eventually("the job explains itself", || job.errors()[before..].contains(last_line));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    job.errors()[before..].replace(&format!(" ({host})"), "")
}

fn park() -> Result<()> {
    println!("pid {} {}", std::env::var("RANKWIRE_RANK").unwrap(), std::process::id());
    thread::sleep(Duration::from_secs(600));
    Ok(())
}

#[test]
fn a_signal_shows_cycles_unmatched_messages_and_silent_ranks_and_ends_nothing() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        match world.rank() {
            0 => {
                let _pending = (world.send(1, 5, vec![0_u8; LARGE]), world.recv::<u8>(3, 0));
                world.send_sync_slice::<u8>(1, 9, &[])?;
                park()
            }
            1 => {
                let _pending = [world.recv::<u8>(0, 6), world.recv::<u8>(0, 6)];
                world.recv::<u8>(0, 9).wait()?;
                park()
            }
            2 => {
                let _pending = world.recv::<u8>(Source::Any, 1);
                park()
            }
            _ => park(),
        }
    });
    let mut job = start(&mut run("-n 5", &program));
    let stopped = Stopped::new(job.pids(5)[4].as_raw_pid() as u32);
    let expected = "\
Who waits for whom:
  cycle: rank 0 -> 1 -> 0
  no answer, so stopped or cut off: rank 4
  waited for, with nothing pending: rank 3
Rank 0:
  1 receive with tag 0: waiting for rank 3
  1 send with tag 5: waiting for rank 1
Rank 1:
  2 receives with tag 6: waiting for rank 0
  unmatched: 1 message from rank 0 with tag 5 (1048576 bytes)
Rank 2:
  1 receive from any rank with tag 1
";
    assert_eq!(inquire(&job, "any rank with tag 1\n"), expected);
    drop(stopped);
    assert!(inquire(&job, "any rank with tag 1\n").contains("  nothing pending: rank 4\n"));
    job.signal(Signal::TERM);
    job.finish().assert_verdict(&["interrupted by SIGTERM"]);
}

#[test]
fn ranks_in_a_collective_wait_for_the_one_that_is_not() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let _receive = (world.rank() == 2).then(|| world.recv::<u8>(3, 0));
        let _calls = (world.rank() != 2).then(|| (world.barrier(), world.agree()));
        park()
    });
    let mut job = start(&mut run("-n 6", &program));
    job.pids(6);
    let text = inquire(&job, "Rank 5");
    assert_eq!(text.matches("  barrier, collective 1: waiting for rank 2\n").count(), 5, "{text}");
    assert_eq!(text.matches("  agree: waiting for rank 2\n").count(), 5, "{text}");
    assert_eq!(text.matches("cycle").count(), 1, "{text}");
    assert!(text.contains("cycle: rank 2 -> 3 -> 2\n"), "{text}");
    job.signal(Signal::TERM);
    job.finish();
}

#[test]
fn the_explanation_stays_short_for_many_ranks_and_operations() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let next = (world.rank() + 1) % world.size();
        let _receives: Vec<_> = (0..2000).map(|tag| world.recv::<u8>(next, tag)).collect();
        (5000..5500).try_for_each(|tag| world.send_slice(next, tag, &[0_u8]))?;
        world.send_recv_slice::<u8, u8>(next, 9000, &[], Source::Any, 9000, &mut [])?;
        park()
    });
    let mut job = start(&mut run("-n 20", &program));
    job.pids(20);
    let text = inquire(&job, "Not shown: ranks 16, 17, 18, 19\n");
    for part in ["15 -> (4 more) -> 0\n", "1995 other operations", "495 other messages"] {
        assert!(text.contains(part), "{text}");
    }
    assert!(text.lines().count() < 16 * 14, "{text}");
    job.signal(Signal::TERM);
    job.finish();
}

#[test]
fn the_timeout_explains_and_ends_the_job() {
    let program = program(wait_for_ever);
    let finished = finish(&mut run("-n 2 --timeout 3s", &program));
    finished.assert_verdict(&["the timeout of 3s passed with ranks 0, 1 still running"]);
    assert!(finished.stderr.contains("cycle: rank 0 -> 1 -> 0"), "{finished:?}");
    assert_eq!(finished.status.code(), Some(124));

    let finished = finish(&mut run("-n 2 --keep-going --timeout 1", &words(&["sleep", "600"])));
    assert!(finished.stderr.contains("not yet in init: ranks 0, 1"), "{finished:?}");
    assert_eq!(finished.status.code(), Some(124));
    assert!(finish(&mut run("-n 2 --timeout 1h", &words(&["true"]))).status.success());
    for bad in ["0", "soon", "1.5.s"] {
        let finished = finish(&mut run(&format!("-n 1 --timeout {bad}"), &words(&["true"])));
        assert!(finished.stderr.contains("such as 500ms"), "{finished:?}");
    }
}

#[test]
fn a_lasting_cycle_is_told_once_and_again_on_a_terminals_interrupt() {
    let program = program(|| {
        let world = ready()?;
        let next = (world.rank() + 1) % world.size();
        match world.rank() {
            0 => world.recv::<u8>(next, 0).wait().map(drop),
            1 => world.send_slice(next, 0, &vec![0_u8; LARGE]),
            _ => {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                runtime.block_on(world.recv::<u8>(next, 0)).map(drop)
            }
        }
    });
    let cycle = "cycle: rank 0 -> 1 -> 2 -> 0\n";
    let mut job = start(&mut run("-n 3", &program));
    let pids = job.pids(3);
    eventually("the cycle is told", || job.errors().contains(cycle));
    thread::sleep(Duration::from_secs(1));
    assert!(!pids.into_iter().any(is_gone));
    kill_process_group(job.pid(), Signal::INT).unwrap();
    let finished = job.finish();
    assert_eq!(finished.stderr.matches(cycle).count(), 2, "{finished:?}");
    assert_eq!(finished.status.signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn an_interrupt_of_the_launcher_alone_explains_before_it_ends_the_job() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let _receive = world.recv::<u8>(1 - world.rank(), 0);
        park()
    });
    let mut job = start(&mut run("-n 2", &program));
    job.pids(2);
    job.signal(Signal::INT);
    let finished = job.finish();
    finished.assert_verdict(&["interrupted by SIGINT"]);
    assert!(finished.stderr.contains("cycle: rank 0 -> 1 -> 0\n"), "{finished:?}");
}
