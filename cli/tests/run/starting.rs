//! How jobs start, and what stops them from starting.

use std::time::Duration;
use std::{env, fs, thread};

use rankwire::op::Sum;
use rankwire::{Result, Settings};
use rankwire_test_support::process::*;
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

fn sum_ranks() -> Result<()> {
    let world = rankwire::init().wait()?;
    let total = world.allreduce(vec![world.rank()], Sum).wait()?;
    println!("{} of {} got {}", world.rank(), world.size(), total[0]);
    world.shutdown().wait()
}

fn own_rank() -> usize {
    env::var("RANKWIRE_RANK").unwrap().parse().unwrap()
}

#[test]
fn one_program_runs_under_the_launcher_by_itself_and_alone() {
    let program = program(sum_ranks);
    let three = ["0 of 3 got 3", "1 of 3 got 3", "2 of 3 got 3"];
    assert_eq!(finish(&mut run("-n 3", &program)).lines(), three);
    assert_eq!(finish(command(&program).env("RANKWIRE_RANKS", "3")).lines(), three);
    assert_eq!(finish(run("-n 3", &program).env("RANKWIRE_RANKS", "5")).lines(), three);
    assert_eq!(finish(&mut command(&program)).lines(), ["0 of 1 got 0"]);
}

#[test]
fn a_hundred_ranks_meet_under_a_low_descriptor_limit() {
    let program = program(sum_ranks);
    let limited = |limit: &str| {
        let mut command = command(&script(&format!("ulimit {limit} && exec \"$@\"")));
        finish(command.args(["sh", *RANKWIRE, "run", "-n", "100"]).args(&program))
    };
    let finished = limited("-Sn 64");
    assert_eq!(
        finished.lines().iter().filter(|line| line.ends_with("of 100 got 4950")).count(),
        100
    );
    limited("-n 64").assert_verdict(&["100 ranks needs", "is limited to 64", "ulimit"]);
}

#[test]
fn init_is_awaited_or_waited_for_inside_tokio() {
    let program = program(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let init = rankwire::init();
            let world = if own_rank() == 0 { init.await } else { init.wait() }?;
            println!("{}", world.rank());
            world.shutdown().await
        })
    });
    assert_eq!(finish(command(&program).env("RANKWIRE_RANKS", "2")).lines(), ["0", "1"]);
}

#[test]
fn a_lone_rank_opens_no_socket() {
    let program = program(|| {
        let _world = rankwire::init().wait().unwrap();
        let targets =
            fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fs::read_link(fd?.path()));
        println!(
            "{}",
            targets.filter(|target| target.to_string_lossy().starts_with("socket")).count()
        );
    });
    assert_eq!(finish(&mut command(&program)).lines(), ["0"]);
}

#[test]
fn arguments_arrive_as_typed() {
    let program = words(&["printf", "[%s]\\n", "-n", "--hosts", "a  b", "", "$HOME'\"", "--"]);
    let finished = finish(&mut run("-n 1", &program));
    assert_eq!(finished.stdout, "[-n]\n[--hosts]\n[a  b]\n[]\n[$HOME'\"]\n[--]\n");
}

#[test]
fn ranks_share_the_allowed_cores_and_stay_inside_them() {
    fn allowed() -> Vec<usize> {
        let set = sched_getaffinity(None).unwrap();
        (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
    }
    let program = program(|| allowed().iter().for_each(|cpu| println!("{cpu}")));
    let cpus = allowed();
    let mut each_once: Vec<_> = cpus.iter().map(usize::to_string).collect();
    each_once.sort();
    assert_eq!(finish(&mut run(&format!("-n {}", cpus.len().min(2)), &program)).lines(), each_once);

    let last = cpus.last().unwrap().to_string();
    let mut confined = command(&words(&["taskset", "-c", &last, *RANKWIRE, "run", "-n", "3"]));
    assert_eq!(finish(confined.args(&program)).lines(), [&last; 3]);
}

#[test]
fn ranks_that_outnumber_their_cores_do_not_spin_the_time_away() {
    const ROUNDS: u32 = 300;
    let program = program(|| {
        let world = rankwire::init().wait()?;
        world.barrier().wait()?;
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let before = used();
        (0..ROUNDS).try_for_each(|_| world.barrier().wait())?;
        // Processor time, which load doesn't stretch. A wait that spins costs 1.5 ms, thrice a round.
        let each = (used() - before) / ROUNDS;
        assert!(each < Duration::from_millis(1), "{each:?}");
        world.shutdown().wait()
    });
    let set = sched_getaffinity(None).unwrap();
    let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| set.is_set(cpu)).unwrap().to_string();
    let mut confined = command(&words(&["taskset", "-c", &cpu, *RANKWIRE, "run", "-n", "8"]));
    assert_eq!(finish(confined.args(&program)).lines(), [""; 0]);
}

#[test]
fn what_cannot_be_launched_is_refused_once() {
    let nothing = words(&["true"]);
    finish(&mut run("-n 0", &nothing)).assert_verdict(&["from 1 to 4096 ranks"]);
    finish(&mut run("-n 99999999999", &nothing)).assert_verdict(&["from 1 to 4096 ranks"]);
    finish(&mut run("-n 2 --transport pigeon", &nothing)).assert_verdict(&["pigeon", "auto, tcp"]);
    finish(&mut run("-n 2 --rsh '", &nothing)).assert_verdict(&["unclosed quote"]);
    finish(run("-n 2", &nothing).env("RANKWIRE_TRANSPROT", "tcp"))
        .assert_verdict(&["RANKWIRE_TRANSPORT"]);
    finish(&mut run("-n 3", &words(&["./absent"]))).assert_verdict(&["./absent", "No such file"]);
}

#[test]
fn init_refuses_an_environment_that_it_cannot_honour() {
    let program = program(sum_ranks);
    for (variable, value, hint) in [
        ("PMI_SIZE", "4", "rankwire run -n 4"),
        ("RANKWIRE_RANKS", "many", "not a number from 1"),
        ("RANKWIRE_RANKS", "0", "from 1 to"),
        ("RANKWIRE_TRANSPORT", "pigeon", "choose from auto, tcp"),
    ] {
        let finished = finish(command(&program).env(variable, value));
        assert!(!finished.status.success() && finished.stderr.contains(hint), "{finished:?}");
    }
}

#[test]
fn ranks_that_disagree_are_told_about_what() {
    let program = program(|| {
        Settings::new().transport(["tcp", "udp"][own_rank() / 2]).init().wait().map(drop)
    });
    let finished = finish(&mut run("-n 3", &program));
    finished.assert_verdict(&["RANKWIRE_TRANSPORT is tcp on rank 0", "udp on rank 2"]);
}

#[test]
fn a_rank_that_exits_before_init_fails_the_others_by_name() {
    let program = program(|| if own_rank() == 1 { Ok(()) } else { sum_ranks() });
    let finished = finish(&mut run("-n 2", &program));
    finished.assert_verdict(&["rank 1 (", "exited with status 0 without joining"]);
    assert!(finished.stderr.contains("the job cannot start: rank 1 ("), "{finished:?}");
}

#[test]
fn a_rank_that_stays_away_is_named_at_the_start_timeout() {
    let program = program(|| {
        thread::sleep(Duration::from_secs(600 * own_rank() as u64));
        sum_ranks()
    });
    let finished = finish(run("-n 2", &program).env("RANKWIRE_START_TIMEOUT", "1s"));
    finished.assert_verdict(&["rank 1 (", "did not join the job within 1s"]);
}

#[test]
fn a_process_with_another_key_or_a_taken_rank_is_turned_away() {
    let program = program(sum_ranks);
    let mut job = run("-n 2", &script(r#"RANKWIRE_KEY=$OTHER "$@"; "$@" && ! "$@""#));
    let finished = finish(job.arg("sh").args(&program).env("OTHER", "0".repeat(64)));
    assert_eq!(finished.lines(), ["0 of 2 got 1", "1 of 2 got 1"]);
    assert_eq!(finished.stderr.matches("does not hold this job's key").count(), 2);
    assert_eq!(finished.stderr.matches("has already joined the job").count(), 2);
}
