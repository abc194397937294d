//! Hosts with a distribution's defaults.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use rankwire::testing::TRANSPORTS;
use rankwire_test_support::cluster::{Topology, kernel_counter};
use rankwire_test_support::scenario::Scenario;
use rankwire_test_support::{output_of, pattern};
use socket2::SockRef;

use super::hosts_up_to;

#[test]
fn a_crowd_that_gathers_eager_sized_blocks_overflows_no_socket() {
    const LEN: usize = 64 << 10;
    let over_udp = TRANSPORTS.iter().copied().filter(|name| ["udp", "quic"].contains(name));
    // Small port buffers also turn offload off, so the root is charged for single datagrams.
    let stock = |topology| Topology { has_small_buffers: true, ..topology }.stock();
    let scenario = Scenario { hosts: hosts_up_to(12), loss_per_mille: 0, prepare: "" };
    scenario.run_on(stock, &[], &Vec::from_iter(over_udp), |world| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
        assert_eq!(SockRef::from(&socket).recv_buffer_size().unwrap(), 2 * (208 << 10));

        // QUIC's handshakes are repeated for as long as the root is busy with others.
        world
            .gather(0, vec![0_u8], vec![0; if world.rank() == 0 { world.size() } else { 0 }])
            .wait()?;
        let overflows = || {
            let table = fs::read_to_string("/proc/net/snmp").unwrap();
            kernel_counter(&table, "Udp:", "RcvbufErrors").unwrap()
        };
        let before = overflows();
        let blocks = if world.rank() == 0 { world.size() } else { 0 };
        for _ in 0..10 {
            world.barrier().wait()?;
            let gather = world.gather(0, pattern(world.rank(), LEN), vec![0; blocks * LEN]);
            if world.rank() == 0 {
                output_of(&mut stop_for_a_moment()).unwrap();
            }
            let (_, all) = gather.wait()?;
            assert!(all.chunks(LEN).enumerate().all(|(rank, block)| block == pattern(rank, LEN)));
        }
        let sockets = output_of(Command::new("ss").args(["-Huamn", "--tos"])).unwrap();
        assert_eq!(overflows(), before, "{sockets}");
        Ok(())
    });
}

/// Keeps this process from reading for as long as the link needs to fill its sockets twice.
fn stop_for_a_moment() -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "kill -STOP $PPID; sleep 0.006; kill -CONT $PPID"]);
    command
}
