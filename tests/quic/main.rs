//! Real jobs over QUIC, each in a network namespace of its own, whose every packet can be recorded.
#![cfg(target_os = "linux")]

use std::io::Read;
use std::process::Command;
use std::{env, fs, thread};

use rankwire::testing::Ranks;
use rankwire::{Communicator, Result};
use rankwire_test_support::is_root;
use socket2::{Domain, Protocol, Socket, Type};

const INSIDE: &str = "QUIC_TEST_INSIDE";

/// Runs this test again in a namespace whose only interface is loopback, and is true only there.
fn is_isolated(mtu: u32) -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    if !is_root() {
        return false;
    }
    let script = format!(r#"ip link set lo up mtu {mtu}; exec timeout 120 "$0" "$1" --exact"#);
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-ec", &script]).arg(env::current_exe().unwrap());
    let output = command.arg(thread::current().name().unwrap()).env(INSIDE, "1").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

/// Keeps the namespace's packets from now on.
struct Recorder(Socket);

impl Recorder {
    fn start() -> Self {
        let every_protocol = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol)).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 64 << 20).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    fn stop(self) -> Vec<u8> {
        let (mut packets, mut space) = (Vec::new(), vec![0; 1 << 17]);
        while let Ok(len) = (&self.0).read(&mut space) {
            packets.extend_from_slice(&space[..len]);
        }
        packets
    }
}

fn shows(packets: &[u8], secret: &str) -> bool {
    packets.windows(secret.len()).any(|window| window == secret.as_bytes())
}

/// Payloads that travel in a batch, with their envelope, and on the bulk lane.
const PAYLOADS: [(&str, usize); 3] =
    [("a small secret", 1), ("an eager secret", 1000), ("a bulky secret", 30_000)];
const LAST_WORDS: &str = "a secret cause of death";

/// Rank 1 gets each payload and dies, so that rank 0 hears its last words on the control channel.
fn confide(world: Communicator) -> Result<()> {
    for (text, copies) in PAYLOADS {
        let payload = text.repeat(copies).into_bytes();
        match world.rank() {
            0 => drop(world.send(1, 0, payload).wait()?),
            _ => assert!(world.recv::<u8>(0, 0).wait()?.data == payload),
        }
    }
    world.barrier().wait()?;
    assert!(world.rank() == 0, "{LAST_WORDS}");
    world.recv::<u8>(1, 0).wait().map(drop)
}

#[test]
fn no_payload_crosses_the_wire_in_the_clear_over_quic_and_no_bootstrap_content_ever() {
    if !is_isolated(1500) {
        return;
    }
    // Each rank's endpoint info has this, to tell which ranks share a machine.
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    // TCP shows that the recorder sees payloads, and the greeting that it sees the control channel.
    for (transport, is_clear) in [("tcp", true), ("quic", false)] {
        let recorder = Recorder::start();
        Ranks::new(2).transport(transport).observe(confide, |endings| {
            assert!(endings[0].stderr().contains(LAST_WORDS), "{}", endings[0].stderr());
            let packets = recorder.stop();
            let sent: usize = PAYLOADS.iter().map(|(text, copies)| text.len() * copies).sum();
            assert!(packets.len() > sent && shows(&packets, "rankwire"), "over {transport}");
            for (text, _) in PAYLOADS {
                assert_eq!(shows(&packets, text), is_clear, "{text} over {transport}");
            }
            for secret in [boot_id.trim(), LAST_WORDS] {
                assert!(!shows(&packets, secret), "{secret} over {transport}");
            }
        });
    }
}

#[test]
fn an_mtu_too_small_for_quic_is_named() {
    if is_isolated(1000) {
        Ranks::new(2).transport("quic").observe(
            |world| world.barrier().wait(),
            |endings| {
                assert!(endings.iter().all(|ending| !ending.success()));
                let said: String = endings.iter().map(|ending| ending.stderr()).collect();
                assert!(said.contains("MTU is 1000 and QUIC needs 1228"), "{said}");
            },
        );
    }
}
