//! However a job ends, the first cause is given once and no rank is left.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use rustix::process::{Signal, kill_process, kill_process_group};

use crate::support::*;

#[test]
fn the_first_cause_is_given_and_busy_survivors_are_killed() {
    let program = program(|| {
        let world = ready().unwrap();
        match world.rank() {
            0 => thread::sleep(Duration::from_secs(600)),
            2 => panic!("the mesh is inverted"),
            _ => drop(world.recv::<u8>(2, 0).wait().unwrap()),
        }
    });
    let mut job = start(command(&program).env("RANKWIRE_RANKS", "4"));
    let finished = job.finish();
    finished.assert_verdict(&["rank 2 (", "panicked at", "the mesh is inverted"]);
    assert_eq!(finished.status.code(), Some(101));
    assert!(job.pids(4).into_iter().all(is_gone));
}

#[test]
fn a_rank_that_returns_an_error_is_blamed_though_it_exits_last() {
    let program = program(|| {
        let world = rankwire::init().wait().unwrap();
        // Connected peers hear of the leaving before the launcher does.
        world.barrier().wait().unwrap();
        if world.rank() == 1 {
            drop(world);
            thread::sleep(Duration::from_millis(200));
            return Err("no input".to_owned());
        }
        world.recv::<u8>(1, 0).wait().map(drop).map_err(|error| error.to_string())
    });
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    finish(&mut run("-n 3", &program))
        .assert_verdict(&[&format!("rankwire: rank 1 ({host}) exited with status 1")]);
}

#[test]
fn a_rank_that_leaves_too_soon_is_named_first() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        world.barrier().wait()?;
        if world.rank() == 1 { Ok(()) } else { world.recv::<u8>(1, 0).wait().map(drop) }
    });
    finish(&mut run("-n 3", &program)).assert_verdict(&["rankwire: rank 1 (", "left the job, and"]);
}

#[test]
fn a_killed_rank_gives_the_job_its_status() {
    let program = program(wait_for_ever);
    let mut job = start(&mut run("-n 3", &program));
    kill_process(job.pids(3)[1], Signal::KILL).unwrap();
    let finished = job.finish();
    finished.assert_verdict(&["rank 1 (", "was killed by SIGKILL"]);
    assert_eq!(finished.status.code(), Some(137));
}

#[test]
fn an_interrupt_ends_ranks_and_their_children_even_if_they_ignore_it() {
    let stubborn = script("trap '' TERM; sleep 600 & echo pid $RANKWIRE_RANK $!; wait");
    let mut job = start(&mut run("-n 2", &stubborn));
    let pids = job.pids(2);
    job.signal(Signal::TERM);
    let finished = job.finish();
    finished.assert_verdict(&["interrupted by SIGTERM"]);
    assert_eq!(finished.status.signal(), Some(Signal::TERM.as_raw()));
    eventually("the ranks' children end", || pids.iter().copied().all(is_gone));
}

#[test]
fn a_killed_launcher_leaves_no_rank_even_behind_a_script() {
    let program = program(|| ready().map(|_world| thread::sleep(Duration::from_secs(600))));
    let wrapper = script(r#"[ $RANKWIRE_RANK = 0 ] && exec "$@"; "$@"; true"#);
    let mut job = start(run("-n 2", &wrapper).arg("sh").args(&program));
    let pids = job.pids(2);
    job.signal(Signal::KILL);
    job.finish();
    eventually("the ranks end", || pids.iter().copied().all(is_gone));
}

#[test]
fn a_hangup_under_nohup_and_a_long_suspension_are_survived() {
    let program = program(|| {
        let world = ready()?;
        thread::sleep(Duration::from_secs(4));
        world.shutdown().wait()
    });
    let mut nohup = command(&words(&["nohup", RANKWIRE, "run", "-n", "2"]));
    let mut job = start(nohup.args(&program).env("RANKWIRE_LIVENESS_TIMEOUT", "2s"));
    job.pids(2);
    job.signal(Signal::HUP);
    kill_process_group(job.pid(), Signal::STOP).unwrap();
    thread::sleep(Duration::from_secs(3));
    kill_process_group(job.pid(), Signal::CONT).unwrap();
    assert_eq!(job.finish().lines().len(), 2);
}
