//! What the ranks do, and what they print if all is well.

use std::time::Duration;
use std::{env, process, thread};

use rankwire::op::Sum;
use rankwire::{Communicator, ErrorKind, Result};
use rustix::process::{Signal, getpid, kill_process};

pub const SUM_OF_THREE: [&str; 3] = ["0 of 3 got 3", "1 of 3 got 3", "2 of 3 got 3"];
pub const ZERO_LEFT: [&str; 2] = ["1 saw PeerLeft", "2 saw PeerLeft"];
pub const ZERO_DIED: [&str; 2] = ["1 saw PeerDied", "2 saw PeerDied"];

pub fn sum(world: Communicator) -> Result<()> {
    let total = world.allreduce_scalar(world.rank(), Sum)?;
    println!("{} of {} got {total}", world.rank(), world.size());
    world.shutdown().wait()
}

/// Three ranks act as the variable `ACT` says.
pub fn act() -> Result<()> {
    let act = env::var("ACT").unwrap_or_default();
    if act == "one-stays-away" && env::var("PMI_RANK").as_deref() == Ok("1") {
        thread::sleep(Duration::from_secs(3));
        process::exit(0);
    }
    let world = rankwire::init().wait()?;
    match (act.as_str(), world.rank()) {
        ("", _) => sum(world),
        ("zero-leaves", 0) => Ok(()),
        ("zero-dies", 0) => {
            // The others have started once this has arrived.
            (1..3).try_for_each(|rank| world.recv::<u8>(rank, 0).wait().map(drop))?;
            kill_process(getpid(), Signal::KILL).unwrap();
            unreachable!()
        }
        ("zero-dies", _) => {
            world.send_slice(0, 0, &[0_u8])?;
            outlive_rank_zero(&world)
        }
        _ => outlive_rank_zero(&world),
    }
}

/// Ranks 1 and 2 hear of rank 0's end, go on talking, and rank 2 then hears that rank 1 has left.
fn outlive_rank_zero(world: &Communicator) -> Result<()> {
    let error = world.recv::<u8>(0, 0).wait().unwrap_err();
    assert_eq!(error.peer(), Some(0), "{error}");
    // Long enough for rank 0's process to end, if nothing holds it.
    thread::sleep(Duration::from_millis(300));
    let (other, mut got) = (3 - world.rank(), [0]);
    world.send_recv_slice(other, 1, &[world.rank()], other, 1, &mut got)?;
    assert_eq!(got, [other]);
    if world.rank() == 2 {
        assert_eq!(world.recv::<u8>(1, 2).wait().unwrap_err().kind(), ErrorKind::PeerLeft);
    }
    println!("{} saw {:?}", world.rank(), error.kind());
    Ok(())
}

/// The ranks' own lines, sorted. Other launchers mix them up with the test runner's.
pub fn said(stdout: &str) -> Vec<&str> {
    let mut lines: Vec<_> = stdout.lines().collect();
    lines.retain(|line| line.contains(" got ") || line.contains(" saw "));
    lines.sort_unstable();
    lines
}

#[track_caller]
pub fn assert_says(command: &mut process::Command, lines: &[&str]) {
    let finished = rankwire_test_support::process::finish(command);
    assert!(finished.status.success() && said(&finished.stdout) == lines, "{finished:?}");
}

#[track_caller]
pub fn assert_fails(command: &mut process::Command, hint: &str) {
    let finished = rankwire_test_support::process::finish(command);
    assert!(!finished.status.success() && finished.stderr.contains(hint), "{finished:?}");
    assert_eq!(said(&finished.stdout), [""; 0]);
}
