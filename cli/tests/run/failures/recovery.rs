//! `agree`, `shrink` and `--keep-going`.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{process, thread};

use clap::Parser;
use rankwire::op::Sum;
use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, ErrorKind, Result};
use rankwire_test_support::process::*;
use rustix::process::{Signal, getpid, kill_process};

use super::deaths::assert_only_these_failed;
use super::{LARGE, die};

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../../examples/survivors/main.rs"]
mod survivors;

/// The places in [`steps`] where a rank may die.
const POINTS: usize = 8;

/// Runs steps until `doomed` are gone. Each dies at its point, the second only after a first death.
/// Prints each step that was agreed on.
fn steps(mut ranks: Communicator, doomed: [(usize, usize); 2]) -> Result<()> {
    let (own, size) = (ranks.rank(), ranks.size());
    let at = |point| {
        if doomed.contains(&(own, point)) {
            die()
        }
    };
    let step = |ranks: &Communicator| -> Result<_> {
        let (rank, size) = (ranks.rank(), ranks.size());
        at(0);
        let sum = ranks.allreduce(vec![own; LARGE / 32], Sum);
        at(1);
        let (sum, twin) = (sum.wait()?[0], ranks.duplicate());
        at(2);
        let twin = twin.wait()?;
        let send = twin.send((rank + 1) % size, 0, vec![0_u8; LARGE]);
        at(3);
        twin.recv::<u8>((rank + size - 1) % size, 0).wait()?;
        send.wait()?;
        let agreement = ranks.agree();
        at(4);
        Ok((sum, agreement.wait()?))
    };
    while ranks.size() > size - 2 {
        match step(&ranks) {
            Ok(agreed) => println!("agreed {agreed:?}"),
            Err(_) => {
                at(5);
                let shrink = ranks.shrink();
                at(6);
                ranks = shrink.wait()?;
                at(7);
                println!("agreed {} ranks", ranks.size());
            }
        }
    }
    let alive: usize = (0..size).filter(|&rank| doomed.iter().all(|it| it.0 != rank)).sum();
    assert_eq!(step(&ranks)?, (alive, (0..size - 2).collect()));
    ranks.shutdown().wait()
}

#[test]
fn survivors_agree_on_every_step_wherever_two_ranks_die() {
    let pairs = (0..5).flat_map(|first| (first..POINTS).map(move |second| (first, second)));
    for (index, (first, second)) in pairs.enumerate() {
        let doomed = [(index % 5, first), ((index + 1 + index % 3) % 5, second)];
        Ranks::new(5).transport(TRANSPORTS[index % TRANSPORTS.len()]).observe(
            |world| steps(world, doomed),
            |endings| {
                assert_only_these_failed(endings, &doomed.map(|(rank, _)| rank));
                let survivors = endings.iter().filter(|ending| ending.success());
                let histories: BTreeSet<_> = survivors.map(|ending| ending.stdout()).collect();
                assert_eq!(histories.len(), 1, "{doomed:?}: {histories:?}");
            },
        );
    }
}

#[test]
fn a_shrink_frees_ranks_that_wait_only_for_live_ones() {
    let body = |world: Communicator| -> Result<()> {
        let living = world.split((world.rank() != 5).then_some(0), 0).wait()?;
        world.agree().wait()?;
        let Some(living) = living else { die() };
        let stuck = match world.rank() {
            0 => world.recv::<u8>(5, 0).wait().map(drop),
            1 => world.recv::<u8>(0, 0).wait().map(drop),
            2 => living.send(0, 0, vec![0_u8; LARGE]).wait().map(drop),
            3 => living.broadcast(3, vec![0_u8; LARGE]).wait().map(drop),
            _ => living.agree().wait().map(drop),
        };
        let (error, is_direct) = (stuck.unwrap_err(), world.rank() == 0);
        assert_eq!(error.kind(), if is_direct { ErrorKind::PeerDied } else { ErrorKind::Revoked });
        let shrunk = world.shrink().wait()?;
        assert_eq!((shrunk.rank(), shrunk.size()), (world.rank(), 5));
        let late = [world.send_slice(0, 0, &[0_u8]), living.barrier().wait()];
        assert_eq!(late.map(|result| result.unwrap_err().kind()), [ErrorKind::Revoked; 2]);
        assert_eq!(shrunk.allreduce_scalar(1, Sum)?, 5);
        shrunk.shutdown().wait()
    };
    for transport in TRANSPORTS {
        Ranks::new(6).transport(transport).observe(body, |all| assert_only_these_failed(all, &[5]));
    }
}

#[test]
fn a_shrink_recalls_a_dropped_send_whose_communicator_is_freed() {
    for shrinks_the_parent in [true, false] {
        Ranks::new(2).run(move |world| -> Result<()> {
            let twin = world.duplicate().wait()?;
            let kept = match world.rank() {
                0 => Some(twin),
                _ => {
                    drop((twin.send(0, 0, vec![0_u8; LARGE]), twin));
                    None
                }
            };
            world.agree().wait()?;
            let ranks = if shrinks_the_parent { world.shrink().wait()? } else { world };
            if let Some(twin) = kept.as_ref().filter(|_| !shrinks_the_parent) {
                assert_eq!(twin.shrink().wait()?.size(), 1);
            }
            // Only from here on does rank 0 decline the message by itself.
            ranks.agree().wait()?;
            ranks.shutdown().wait()
        });
    }
}

#[test]
fn a_death_that_was_dealt_with_does_not_hide_a_later_unseen_failure() {
    let body = |world: Communicator| -> Result<()> {
        let twin = world.duplicate().wait()?;
        let send_twice = |ranks: &Communicator, to| {
            drop(ranks.send(to, 0, vec![0_u8; LARGE]));
            ranks.send(to, 0, vec![0_u8; LARGE]).wait().unwrap_err().kind()
        };
        world.agree().wait()?;
        match world.rank() {
            0 => {
                assert_eq!(send_twice(&world, 2), ErrorKind::PeerDied);
                assert_eq!(send_twice(&twin, 1), ErrorKind::PeerLeft);
            }
            1 => drop(twin),
            _ => die(),
        }
        assert_eq!(world.agree().wait()?, [0, 1]);
        let is_sender = world.rank() == 0;
        let unseen = world.shutdown().wait().err().map(|error| error.kind());
        assert_eq!(unseen, is_sender.then_some(ErrorKind::PeerLeft));
        Ok(())
    };
    Ranks::new(3).observe(body, |all| assert_only_these_failed(all, &[2]));
}

#[test]
fn ranks_that_leave_or_free_the_communicator_are_not_waited_for() {
    Ranks::new(6).run(|world| -> Result<()> {
        let half = world.split(Some(world.rank() as u64 % 2), 0).wait()?.unwrap();
        match world.rank() {
            0 => return Ok(()),
            3 => drop(half),
            rank => assert_eq!(half.agree().wait()?, if rank % 2 == 0 { [1, 2] } else { [0, 2] }),
        }
        assert_eq!(world.agree().wait()?, [1, 2, 3, 4, 5]);
        Ok(())
    });
}

#[test]
fn a_program_that_is_alone_can_agree_and_shrink() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        assert_eq!(world.agree().wait()?, [0]);
        let shrunk = world.shrink().wait()?;
        assert_eq!(world.barrier().wait().unwrap_err().kind(), ErrorKind::Revoked);
        println!("{}", shrunk.allreduce_scalar(4, Sum)?);
        shrunk.shutdown().wait()
    });
    assert_eq!(finish(&mut command(&program)).lines(), ["4"]);
}

#[test]
fn the_example_finishes_with_keep_going_and_fails_without() {
    let program = program(|| {
        let options = survivors::Options::parse_from(["survivors", "--kill", "0@3,2@3,4@7"]);
        survivors::run(rankwire::init().wait()?, &options)
    });
    let finished = finish(&mut run("-n 5 --keep-going", &program));
    assert_eq!(finished.lines()[0], "checked: 9592 primes, finished by 2 ranks");
    let deaths = finished.stderr.matches("was killed by SIGKILL; the others keep going");
    assert_eq!(deaths.count(), 3, "{finished:?}");
    finish(&mut run("-n 5", &program)).assert_verdict(&["was killed by SIGKILL"]);
}

#[test]
fn keep_going_outlasts_the_grace_but_a_death_that_nobody_dealt_with_fails_the_job() {
    let program = program(|| {
        let world = rankwire::init().wait().unwrap();
        if world.rank() == 1 {
            process::exit(7);
        }
        thread::sleep(Duration::from_millis(2500));
        println!("still here");
    });
    let finished = finish(&mut run("-n 2 --keep-going", &program));
    assert!(finished.stdout.contains("still here"), "{finished:?}");
    assert_eq!(finished.status.code(), Some(7));
}

#[test]
fn a_rank_that_stays_stopped_is_left_out_and_killed_at_the_end() {
    let program = program(|| {
        let world = ready()?;
        if world.rank() == 0 {
            kill_process(getpid(), Signal::STOP).unwrap();
            // The signal may take a moment to reach this thread.
            thread::sleep(Duration::from_secs(600));
        }
        assert_eq!(world.agree().wait()?, [1, 2]);
        world.shutdown().wait()
    });
    let mut job = start(run("-n 3 --keep-going", &program).env("RANKWIRE_LIVENESS_TIMEOUT", "2s"));
    let finished = job.finish();
    assert!(finished.status.success() && finished.stderr.contains("no heartbeat"), "{finished:?}");
    assert!(job.pids(3).into_iter().all(is_gone));
}

#[test]
fn an_interrupt_ends_a_job_that_keeps_going() {
    let stubborn = script("trap '' TERM; echo pid $RANKWIRE_RANK $$; exec sleep 600");
    let mut job = start(&mut run("-n 2 --keep-going", &stubborn));
    job.pids(2);
    job.signal(Signal::TERM);
    job.finish().assert_verdict(&["interrupted by SIGTERM"]);
}
