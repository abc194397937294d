//! What `auto` picks between hosts on Soft-RoCE.

use rankwire::{Communicator, Result, Settings};
use rankwire_test_support::Stopped;

use crate::support::{exchange, on_hosts, processes, transports};
use crate::windows::{alternate_the_ways, draw_tickets, use_a_stopped_owner};

/// Runs a job with one rank for each entry: its host, and its devices.
fn run(ranks: &[(&str, &str)], body: fn(&Communicator) -> Result<()>) {
    let hosts = Vec::from_iter(ranks.iter().map(|&(host, _)| host));
    on_hosts(&hosts, &[], |rank| Settings::new().verbs_device(ranks[rank].1), body);
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn large_messages_are_striped_over_two_devices() {
    let sent = || {
        let path = "/sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts";
        std::fs::read_to_string(path).unwrap().trim().parse::<usize>().unwrap()
    };
    let before = sent();
    run(&[("a", "rxe0,rxe1"), ("b", "rxe0,rxe1")], |world| exchange(world, 0, &[2 << 20; 4]));
    assert!((sent() - before) * 4096 > 4 << 20, "the second device carried little");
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
