//! What a lost first segment is taken for.

use std::process::Command;

use rankwire::{Communicator, Result};
use rankwire_test_support::output_of;
use rankwire_test_support::scenario::{Scenario, exchange, shell};

/// The segment sizes of the connections that carried an exchange.
fn segment_sizes(world: &Communicator) -> Result<Vec<u64>> {
    exchange(world, 1)?;
    let sockets = output_of(Command::new("ss").args(["-Htin", "state", "established"])).unwrap();
    let field = |line: &str, name| {
        line.split_whitespace().find_map(|word| word.strip_prefix(name)?.parse().ok())
    };
    let busy = sockets.lines().filter(|line| field(line, "bytes_received:") > Some(10_000));
    let sizes = busy.filter_map(|line| field(line, "mss:")).collect();
    world.barrier().wait()?;
    Ok(sizes)
}

#[test]
fn a_connection_that_is_not_accepted_for_a_while_keeps_its_full_segments() {
    Scenario { hosts: 2, loss_per_mille: 0, prepare: "" }.run(&["tcp"], |world| {
        if world.rank() == 0 {
            // As a full accept queue does, this answers a call and drops all that follows.
            shell(
                r#"nft add table inet wall
                nft add chain inet wall output '{ type filter hook postrouting priority 0; }'
                nft add rule inet wall output ip daddr 10.77.0.2 tcp flags '&' syn == 0 drop
                (sleep 2.3; nft flush ruleset) >/dev/null 2>&1 &"#,
            );
            world.send_slice(1, 1, &[1_u8])?;
        } else {
            world.recv::<u8>(0, 1).wait()?;
        }
        assert_eq!(segment_sizes(world)?, [1448; 2]);
        Ok(())
    });
}

#[test]
fn a_switch_that_drops_full_segments_gets_small_ones() {
    let prepare = r#"for i in 1 2; do ip -n "$TESTBED-$i" link set eth0 mtu 9000; done"#;
    // Only with loss does the switch see single frames.
    Scenario { hosts: 2, loss_per_mille: 1, prepare }.run(&["tcp"], |world| {
        assert_eq!(segment_sizes(world)?, [1208; 2]);
        Ok(())
    });
}
