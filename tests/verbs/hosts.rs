//! What `auto` picks between hosts, which here differ in name only.
//!
//! The test's executable plays every part: the launcher, each host's agent, and the ranks.

use std::process::{self, ExitCode};
use std::{env, thread};

use rankwire::launch::{Job, serve_agent};
use rankwire::{Communicator, Result, Settings};
use rankwire_test_support::Stopped;

use crate::support::{exchange, processes};
use crate::windows::{alternate_the_ways, draw_tickets, use_a_stopped_owner};

const AGENT: &str = "VERBS_TEST_AGENT";
const RSH: &str = r#"hostname "$0" && exec sh -c "$*""#;

/// Runs a job with one rank for each entry: its host, and its device.
fn run(ranks: &[(&str, &str)], body: fn(&Communicator) -> Result<()>) {
    if let Ok(rank) = env::var("RANKWIRE_RANK") {
        let device = ranks[rank.parse::<usize>().unwrap()].1;
        let world = Settings::new().interface("roce0").verbs_device(device).init().wait().unwrap();
        body(&world).unwrap();
        world.shutdown().wait().unwrap();
        process::exit(0);
    }
    if env::var_os(AGENT).is_some() {
        process::exit((serve_agent() != ExitCode::SUCCESS).into());
    }
    let test = thread::current().name().unwrap().to_owned();
    let program = env::current_exe().unwrap().into_os_string().into_string().unwrap();
    let this_test = [&program, &test, "--exact", "--ignored", "--nocapture", "--quiet"];
    let outcome = Job::new("timeout", ranks.len())
        .args(["60"].into_iter().chain(this_test))
        .hosts(ranks.iter().map(|&(host, _)| host))
        .rsh(["unshare", "--uts", "sh", "-c", RSH])
        .agent(["env", &format!("{AGENT}=1")].into_iter().chain(this_test))
        .run()
        .unwrap();
    assert_eq!(outcome.failure(), None);
}

fn transports(world: &Communicator) -> Vec<&'static str> {
    (0..world.size()).map(|rank| world.transport(rank)).collect()
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn atomics_take_the_nic_from_the_owner_its_neighbours_and_other_hosts() {
    run(&[("a", "rxe0"), ("a", "rxe0"), ("b", "rxe0")], |world| {
        let expected =
            [["self", "shm", "verbs"], ["shm", "self", "verbs"], ["verbs", "verbs", "self"]];
        assert_eq!(transports(world), expected[world.rank()]);
        draw_tickets(world)?;
        alternate_the_ways(world)?;
        use_a_stopped_owner(world)?;

        let window = world.window(vec![0_u64]).wait()?;
        let neighbour = processes(world)?[1];
        if world.rank() == 0 {
            // An atomic waits for earlier puts by shared memory, which only their owner can confirm.
            window.get_slice(1, 0, &mut [0])?;
            let _stopped = Stopped::new(neighbour);
            assert_eq!(window.fetch_add(1, 0, 1).wait()?, 0);
        }
        window.close().wait().map(drop)
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn auto_uses_tcp_for_a_port_that_is_down_or_out_of_reach() {
    // Each of the first three ports works by itself.
    run(&[("a", "rxe0"), ("b", "rxe0"), ("c", "rxe1"), ("d", "rxe2")], |world| {
        let mut expected = ["tcp"; 4];
        if world.rank() < 2 {
            expected[1 - world.rank()] = "verbs";
        }
        expected[world.rank()] = "self";
        assert_eq!(transports(world), expected);
        exchange(world, 0, &[8, 100_000])?;
        draw_tickets(world)?;
        alternate_the_ways(world)
    });
}
