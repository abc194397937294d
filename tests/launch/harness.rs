//! The harness runs bodies in real processes, and reports what went wrong in them.

use std::collections::HashSet;
use std::time::Duration;
use std::{env, fs, process, thread};

use rankwire::op::Sum;
use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, ErrorKind, Result};

#[rankwire::test(ranks = 4)]
fn every_rank_is_a_process_of_its_own(world: Communicator) {
    let mut pids = [0; 4];
    world.alltoall_slice(&[process::id(); 4], &mut pids).unwrap();
    assert_eq!(HashSet::from(pids).len(), 4);
    assert_eq!(env::var("RANKWIRE_RANK").unwrap(), world.rank().to_string());
    assert_eq!(env::var("RANKWIRE_SIZE").unwrap(), "4");
}

mod nested {
    use super::*;

    #[rankwire::test(ranks = 3, timeout = "50s", transport = "tcp")]
    async fn an_async_body_runs_on_tokio(world: Communicator) -> Result<()> {
        assert_eq!(world.transport((world.rank() + 1) % 3), "tcp");
        let total = tokio::spawn(world.allreduce(vec![world.rank()], Sum)).await.unwrap()?;
        assert_eq!(total, [3]);
        Ok(())
    }
}

#[rankwire::test(ranks = 2)]
fn a_body_may_shut_down_by_itself(world: Communicator) -> Result<()> {
    world.shutdown().wait()
}

#[rankwire::test(ranks = 2)]
#[ignore = "run by the next test"]
fn an_ignored_test(world: Communicator) {
    assert_eq!(world.size(), 2);
    println!("hello");
}

#[test]
fn an_ignored_test_runs_on_request_and_on_one_thread_with_its_output_shown() {
    let mut runner = process::Command::new(env::current_exe().unwrap());
    runner.args(["an_ignored_test", "--ignored", "--test-threads=1", "--nocapture"]);
    let output = runner.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("[rank 0] hello\n[rank 1] hello\n"), "{output:?}");
    assert!(output.status.success() && stdout.contains("1 passed"), "{output:?}");
}

#[test]
fn each_call_of_a_test_runs_its_own_body_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut expected = HashSet::new();
    for transport in TRANSPORTS {
        for size in [1, 3] {
            expected.extend((0..size).map(|rank| format!("{transport} {rank} of {size}")));
            Ranks::new(size).transport(transport).env("FOLDER", folder.path()).run(|world| {
                let name = format!("{transport} {} of {}", world.rank(), world.size());
                fs::File::create_new(format!("{}/{name}", env::var("FOLDER").unwrap())).unwrap();
                for peer in (0..size).filter(|&peer| peer != world.rank()) {
                    // Where io_uring is forbidden, `udp` reports `udp-plain`.
                    assert!(world.transport(peer).starts_with(transport));
                }
                world.barrier().wait()
            });
        }
    }
    let names = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.collect::<HashSet<_>>(), expected);
}

#[rankwire::test(ranks = 4)]
#[should_panic(expected = "two is too many")]
fn the_first_panic_is_reported_and_not_those_that_it_causes(world: Communicator) {
    assert!(world.rank() != 2, "two is too many");
    world.barrier().wait().unwrap();
}

#[rankwire::test(ranks = 3)]
#[should_panic(expected = "exited with status 1\n  Error: \"no input\"")]
fn a_returned_error_is_reported(world: Communicator) -> Result<(), &'static str> {
    if world.rank() == 1 {
        return Err("no input");
    }
    world.barrier().wait().unwrap();
    Ok(())
}

#[test]
#[should_panic(expected = "a job of 3: the deadline of 1s passed with rank")]
fn the_deadline_ends_a_job_that_hangs() {
    Ranks::new(3).deadline(Duration::from_secs(1)).run(|world| {
        if world.rank() == 1 {
            thread::sleep(Duration::from_secs(600));
        }
    });
}

#[test]
#[should_panic(expected = "rank 0 never came to this call")]
fn ranks_that_skip_the_call_do_not_pass() {
    if env::var_os("RANKWIRE_RANK").is_some() {
        process::exit(0);
    }
    Ranks::new(2).run(drop);
}

#[test]
#[should_panic(expected = "RANKWIRE_EAGER_LIMIT: \"lots\" is not a size")]
fn a_bad_setting_fails_the_test() {
    Ranks::new(2).env("RANKWIRE_EAGER_LIMIT", "lots").run(drop);
}

#[rankwire::test(ranks = 2)]
fn a_second_init_is_refused_and_harms_nothing(world: Communicator) -> Result<()> {
    let error = rankwire::init().wait().map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setup);
    assert!(error.to_string().contains("already called"), "{error}");
    world.barrier().wait()
}

#[test]
fn each_ranks_output_and_status_are_kept_apart() {
    Ranks::new(3).observe(
        |world| {
            println!("out {}", world.rank());
            eprint!("err {}", world.rank());
            process::ExitCode::from(world.rank() as u8 * 20)
        },
        |endings| {
            for (rank, ending) in (0..).zip(endings) {
                assert_eq!(ending.code(), Some(rank * 20));
                assert_eq!(ending.stdout(), format!("out {rank}\n"));
                assert_eq!(ending.stderr(), format!("err {rank}"));
            }
        },
    );
}
