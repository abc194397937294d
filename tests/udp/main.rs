//! Real processes over UDP, on networks that lose datagrams, swallow large ones or go silent.
#![cfg(target_os = "linux")]

mod stock;

use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use rankwire::Result;
use rankwire::testing::Ranks;
use rankwire_test_support::Stopped;
use rankwire_test_support::scenario::{
    Scenario, assert_repeated, exchange, finish, interface_counter, shell,
};

const DRIVERS: &[&str] = &["udp", "udp-plain"];

/// Traffic grows with the square of the hosts, so an emulated machine sets a limit.
fn hosts_up_to(wanted: usize) -> usize {
    env::var("UDP_TEST_MOST_HOSTS").map_or(wanted, |most| wanted.min(most.parse().unwrap()))
}

#[test]
fn messages_arrive_whole_and_in_order_through_heavy_loss() {
    Scenario { hosts: hosts_up_to(4), loss_per_mille: 50, prepare: "" }.run(DRIVERS, |world| {
        exchange(world, 3)?;
        // Each of these ends in a datagram that nothing follows.
        (0..200).try_for_each(|_| world.barrier().wait())?;
        assert_repeated(world, 50);
        Ok(())
    });
}

#[test]
fn ranks_that_exit_at_once_strand_nobody_though_last_acks_are_lost() {
    Scenario { hosts: hosts_up_to(5), loss_per_mille: 80, prepare: "" }.run(DRIVERS, |world| {
        exchange(world, 1)?;
        assert_repeated(world, 80);
        finish()
    });
}

// The tests of frame sizes ask for some loss, because only then does the switch see single frames.

#[test]
fn jumbo_frames_at_the_hosts_and_not_in_the_switch_work_at_the_smaller_size() {
    let prepare = r#"for i in 1 2; do ip -n "$TESTBED-$i" link set eth0 mtu 9000; done"#;
    Scenario { hosts: 2, loss_per_mille: 1, prepare }.run(DRIVERS, |world| exchange(world, 3));
}

#[test]
fn a_path_that_stops_carrying_jumbo_frames_goes_on_at_the_smaller_size() {
    let prepare = r#"for i in 1 2; do
        ip -n "$TESTBED-$i" link set eth0 mtu 9000
        ip -n "$TESTBED-switch" link set "port$i" mtu 9000
        ip -n "$TESTBED-$i" route change 10.77.0.0/24 dev eth0 advmss 1460
    done"#;
    Scenario { hosts: 2, loss_per_mille: 1, prepare }.run(DRIVERS, |world| {
        exchange(world, 3)?;
        let counter = |name| interface_counter("eth0", name);
        assert!(counter("rx_bytes") / counter("rx_packets") > 1514, "jumbo frames were not used");
        world.barrier().wait()?;
        if world.rank() == 0 {
            shell(r#"ip -n "$TESTBED-switch" link set port2 mtu 1500"#);
        }
        world.barrier().wait()?;
        exchange(world, 3)
    });
}

#[test]
fn an_mtu_just_under_that_of_jumbo_frames_is_used() {
    let prepare = r#"for i in 1 2; do
        ip -n "$TESTBED-$i" link set eth0 mtu 8950
        ip -n "$TESTBED-switch" link set "port$i" mtu 8950
    done"#;
    Scenario { hosts: 2, loss_per_mille: 1, prepare }.run(&["udp"], |world| {
        exchange(world, 3)?;
        let counter = |name| interface_counter("eth0", name);
        assert!(counter("rx_bytes") / counter("rx_packets") > 3000, "jumbo frames were not used");
        Ok(())
    });
}

/// Ends a fault a little later. The thread returns when it began to.
fn after_a_pause(mend: impl FnOnce() + Send + 'static) -> JoinHandle<Instant> {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(600));
        let began = Instant::now();
        mend();
        began
    })
}

fn assert_awaited(mender: JoinHandle<Instant>) {
    assert!(Instant::now() > mender.join().unwrap(), "the fault held nothing up");
}

#[test]
fn a_cable_that_is_pulled_for_a_moment_loses_nothing() {
    Scenario { hosts: 2, loss_per_mille: 0, prepare: "" }.run(DRIVERS, |world| {
        exchange(world, 1)?;
        let mender = (world.rank() == 0).then(|| {
            shell(r#""$0" cut 2"#);
            after_a_pause(|| shell(r#""$0" mend 2"#))
        });
        exchange(world, 2)?;
        mender.into_iter().for_each(assert_awaited);
        Ok(())
    });
}

#[test]
fn a_stopped_peer_is_not_a_failed_one() {
    for transport in ["udp", "udp-plain"] {
        Ranks::new(2).transport(transport).run(|world| -> Result<()> {
            let pids = world.allreduce(vec![process::id()], rankwire::op::Sum).wait()?;
            let waker = (world.rank() == 0).then(|| {
                let peer = Stopped::new(pids[0] - process::id());
                after_a_pause(|| drop(peer))
            });
            exchange(&world, 3)?;
            waker.into_iter().for_each(assert_awaited);
            Ok(())
        });
    }
}
