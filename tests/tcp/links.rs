//! Hosts that are joined by two networks.

use std::time::{Duration, Instant};

use rankwire::{Communicator, ErrorKind, Result};
use rankwire_test_support::cluster::Topology;
use rankwire_test_support::pattern;
use rankwire_test_support::scenario::{Scenario, exchange, finish, interface_counter, shell};

const PAIR: Scenario = Scenario { hosts: 2, loss_per_mille: 0, prepare: "" };
const LEN: usize = 1 << 20;

fn two_links(topology: Topology) -> Topology {
    topology.with_second_link("1gbit")
}

/// Streams from rank 0, and returns the percentage that crossed the second link.
fn stream(world: &Communicator, messages: usize) -> Result<u64> {
    let (name, mut bytes) = (["tx_bytes", "rx_bytes"][world.rank()], pattern(1, LEN));
    let counts = || ["eth0", "eth1"].map(|interface| interface_counter(interface, name));
    let before = counts();
    for _ in 0..messages {
        match world.rank() {
            0 => world.send_slice(1, 0, &bytes)?,
            _ => {
                let received = world.recv::<u8>(0, 0).wait()?.data;
                assert!(std::mem::replace(&mut bytes, received) == bytes);
            }
        }
    }
    world.barrier().wait()?;
    let [first, second] = [0, 1].map(|link| counts()[link] - before[link]);
    Ok(100 * second / (first + second))
}

#[test]
fn large_messages_cross_both_links_and_arrive_whole_through_loss() {
    Scenario { loss_per_mille: 5, ..PAIR }.run_on(two_links, &[], &["tcp"], |world| {
        exchange(world, 3)?;
        let share = stream(world, 30)?;
        assert!((10..90).contains(&share), "{share}%");
        Ok(())
    });
}

#[test]
fn a_slow_link_that_claims_to_be_fast_is_soon_spared() {
    PAIR.run_on(
        |topology| topology.with_second_link("20mbit"),
        &[],
        &["tcp"],
        |world| {
            stream(world, 10)?;
            let share = stream(world, 30)?;
            assert!(share < 5, "{share}%");
            Ok(())
        },
    );
}

#[test]
fn an_interface_that_the_user_chose_is_the_only_one_used() {
    PAIR.run_on(two_links, &[("RANKWIRE_INTERFACE", "eth0")], &["tcp"], |world| {
        assert_eq!(stream(world, 5)?, 0);
        Ok(())
    });
}

#[test]
fn a_dead_link_a_container_bridge_and_a_second_nic_on_one_subnet_hold_nothing_up() {
    let prepare = r#"ip -n "$TESTBED-switch" link set second2 nomaster
    for i in 1 2; do
        ip -n "$TESTBED-$i" link add docker0 up type bridge
        ip -n "$TESTBED-$i" addr add 172.17.0.1/16 dev docker0
        ip -n "$TESTBED-switch" link add "third$i" up master br0 type veth peer name eth2 netns "$TESTBED-$i"
        ip -n "$TESTBED-$i" addr add "10.77.0.10$i/24" dev eth2 metric 100
        ip -n "$TESTBED-$i" link set eth2 up
    done"#;
    Scenario { prepare, ..PAIR }.run_on(two_links, &[], &["tcp"], |world| {
        let began = Instant::now();
        assert_eq!(stream(world, 5)?, 0);
        // An address that doesn't answer takes the kernel 3 s to give up on.
        assert!(began.elapsed() < Duration::from_secs(3));
        exchange(world, 1)
    });
}

#[test]
fn a_link_that_is_cut_for_a_moment_loses_nothing_and_one_that_stays_cut_is_named() {
    PAIR.run_on(two_links, &[("RANKWIRE_LIVENESS_TIMEOUT", "2s")], &["tcp"], |world| {
        let on_first = |script| (world.rank() == 0).then(|| shell(script));
        stream(world, 3)?;
        on_first(r#""$0" cut 2 eth1; (sleep 0.3; "$0" mend 2 eth1) >/dev/null 2>&1 &"#);
        stream(world, 3)?;
        // A rail that has stalled rests for a while.
        while world.allreduce_scalar(stream(world, 10)?, rankwire::op::Min)? < 10 {}
        on_first(r#""$0" cut 2 eth1"#);
        let error = std::iter::repeat_with(|| stream(world, 10)).find_map(Result::err).unwrap();
        let (own, other) = (world.rank() + 1, 2 - world.rank());
        let link = format!("the link from eth1 (10.88.0.{own}) to 10.88.0.{other} has gone silent");
        assert!(
            error.kind() == ErrorKind::PeerDied && error.to_string().contains(&link),
            "{error}"
        );
        finish()
    });
}
