//! Ranks that end early, well or badly.

use std::error::Error;
use std::time::Duration;

use rankwire::testing::{Ending, Ranks};
use rankwire::{Communicator, ErrorKind, Result, Source};
use rustix::process::{Signal, getpid, kill_process};

use crate::{LARGE, pattern};

type Outcome = Result<(), Box<dyn Error>>;

#[track_caller]
fn assert_succeeded<'a>(endings: impl IntoIterator<Item = &'a Ending>) {
    for ending in endings {
        assert!(ending.success(), "{}", ending.stderr());
    }
}

/// Rank 2 ends while the others wait for it in every way. Rank 1 has never talked to it.
fn wait_for_the_doomed(world: Communicator, end: fn() -> Outcome) -> Outcome {
    match world.rank() {
        2 => {
            world.recv::<u8>(0, 1).wait()?;
            return end();
        }
        0 => {
            world.recv::<u8>(1, 1).wait()?;
            let send = world.send(2, 0, pattern(0, LARGE));
            let barrier = world.barrier();
            world.send_slice::<u8>(2, 1, &[])?;
            let error = send.wait().unwrap_err();
            assert_eq!(error.peer(), Some(2), "{error}");
            assert!(error.into_buffer() == Some(pattern(0, LARGE)));
            assert_eq!(barrier.wait().unwrap_err().peer(), Some(2));
        }
        _ => {
            let receives = [world.recv::<u8>(2, 0), world.recv::<u8>(Source::Any, 7)];
            world.send_slice::<u8>(0, 1, &[])?;
            for error in receives.map(|receive| receive.wait().unwrap_err()) {
                let name = format!("rank 2 ({})", world.host(2));
                assert!(error.peer() == Some(2) && error.to_string().contains(&name), "{error}");
            }
        }
    }
    let (other, mut theirs) = (1 - world.rank(), [0]);
    world.send_recv_slice(other, 3, &[world.rank()], other, 3, &mut theirs)?;
    assert_eq!(theirs, [other], "the survivors can still talk");
    let error = world.shutdown().wait().unwrap_err();
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(2)), "{error}");
    Ok(())
}

#[test]
fn a_rank_that_dies_in_any_way_fails_what_needs_it_by_name() {
    let ends: [fn() -> Outcome; 4] = [
        || Ok(kill_process(getpid(), Signal::KILL)?),
        || panic!("on purpose"),
        || Err("an early return".into()),
        || std::process::exit(3),
    ];
    for transport in rankwire_test_support::transports() {
        for end in ends {
            Ranks::new(3).transport(transport).observe(
                |world| wait_for_the_doomed(world, end),
                |endings| {
                    assert_succeeded(&endings[..2]);
                    assert!(!endings[2].success());
                },
            );
        }
    }
}

#[test]
fn a_rank_that_returns_or_exits_at_once_still_delivers() {
    let last_words = |world: Communicator, exit: bool| -> Outcome {
        world.barrier().wait()?;
        for len in [8, 8, 4 * LARGE, 30_000] {
            if world.rank() == 0 {
                drop(world.send(1, 0, pattern(len, len)));
            } else if world.rank() == 1 {
                std::thread::sleep(Duration::from_millis(30));
                assert!(world.recv::<u8>(0, 0).wait()?.data == pattern(len, len));
            }
        }
        if exit { std::process::exit(0) } else { Ok(()) }
    };
    for transport in rankwire_test_support::transports() {
        for exit in [false, true] {
            let ranks = Ranks::new(3).transport(transport);
            ranks.observe(|world| last_words(world, exit), |endings| assert_succeeded(endings));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_sender_stopped_in_mid_message_holds_up_nobody_else() {
    for transport in rankwire_test_support::transports() {
        Ranks::new(3).transport(transport).run(|world| -> Outcome {
            match world.rank() {
                1 => return Ok(world.send_slice(0, 0, &pattern(1, 64 * LARGE))?),
                2 => {
                    let send = world.send(0, 0, pattern(2, 32 * LARGE));
                    world.send_slice(0, 1, &[std::process::id()])?;
                    send.wait()?;
                    // However quickly the message goes, this rank must be there to be stopped.
                    return Ok(world.send_sync_slice::<u8>(0, 2, &[])?);
                }
                _ => {}
            }
            let pid = world.recv::<u32>(2, 1).wait()?.data[0];
            let held_up = world.recv::<u8>(2, 0);
            let stopped = rankwire_test_support::Stopped::new(pid);
            let running = world.recv::<u8>(1, 0).wait();
            drop(stopped);
            assert!(running?.data == pattern(1, 64 * LARGE));
            assert!(held_up.wait()?.data == pattern(2, 32 * LARGE));
            Ok(world.recv::<u8>(2, 2).wait().map(drop)?)
        });
    }
}
