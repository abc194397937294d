//! What these tests share.
#![allow(unsafe_code)]

use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use rankwire::launch::{Job, serve_agent};
use rankwire::testing::Ranks;
use rankwire::{Communicator, Rank, Result, Settings};
use rankwire_test_support::is_root;
pub use rankwire_test_support::pattern;
pub use rankwire_test_support::verbs::Fabric;

const AGENT: &str = "VERBS_TEST_AGENT";
const RSH: &str = r#"hostname "$0" && exec sh -c "$*""#;
const NETWORK: &str = "ip link set lo up && ip link add roce0 up type veth peer name other \
    && ip link set other up && ip addr add 10.78.0.1/24 dev roce0";

/// Inline, a slot, several slots, eager, rendezvous, and pinned by a worker.
pub const LENS: [usize; 7] = [0, 8, 1000, 20_000, 65_536, 300_001, 1_500_000];

pub fn over_verbs(ranks: usize) -> Ranks {
    Ranks::new(ranks).transport("verbs").env("RANKWIRE_VERBS_DEVICE", "rxe0")
}

/// The stand-in's fabric: in the test's own process a new one, which `prepare` is given.
pub fn fabric(devices: &[impl AsRef<str>], prepare: impl FnOnce(&Fabric)) -> Fabric {
    Fabric::inherited().unwrap_or_else(|| {
        let fabric = Fabric::new(env!("CARGO_TARGET_TMPDIR"), devices);
        prepare(&fabric);
        fabric
    })
}

pub fn over_stand_in(ranks: usize, fabric: &Fabric) -> Ranks {
    Ranks::new(ranks).transport("verbs").env("LD_LIBRARY_PATH", fabric.folder())
}

/// Runs a job with a rank on each of these hosts, which differ in name only. The test's executable plays
/// every part: the launcher, each host's agent, and the ranks, which start through `prefix`.
pub fn on_hosts(
    hosts: &[&str],
    prefix: &[&str],
    settings: impl FnOnce(Rank) -> Settings,
    body: impl FnOnce(&Communicator) -> Result<()>,
) {
    if let Ok(rank) = env::var("RANKWIRE_RANK") {
        let world = settings(rank.parse().unwrap()).interface("roce0").init().wait().unwrap();
        body(&world).unwrap();
        world.shutdown().wait().unwrap();
        process::exit(0);
    }
    if env::var_os(AGENT).is_some() {
        process::exit((serve_agent() != ExitCode::SUCCESS).into());
    }
    let test = thread::current().name().unwrap().to_owned();
    let program = env::current_exe().unwrap().into_os_string().into_string().unwrap();
    let this_test = [&program, &test, "--exact", "--include-ignored", "--nocapture", "--quiet"];
    // An agent then finds the same fabric, and makes none.
    let variables = prefix.iter().filter(|word| word.contains("PATH=")).copied();
    let outcome = Job::new("timeout", hosts.len())
        .args(["60", "env"].into_iter().chain(prefix.iter().copied()).chain(this_test))
        .hosts(hosts.iter().copied())
        .rsh(["unshare", "--uts", "sh", "-c", RSH])
        .agent(["env", &format!("{AGENT}=1")].into_iter().chain(variables).chain(this_test))
        .run()
        .unwrap();
    assert_eq!(outcome.failure(), None);
}

/// The same with default settings, on the stand-in and in a network of this thread's own.
pub fn on_stand_in_hosts(
    fabric: &Fabric,
    hosts: &[&str],
    prefix: &[&str],
    body: impl FnOnce(&Communicator) -> Result<()>,
) {
    if Fabric::inherited().is_none() {
        if !is_root() {
            return;
        }
        // SAFETY: it changes only the network that this thread and its children see.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        assert!(Command::new("sh").args(["-c", NETWORK]).status().unwrap().success());
    }
    let path = format!("LD_LIBRARY_PATH={}", fabric.folder().display());
    on_hosts(hosts, &[&[&*path], prefix].concat(), |_| Settings::new(), body);
}

pub fn transports(world: &Communicator) -> Vec<&'static str> {
    (0..world.size()).map(|rank| world.transport(rank)).collect()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came to pass");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Every rank sends each other one message of each length.
pub fn exchange(world: &Communicator, salt: usize, lens: &[usize]) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for (distance, &len) in (1..size).flat_map(|by| lens.iter().map(move |len| (by, len))) {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let mut theirs = vec![0; len];
        world.send_recv_slice(to, 0, &pattern(salt + rank, len), from, 0, &mut theirs)?;
        assert!(theirs == pattern(salt + from, len), "{len} bytes from rank {from}");
    }
    Ok(())
}

/// A line of this process's status.
pub fn status(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

/// Each rank's process, once all links are open.
pub fn processes(world: &Communicator) -> Result<Vec<u32>> {
    exchange(world, 0, &[1])?;
    Ok(world.allgather(vec![std::process::id()], vec![0; world.size()]).wait()?.1)
}
