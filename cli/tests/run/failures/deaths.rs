//! What the others hear of a death, and how soon.

use std::process;
use std::time::Duration;

use rankwire::testing::{Ending, Ranks, TRANSPORTS};
use rankwire::{Communicator, ErrorKind, Result};
use rankwire_test_support::process::*;

use super::{LARGE, die, stamp, times};

#[track_caller]
pub fn assert_only_these_failed(endings: &[Ending], failed: &[usize]) {
    for (rank, ending) in endings.iter().enumerate() {
        assert_eq!(ending.success(), !failed.contains(&rank), "rank {rank}: {}", ending.stderr());
    }
}

#[test]
fn a_kill_is_known_within_a_second_on_every_transport_and_printed_once() {
    // Rank 2 has never talked to the one that dies.
    let program = program(|| {
        let world = rankwire::init().wait()?;
        match world.rank() {
            0 => {
                world.recv::<u8>(1, 0).wait()?;
                stamp("killed");
                die()
            }
            1 => {
                world.recv::<u8>(2, 0).wait()?;
                world.send_slice::<u8>(0, 0, &[])?;
            }
            _ => world.send_slice::<u8>(1, 0, &[])?,
        }
        let error = world.recv::<u8>(0, 0).wait().unwrap_err();
        stamp("known");
        assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(0)), "{error}");
        Result::<()>::Err(error)
    });
    for transport in TRANSPORTS {
        let delay = || {
            let finished = finish(&mut run(&format!("-n 3 --transport {transport}"), &program));
            finished.assert_verdict(&["rank 0 (", "was killed by SIGKILL"]);
            let known = times(&finished.stdout, "known");
            assert_eq!(known.len(), 2, "{finished:?}");
            let delay = known[0].max(known[1]) - times(&finished.stdout, "killed")[0];
            println!("{transport}: {delay:?}");
            delay
        };
        // A busy machine may hold up one try.
        assert!((0..3).any(|_| delay() < Duration::from_secs(1)), "{transport}");
    }
}

#[test]
fn a_failing_exit_is_a_death_and_never_a_leaving_and_its_last_message_arrives() {
    let body = |world: Communicator| -> Result<()> {
        world.barrier().wait()?;
        if world.rank() == 0 {
            world.recv::<u8>(1, 1).wait()?;
            world.send_slice(1, 2, &[7_u8])?;
            process::exit(3);
        }
        let (receive, send) = (world.recv::<u8>(0, 0), world.send(0, 0, vec![0_u8; LARGE]));
        let barrier = world.barrier();
        world.send_slice::<u8>(0, 1, &[])?;
        for error in [receive.wait().err(), send.wait().err(), barrier.wait().err()] {
            let error = error.unwrap();
            assert_eq!(error.kind(), ErrorKind::PeerDied, "{error}");
            assert!(error.to_string().ends_with("exited with status 3"), "{error}");
        }
        assert_eq!(world.recv::<u8>(0, 2).wait()?.data, [7]);
        Ok(())
    };
    for transport in TRANSPORTS {
        Ranks::new(2).transport(transport).observe(body, |all| assert_only_these_failed(all, &[0]));
    }
}

#[test]
fn a_failed_collective_does_not_wait_for_a_live_rank_that_never_calls_it() {
    let body = |world: Communicator| -> Result<()> {
        match world.rank() {
            0 => {
                // Its large blocks are announced to ranks 1 and 2, and neither will take them.
                let scatter = world.alltoall(vec![1_u8; 3 * LARGE], vec![0; 3 * LARGE]);
                world.send_slice::<u8>(2, 0, &[])?;
                assert_eq!(scatter.wait().unwrap_err().peer(), Some(2));
                world.send_slice::<u8>(1, 0, &[])
            }
            1 => world.recv::<u8>(0, 0).wait().map(drop),
            _ => world.recv::<u8>(0, 0).wait().map(|_| die()),
        }
    };
    for transport in TRANSPORTS {
        Ranks::new(3).transport(transport).observe(body, |all| assert_only_these_failed(all, &[2]));
    }
}
