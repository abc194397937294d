//! Real processes over TCP, on networks that lose packets, and on several at once.
#![cfg(target_os = "linux")]

mod dialling;
mod links;

use rankwire::{Communicator, Result};
use rankwire_test_support::cluster;
use rankwire_test_support::scenario::{Scenario, assert_repeated, exchange};

/// One of this host's counters in `/proc/net/netstat`.
fn kernel_counter(name: &str) -> u64 {
    let table = std::fs::read_to_string("/proc/net/netstat").unwrap();
    cluster::kernel_counter(&table, "TcpExt:", name).unwrap()
}

/// Bounces a message, which ends in a packet that nothing follows. Asserts that the
/// kernel's timers mended few of the losses.
fn bounce(world: &Communicator, rounds: usize, len: usize) -> Result<()> {
    let peer = 1 - world.rank();
    for turn in 0..2 * rounds {
        match turn % 2 == world.rank() {
            true => drop(world.send(peer, 0, vec![turn as u8; len])),
            false => assert!(world.recv::<u8>(peer, 0).wait()?.data == vec![turn as u8; len]),
        }
    }
    let repeated = world.counters().peers[&peer].retransmits;
    let by_timers = kernel_counter("TCPTimeouts");
    assert!(repeated > 20 && by_timers < repeated / 4, "{by_timers} of {repeated} by a timer");
    Ok(())
}

#[test]
fn a_lost_small_message_waits_for_no_timer() {
    Scenario { hosts: 2, loss_per_mille: 20, prepare: "" }
        .run(&["tcp"], |world| bounce(world, 3000, 8));
}

#[test]
fn the_lost_end_of_a_large_message_waits_for_no_timer() {
    let scenario = Scenario { hosts: 2, loss_per_mille: 20, prepare: "" };
    scenario.run(&["tcp"], |world| bounce(world, 30, 300_000));
}

#[test]
fn padding_on_both_lanes_changes_no_message() {
    Scenario { hosts: 3, loss_per_mille: 30, prepare: "" }.run(&["tcp"], |world| {
        exchange(world, 3)?;
        assert_repeated(world, 30);
        Ok(())
    });
}
