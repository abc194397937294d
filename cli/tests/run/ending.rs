//! However a job ends, the first cause is given once and no rank is left.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{env, panic, process, thread};

use rankwire::op::Sum;
use rankwire_test_support::process::*;
use rustix::process::{Resource, Rlimit, Signal, kill_process, kill_process_group, setrlimit};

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
    let mut job = start(&mut run("-n 2 --grace 1s", &stubborn));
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
    let mut nohup = command(&words(&["nohup", *RANKWIRE, "run", "-n", "2"]));
    let mut job = start(nohup.args(&program).env("RANKWIRE_LIVENESS_TIMEOUT", "2s"));
    job.pids(2);
    job.signal(Signal::HUP);
    kill_process_group(job.pid(), Signal::STOP).unwrap();
    thread::sleep(Duration::from_secs(3));
    kill_process_group(job.pid(), Signal::CONT).unwrap();
    assert_eq!(job.finish().lines().len(), 2);
}

#[test]
fn the_rank_that_makes_one_collective_too_many_is_named_first() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        for _ in 0..1 + usize::from(world.rank() == 0) {
            world.allreduce(vec![1], Sum).wait().unwrap_or_else(|error| match env::var("THEN") {
                Ok(_) => panic!("{error}"),
                Err(_) => process::exit(3),
            });
        }
        world.shutdown().wait()
    });
    for options in ["-n 2", "-n 4", "-n 4 -x THEN=panic"] {
        let finished = finish(&mut run(options, &program));
        finished.assert_verdict(&["rankwire: rank 0 (", "allreduce failed: rank"]);
        assert!(matches!(finished.status.code(), Some(3 | 101)), "{finished:?}");
    }
}

#[test]
fn an_abort_long_after_a_caught_panic_is_the_cause() {
    let program = program::<()>(|| {
        let _world = rankwire::init().wait().unwrap();
        assert!(panic::catch_unwind(|| panic!("harmless")).is_err());
        thread::sleep(Duration::from_secs(2));
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        process::abort()
    });
    let finished = finish(&mut run("-n 1", &program));
    finished.assert_verdict(&["rank 0 ("]);
    assert!(finished.stderr.ends_with(") was killed by SIGABRT\n"), "{finished:?}");
}

/// Rank 0 leaves and then works on, rank 1 fails, and rank 2 is busy.
pub fn fail_beside_a_finished_rank(work: Duration) -> rankwire::Result<()> {
    let world = ready()?;
    match world.rank() {
        0 => {
            drop(world);
            thread::sleep(work);
            println!("results");
        }
        1 => {
            // It fails once rank 0 is leaving.
            assert!(world.recv::<u8>(0, 0).wait().is_err());
            thread::sleep(Duration::from_secs(1));
            process::exit(6);
        }
        _ => thread::sleep(Duration::from_secs(600)),
    }
    Ok(())
}

#[test]
fn a_finished_rank_outlives_a_failure_but_not_an_interrupt() {
    let program = program(|| fail_beside_a_finished_rank(Duration::from_secs(600)));
    let mut job = start(&mut run("-n 3", &program));
    let pids = job.pids(3);
    eventually("the busy rank is killed", || is_gone(pids[2]));
    eventually("the launcher says why it stays", || job.errors().contains("Waiting for rank 0 ("));
    assert!(!is_gone(pids[0]));
    job.signal(Signal::INT);
    job.finish().assert_verdict(&["rank 1 (", "exited with status 6"]);
}
