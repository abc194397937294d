//! Which network and ports a job uses, on clusters that are harder than one switch.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use rankwire::Result;
use rankwire::testing::TRANSPORTS;
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;

fn socket_transports() -> impl Iterator<Item = &'static str> {
    TRANSPORTS.iter().copied().filter(|name| !["shm", "verbs"].contains(name))
}

/// Each pair of ranks swaps messages of a few frames and of many.
fn exchange(world: &rankwire::Communicator) -> Result<()> {
    for len in [3000, 8000, 1_000_000] {
        for step in 1..world.size() {
            let to = (world.rank() + step) % world.size();
            let from = (world.rank() + world.size() - step) % world.size();
            let sent = world.send(to, 0, vec![world.rank() as u8; len]);
            assert!(world.recv::<u8>(from, 0).wait()?.data == vec![from as u8; len]);
            sent.wait()?;
        }
    }
    Ok(())
}

/// Talks to all, and prints the address on which this rank listens for TCP.
pub fn show_address() -> Result<()> {
    let world = rankwire::init().wait()?;
    exchange(&world)?;
    let sockets = String::from_utf8(Command::new("ss").arg("-Hltnp").output().unwrap().stdout);
    let own = format!("pid={},", std::process::id());
    for row in sockets.unwrap().lines().filter(|row| row.contains(&own)) {
        println!("{}", row.split_whitespace().nth(3).unwrap().rsplit_once(':').unwrap().0);
    }
    world.shutdown().wait()
}

/// A second switch, 10.88.0.0/24, for these hosts. Its interface is listed after the first's.
fn add_network(cluster: &Cluster, hosts: &[u8]) {
    cluster.configure(&[1], "ip -n $TESTBED-switch link add br1 up type bridge");
    cluster.configure(
        hosts,
        "ip link add eth1 up type veth peer name second$n netns $TESTBED-switch
         ip -n $TESTBED-switch link set second$n up master br1
         ip addr add 10.88.0.$n/24 dev eth1",
    );
}

#[test]
fn an_interface_is_chosen_by_name_or_subnet_and_one_that_is_missing_is_named() {
    let program = program(show_address);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    // The launcher's host is not on it.
    add_network(&cluster, &[2, 3]);
    let on = |interface: &str, hosts: &[u8]| {
        let options = words(&["--interface", interface]);
        finish(&mut cluster.run(2, hosts, &[options, program.clone()].concat()))
    };
    for interface in ["eth1", "10.88.0.0/16", "ib*,eth1,eth0"] {
        assert_eq!(on(interface, &[2, 3]).lines(), ["10.88.0.2", "10.88.0.3"]);
    }
    on("eth1", &[1, 2]).assert_verdict(&["rank 0 (host1)", "\"eth1\"", "eth0 (10.77.0.1/24)"]);
}

#[test]
fn the_network_that_reaches_every_host_is_chosen_though_some_found_another_first() {
    let program = program(show_address);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    add_network(&cluster, &[1, 2, 3]);
    cluster.configure(&[3], "ip addr flush dev eth0");
    // The two hosts that share the other network listen there too, for large messages.
    assert_eq!(
        finish(&mut cluster.run(3, &[1, 2, 3], &program)).lines(),
        ["10.77.0.1", "10.77.0.2", "10.88.0.1", "10.88.0.2", "10.88.0.3"]
    );
}

#[test]
fn a_range_of_ports_gets_every_transport_through_a_firewall_and_probes_do_no_harm() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let mut probes = Vec::new();
        for (host, port) in (1..=2).flat_map(|host| (61000..=61004).map(move |port| (host, port))) {
            for bytes in [&b""[..], &b"GET / HTTP/1.0\r\n\r\n".repeat(9), &[0xff; 5000]] {
                if let Ok(mut stream) = TcpStream::connect((format!("10.77.0.{host}"), port)) {
                    let _ = stream.write_all(bytes);
                    probes.push(stream);
                }
            }
        }
        exchange(&world)?;
        println!("{} ports", probes.len() / 3);
        // Nobody's ports close while another rank probes them.
        world.barrier().wait()?;
        world.shutdown().wait()
    });
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    cluster.configure(
        &[1, 2],
        "nft add table inet wall
         nft add chain inet wall input '{ type filter hook input priority 0; }'
         nft add rule inet wall input tcp flags '&' '(syn|ack)' == syn tcp dport != 61000-61004 drop
         nft add rule inet wall input udp dport != 61000-61004 drop",
    );
    let job = |transport: &str, ports: &str| {
        let options =
            format!("-N 2 -H 10.77.0.1,10.77.0.2 --transport {transport} --ports {ports}");
        finish(cluster.launch(&cluster.rsh(), &options).args(&program))
    };
    // TCP goes twice, since a job leaves its connections in TIME_WAIT.
    for transport in socket_transports().chain(["tcp"]) {
        let listeners = if transport == "tcp" { "5 ports" } else { "1 ports" };
        assert_eq!(job(transport, "61000-61004").lines(), [listeners; 4], "{transport}");
    }
    job("tcp", "61000-61001").assert_verdict(&["(host1)", "no port from 61000 to 61001 is free"]);
}

#[test]
fn jumbo_frames_that_the_switch_drops_give_way_to_smaller_ones() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        exchange(&world)?;
        println!("done");
        world.shutdown().wait()
    });
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    // With offload, whole batches would pass the switch whatever their frames' size.
    let jumbo = "ip link set eth0 mtu 9000; ethtool -K eth0 tso off tx-udp-segmentation off >&2";
    cluster.configure(&[1, 2], jumbo);
    let jobs = socket_transports().map(|transport| {
        // The third host has standard frames.
        let mut job = cluster.run(3, &[1, 2, 3], &program);
        (transport, start(job.env("RANKWIRE_TRANSPORT", transport)))
    });
    for (transport, mut job) in jobs.collect::<Vec<_>>() {
        assert_eq!(job.finish().lines(), ["done"; 3], "{transport}");
    }
}

#[test]
fn the_control_channel_passes_a_switch_that_drops_jumbo_frames() {
    let program = program(|| rankwire::init().wait().map(|_| println!("joined")));
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    cluster.configure(&[1, 2], "ip link set eth0 mtu 9000; ethtool -K eth0 tso off >&2");
    // Their cards together are larger than a standard frame.
    assert_eq!(finish(&mut cluster.run(24, &[1, 2], &program)).lines(), ["joined"; 24]);
}

#[test]
fn every_transport_runs_where_hosts_have_only_ipv6() {
    let program = program(show_address);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    cluster.configure(&[1, 2], "ip -4 addr flush dev eth0; ip addr add fd77::$n/64 dev eth0 nodad");
    for transport in socket_transports() {
        let options = format!("--hosts host1,2 --transport {transport}");
        let finished = finish(cluster.launch(&cluster.rsh(), &options).args(&program));
        let listeners: &[_] = if transport == "tcp" { &["[fd77::1]", "[fd77::2]"] } else { &[] };
        assert_eq!(finished.lines(), listeners, "{transport}");
    }
}
