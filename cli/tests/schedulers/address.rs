//! Ranks that are given only a rank, a size and an address, on loopback.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use rankwire_test_support::process::*;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::programs::*;

const KEY: &str = "a passphrase for one test";

/// An address that no other test uses, even in another process. All of 127/8 is loopback.
fn own_address() -> String {
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    format!("127.{}.{b}.{c}:{}", a + 1, PORT.fetch_add(200, Ordering::Relaxed))
}

fn rank(program: &[String], address: &str, rank: usize) -> Command {
    let mut command = command(program);
    command.env("RANKWIRE_ADDRESS", address).env("RANKWIRE_SIZE", "3");
    command.env("JOB_COMPLETION_INDEX", rank.to_string());
    command
}

fn torch_rank(program: &[String], address: &str, rank: usize) -> Command {
    let (mut command, (host, port)) = (command(program), address.split_once(':').unwrap());
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", "3");
    command.env("MASTER_ADDR", host).env("MASTER_PORT", port).env("TORCHELASTIC_RUN_ID", "none");
    command
}

/// Starts rank 0 last.
fn start_three(mut each: impl FnMut(usize) -> Command) -> [Running; 3] {
    let [two, one, zero] = [2, 1, 0].map(|rank| start(&mut each(rank)));
    [zero, one, two]
}

#[track_caller]
pub fn assert_all_say(ranks: &mut [Running], lines: &[&str]) {
    let finished = Vec::from_iter(ranks.iter_mut().map(Running::finish));
    let stdout = String::from_iter(finished.iter().map(|rank| rank.stdout.as_str()));
    assert!(finished.iter().all(|rank| rank.status.success()), "{finished:?}");
    assert_eq!(said(&stdout), lines);
}

/// The only child of rank 0.
fn hub_of(zero: &Running) -> Pid {
    let parent = format!("PPid:\t{}\n", zero.pid().as_raw_pid());
    let is_child = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains(&parent))
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let mut pids = names.filter_map(|name| name.to_str()?.parse().ok());
    Pid::from_raw(pids.find(is_child).unwrap()).unwrap()
}

/// Waits until each rank of [`wait_for_ever`] has joined.
fn all_ready(ranks: &[Running; 3]) {
    ranks.iter().for_each(|rank| drop(rank.pids(1)));
}

/// Like the program of that name in the support crate, for ranks whose output is kept apart.
fn wait_for_ever() -> rankwire::Result<()> {
    let world = rankwire::init().wait()?;
    println!("pid 0 {}", std::process::id());
    world.recv::<u8>(if world.rank() == 0 { 1 } else { 0 }, 0).wait().map(drop)
}

#[test]
fn jobs_follow_each_other_at_one_address_whatever_becomes_of_rank_zero() {
    let (program, address) = (program(act), own_address());
    let job = |act: &str| {
        start_three(|index| {
            let mut command = rank(&program, &address, index);
            command.env("ACT", act);
            command
        })
    };
    assert_all_say(&mut job(""), &SUM_OF_THREE);
    assert_all_say(&mut job("zero-leaves"), &ZERO_LEFT);
    let mut ranks = job("zero-dies");
    assert_all_say(&mut ranks[1..], &ZERO_DIED);
    assert!(!ranks[0].finish().status.success());
}

#[test]
fn the_hub_outlives_a_signal_to_rank_zeros_group_and_ends_with_the_last_rank() {
    let (program, address) = (program(wait_for_ever), own_address());
    let mut ranks = start_three(|index| rank(&program, &address, index));
    all_ready(&ranks);
    let hub = hub_of(&ranks[0]);
    kill_process_group(ranks[0].pid(), Signal::TERM).unwrap();
    let [_, one, two] = ranks.each_mut().map(|rank| rank.finish().stderr);
    assert!([&one, &two].iter().all(|text| text.contains("failed: rank 0 (")), "{one}{two}");
    eventually("the hub ends", || is_gone(hub));
}

#[test]
fn losing_the_hub_fails_every_rank_with_that_cause() {
    let (program, address) = (program(wait_for_ever), own_address());
    let mut ranks = start_three(|index| rank(&program, &address, index));
    all_ready(&ranks);
    kill_process(hub_of(&ranks[0]), Signal::KILL).unwrap();
    for Finished { status, stderr, .. } in ranks.each_mut().map(Running::finish) {
        assert!(!status.success() && stderr.contains("hub, which runs beside rank 0"), "{stderr}");
    }
}

#[test]
fn a_wrong_key_size_or_protocol_is_turned_away_and_the_job_starts() {
    let (program, address) = (program(act), own_address());
    let keyed = |index| {
        let mut command = rank(&program, &address, index);
        command.env("RANKWIRE_KEY", KEY);
        command
    };
    let zero = start(&mut keyed(0));
    assert_fails(&mut rank(&program, &address, 1), "RANKWIRE_KEY differs from rank 0's");
    assert_fails(keyed(1).env("RANKWIRE_KEY", KEY.to_uppercase()), "RANKWIRE_KEY differs");
    assert_fails(keyed(1).env("RANKWIRE_KEY", "secret"), "shorter than 16 characters");
    assert_fails(keyed(1).env("RANKWIRE_SIZE", "4"), "rank 0 says that the job has 3 ranks");
    assert_fails(&mut keyed(0), "rank 0 cannot receive the others at 127.");
    let _silent = TcpStream::connect(&address).unwrap();
    TcpStream::connect(&address).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_all_say(&mut [zero, start(&mut keyed(1)), start(&mut keyed(2))], &SUM_OF_THREE);
}

#[test]
fn off_loopback_every_rank_is_refused_without_a_key() {
    let program = program(act);
    // This reaches loopback, but has rank 0 listen everywhere.
    let host = "0.0.0.0";
    let advice = "need RANKWIRE_KEY, or another job could mix with theirs; make one";
    for index in 0..2 {
        assert_fails(&mut rank(&program, &format!("{host}:20999"), index), advice);
        assert_fails(&mut torch_rank(&program, &format!("{host}:20999"), index), advice);
    }
    let address = own_address();
    let mut on_one_host = start_three(|index| {
        let mut command = torch_rank(&program, &address, index);
        command.env("MASTER_ADDR", host).env("LOCAL_WORLD_SIZE", "3");
        command.env("TORCHELASTIC_RUN_ID", &address);
        command
    });
    assert_all_say(&mut on_one_host, &SUM_OF_THREE);
}

#[test]
fn on_loopback_another_program_is_refused_unless_it_has_the_key() {
    let (program, address) = (program(act), own_address());
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // A child writes it, since a file that this process had open may be busy in another's fork.
    let copy = |name: &str, extra: &str| {
        let mut words = program.clone();
        words[2] = folder.path().join(name).display().to_string();
        let mut write = command(&script(r#"cp "$0" "$1" && printf "$2" >>"$1""#));
        finish(write.args([&program[2], &words[2], extra])).lines();
        words
    };
    let (same, other) = (copy("same", ""), copy("other", "x"));
    let zero = start(&mut rank(&program, &address, 0));
    assert_fails(&mut rank(&other, &address, 1), "its rank 0 runs a different program");
    let one = start(rank(&program, &address, 1).args(["--skip", "an argument of its own"]));
    assert_all_say(&mut [zero, one, start(&mut rank(&same, &address, 2))], &SUM_OF_THREE);

    let mut keyed = start_three(|index| {
        let mut command = rank(if index == 1 { &other } else { &program }, &address, index);
        command.env("RANKWIRE_KEY", KEY);
        command
    });
    assert_all_say(&mut keyed, &SUM_OF_THREE);
}

#[test]
fn a_second_job_at_one_master_port_is_refused() {
    let (program, address) = (program(act), own_address());
    let member = |index| start(&mut torch_rank(&program, &address, index));
    let (zero, (ip, port)) = (member(0), address.split_once(':').unwrap());
    let ports = || (100..=103).map(|above| port.parse::<u16>().unwrap() + above);
    eventually("rank 0 listens", || ports().any(|port| TcpStream::connect((ip, port)).is_ok()));
    assert_fails(&mut torch_rank(&program, &address, 0), "give each its own MASTER_PORT");
    assert_all_say(&mut [zero, member(1), member(2)], &SUM_OF_THREE);
}

#[test]
fn a_rank_is_given_out_once_unless_its_process_has_gone() {
    let (program, address) = (program(act), own_address());
    let member = |index| start(&mut rank(&program, &address, index));
    let (zero, mut twins) = (member(0), [member(1), member(1)]);
    eventually("one of the two is refused", || twins.iter().any(|twin| is_gone(twin.pid())));
    twins.sort_by_key(|twin| !is_gone(twin.pid()));
    assert!(twins[0].finish().stderr.contains("has already joined the job as rank 1"));
    twins[1].signal(Signal::KILL);
    twins[1].finish();

    twins = [member(1), member(1)];
    eventually("one of the two is seated", || twins.iter().any(|twin| is_gone(twin.pid())));
    twins.sort_by_key(|twin| !is_gone(twin.pid()));
    let [mut refused, seated] = twins;
    refused.finish();
    assert_all_say(&mut [zero, seated, member(2)], &SUM_OF_THREE);
}

#[test]
fn whoever_stays_away_is_named_at_the_start_timeout() {
    let (program, address) = (program(act), own_address());
    let hasty = |index| {
        let mut command = rank(&program, &address, index);
        command.env("RANKWIRE_START_TIMEOUT", "500ms");
        command
    };
    assert_fails(&mut hasty(1), "did not find rank 0 within 500ms at 127.");
    assert_fails(&mut hasty(0), "ranks 1, 2 did not join the job within 500ms");

    let mut zero = start(&mut rank(&program, &address, 0));
    eventually("rank 0 listens", || TcpStream::connect(&address).is_ok());
    assert_fails(&mut hasty(2), "rank 1 did not join the job within 500ms");
    assert!(zero.finish().stderr.contains("rank 1 did not join"));
}

#[test]
fn torchruns_ranks_leave_its_port_alone_and_pass_over_a_taken_one() {
    let (program, address) = (program(act), own_address());
    let (ip, port) = address.split_once(':').unwrap();
    let port: u16 = port.parse().unwrap();
    let [agent, _bystander] = [port, port + 103].map(|port| TcpListener::bind((ip, port)).unwrap());
    let mut ranks = start_three(|rank| {
        let mut command = torch_rank(&program, &address, rank);
        command.env("SLURM_STEP_NUM_TASKS", "8");
        command
    });
    assert_all_say(&mut ranks, &SUM_OF_THREE);
    agent.set_nonblocking(true).unwrap();
    assert!(agent.accept().is_err());
}
