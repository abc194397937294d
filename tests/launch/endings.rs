//! What ranks hear over the control channel when a peer that they never talked to goes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use rankwire::launch::Job;
use rankwire::testing::{Ending, Ranks};
use rankwire::{Communicator, ErrorKind, Result, Source, op};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::raise;

/// Rank 1 ends by `end`, and the others must get `cause` from a receive that waits for it.
fn survivors_hear(ranks: Ranks, end: impl FnOnce(), cause: &str, check: impl FnOnce(&Ending)) {
    ranks.observe(
        |world| {
            if world.rank() == 1 {
                return end();
            }
            let error = world.recv::<u8>(1, 0).wait().unwrap_err();
            assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(1)), "{error}");
            assert!(error.to_string().contains(cause), "{error}");
        },
        |endings| {
            assert!(endings[0].success() && endings[2].success());
            check(&endings[1]);
        },
    );
}

#[test]
fn a_killed_rank_is_named_with_its_signal() {
    survivors_hear(
        Ranks::new(3),
        || raise(Signal::KILL),
        "was killed by SIGKILL",
        |ending| {
            assert_eq!(ending.signal(), Some(Signal::KILL.as_raw()));
        },
    );
}

#[test]
fn a_failed_rank_is_named_with_its_status() {
    survivors_hear(
        Ranks::new(3),
        || process::exit(7),
        "exited with status 7",
        |ending| {
            assert_eq!(ending.code(), Some(7));
        },
    );
}

#[test]
fn a_rank_that_panics_is_named_with_its_message() {
    survivors_hear(
        Ranks::new(3),
        || panic!("out of cheese"),
        "out of cheese",
        |ending| {
            assert_eq!(ending.code(), Some(101));
        },
    );
}

#[test]
fn a_stopped_rank_is_dead_after_the_liveness_timeout() {
    let ranks = Ranks::new(3).env("RANKWIRE_LIVENESS_TIMEOUT", "2s");
    survivors_hear(
        ranks,
        || raise(Signal::STOP),
        "no heartbeat for 2s",
        |ending| {
            assert_eq!(ending.signal(), Some(Signal::KILL.as_raw()));
        },
    );
}

#[test]
fn a_rank_that_computes_past_every_timeout_is_alive() {
    Ranks::new(2).env("RANKWIRE_LIVENESS_TIMEOUT", "1500ms").run(|world| {
        let start = Instant::now();
        while world.rank() == 1 && start.elapsed() < Duration::from_secs(3) {}
        world.barrier().wait()
    });
}

#[test]
fn a_panic_that_is_caught_kills_nobody() {
    Ranks::new(2).run(|world| {
        assert!(thread::spawn(|| panic!("only this thread")).join().is_err());
        world.barrier().wait()
    });
}

#[rankwire::test(ranks = 2)]
#[allow(unsafe_code)]
fn a_forked_childs_exit_is_not_the_ranks(world: Communicator) -> Result<()> {
    // SAFETY: the child only exits, and the C library makes its own exit work after a fork.
    let child = unsafe {
        match libc::fork() {
            0 => libc::exit(5),
            child => child,
        }
    };
    let child = Pid::from_raw(child).unwrap();
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(5));
    world.barrier().wait()
}

#[test]
fn exiting_without_shutdown_flushes_what_was_sent() {
    Ranks::new(2).observe(
        |world| {
            if world.rank() == 1 {
                (0..100_u32).for_each(|tag| drop(world.send(0, tag, vec![tag; 100])));
                process::exit(0);
            }
            for tag in 0..100 {
                assert_eq!(world.recv::<u32>(1, tag).wait().unwrap().data, [tag; 100]);
            }
            assert_eq!(world.recv::<u32>(1, 0).wait().unwrap_err().kind(), ErrorKind::PeerLeft);
        },
        |endings| assert!(endings.iter().all(Ending::success)),
    );
}

#[test]
fn a_failure_after_leaving_is_still_a_death() {
    Ranks::new(3).observe(
        |world| match world.rank() {
            1 => Err("gave up"),
            _ => {
                let error = world.recv::<u8>(Source::Any, 0).wait().unwrap_err();
                assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(1)), "{error}");
                Ok(())
            }
        },
        |endings| {
            assert_eq!(endings.iter().map(Ending::code).collect::<Vec<_>>(), [0, 1, 0].map(Some))
        },
    );
}

#[rankwire::test(ranks = 2)]
fn strangers_at_the_hub_are_dropped_and_the_job_runs_on(world: Communicator) -> Result<()> {
    let hub = env::var("RANKWIRE_HUB").unwrap();
    assert!(hub.starts_with("127.0.0.1:"), "{hub}");
    let is_dropped = |mut stream: TcpStream| {
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let outcome = stream.read_to_end(&mut Vec::new());
        !outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    let wrong_proof = [&b"rankwire\x02\0\0\0"[..], &[0; 48]].concat();
    for probe in [&b"GET / HTTP/1.0\r\n\r\n"[..], &wrong_proof] {
        let mut stream = TcpStream::connect(&hub).unwrap();
        stream.write_all(probe).unwrap();
        assert!(is_dropped(stream));
    }
    let mut silent: Vec<_> = (0..100).map(|_| TcpStream::connect(&hub).unwrap()).collect();
    assert!(is_dropped(silent.remove(0)), "silent connections are kept without bound");
    world.barrier().wait()
}

#[test]
fn exit_in_a_reduction_closure_ends_the_rank() {
    Ranks::new(2).observe(
        |world| {
            let quit = op::Custom::new(|_: u8, _: u8| process::exit(0));
            world.allreduce(vec![1], quit).wait().map(drop)
        },
        |endings| assert!(endings.iter().any(Ending::success)),
    );
}

#[test]
fn the_error_that_main_returns_names_its_rank() {
    Ranks::new(2).observe(
        |world| world.send_slice(7, 0, &[0_u8]),
        |endings| assert!(endings[1].stderr().starts_with("Error: rank 1: send"), "{endings:?}"),
    );
}

#[rankwire::test(ranks = 1)]
fn a_panic_payload_whose_drop_panics_stays_out_of_the_engine(world: Communicator) -> Result<()> {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::panic_any(Bomb);
        }
    }

    struct Thrower;

    impl Wake for Thrower {
        fn wake(self: Arc<Self>) {
            panic::panic_any(Bomb);
        }

        /// A request that is still polling wakes itself this way.
        fn wake_by_ref(self: &Arc<Self>) {}
    }

    let (mut receive, waker) = (world.recv::<u8>(0, 0), Arc::new(Thrower).into());
    // Long enough for the request to stop polling and leave its waker with the engine.
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(100) {
        assert!(Pin::new(&mut receive).poll(&mut Context::from_waker(&waker)).is_pending());
    }
    world.send_slice(0, 0, &[7_u8])?;
    assert_eq!(receive.wait()?.data, [7]);
    Ok(())
}

#[test]
fn a_launchers_signals_are_as_before_once_its_jobs_have_run() {
    let dispositions = || {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let lines =
            status.lines().filter(|it| it.starts_with("SigCgt") || it.starts_with("SigIgn"));
        lines.collect::<String>()
    };
    Ranks::new(1).observe(
        |_world| {
            let before = dispositions();
            // Both jobs hear the signal that one of them sends.
            let marks = tempfile::tempdir().unwrap();
            let script = "touch $0/$$; until [ $(ls $0 | wc -l) = 2 ]; do sleep 0.01; done; \
                          [ $1 = sends ] && kill $PPID; exec sleep 600";
            let run = |role| {
                Job::new("sh", 1).args(["-c", script, marks.path().to_str().unwrap(), role]).run()
            };
            thread::scope(|scope| {
                for job in ["sends", "waits"].map(|role| scope.spawn(move || run(role))) {
                    assert_eq!(job.join().unwrap().unwrap().exit_code(), 143);
                }
            });
            drop(marks);
            assert_eq!(dispositions(), before);
            println!("survived");
            raise(Signal::TERM);
        },
        |endings| {
            assert_eq!(endings[0].stdout(), "survived\n");
            assert_eq!(endings[0].signal(), Some(Signal::TERM.as_raw()));
        },
    );
}
