//! Ranks that another launcher started settle on one network. It needs root.

use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};
use rankwire_test_support::process::*;

use crate::mpiexec::hydra;

/// Each rank says on which network it listens first. Its later sockets are only for large messages.
fn show_network() -> rankwire::Result<()> {
    let world = rankwire::init().wait()?;
    let sockets = finish(&mut command(&words(&["ss", "-Hltnp", "src", "10.0.0.0/8"]))).stdout;
    let own = format!("pid={},fd=", std::process::id());
    let descriptor = |row: &str| row.split_once(&own)?.1.split_once(')')?.0.parse::<u32>().ok();
    let (_, row) = sockets.lines().filter_map(|row| Some((descriptor(row)?, row))).min().unwrap();
    println!("{}", &row.split_whitespace().nth(3).unwrap()[..5]);
    world.shutdown().wait()
}

#[test]
fn dropped_calls_move_no_rank_to_the_second_network_and_a_dead_first_moves_all() {
    let program = program(show_network);
    let Some(hydra) = hydra() else { return };
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    cluster.configure(&[1], "ip -n $TESTBED-switch link add br1 up type bridge");
    cluster.configure(
        &[1, 2, 3],
        "ip link add eth1 up type veth peer name second$n netns $TESTBED-switch
         ip -n $TESTBED-switch link set second$n up master br1
         ip addr add 10.88.0.$n/24 dev eth1",
    );
    let networks = |dropped: &str| {
        cluster.configure(
            &[1],
            &format!(
                "nft flush ruleset; nft 'add table ip t; add chain ip t in {{ type filter hook input \
                 priority 0; }}; add rule ip t in iif eth0 tcp dport 61000-61020 tcp flags syn \
                 {dropped} drop'"
            ),
        );
        let hosts = "-localhost 10.77.0.1 -hosts 10.77.0.1:1,10.77.0.2:2,10.77.0.3:1 -n 4";
        let mut job = cluster.testbed(&format!("exec 1 {hydra} {hosts} -launcher rsh"));
        job.args(["-launcher-exec", TESTBED]).args(&program).env("RANKWIRE_PORTS", "61000-61020");
        let said = finish(&mut job).lines().concat();
        ["10.77", "10.88"].map(|network| said.matches(network).count())
    };
    // The third host's first three SYNs outlast the first address's head start.
    assert_eq!(networks("ip saddr 10.77.0.3 quota until 180 bytes"), [4, 0]);
    assert_eq!(networks("ip saddr 10.77.0.3"), [0, 4]);
}
