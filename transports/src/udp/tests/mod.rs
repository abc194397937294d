//! What the conformance suite can't see of the real sockets and rings. All on loopback.

mod confined;

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rankwire_runtime::transport::{JobKey, Setup, Transport};
use rankwire_test_support::requires;
use socket2::{MsgHdr, SockRef};

use super::protocol::tests::{Events, noise};
use super::protocol::{LANES, Lane};
use super::rings::MAX_RINGS;
use super::routes::MAX_CONNECTED;
use super::socket::Segmentation;
use super::{Address, Udp};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn setup(rank: usize, size: usize, ip: IpAddr) -> Setup {
    Setup::new(rank, size, JobKey::new([7; 32]), ip)
}

struct Pair {
    ends: [Udp; 2],
    events: [Events; 2],
}

impl Pair {
    fn new(ip: IpAddr, open: [fn(&Setup) -> io::Result<Udp>; 2]) -> io::Result<Self> {
        let mut ends = [open[0](&setup(0, 2, ip))?, open[1](&setup(1, 2, ip))?];
        for rank in 0..2 {
            ends[rank].add_peer(1 - rank, &ends[1 - rank].address())?;
        }
        Ok(Self { ends, events: Default::default() })
    }

    /// Sends `len` bytes on each lane in each direction, and checks them.
    fn exchange(&mut self, len: usize) {
        let (bytes, deadline) = (noise(len as u64, len), Instant::now() + Duration::from_secs(60));
        let said = &bytes[..len.min(100_000)];
        self.events = Default::default();
        for (rank, end) in self.ends.iter_mut().enumerate() {
            assert_eq!(end.send_priority(1 - rank, &[IoSlice::new(said)]), said.len());
            end.recv_bulk(1 - rank, vec![0; len].into());
            end.send_bulk(1 - rank, bytes.clone().into());
        }
        let done = |seen: &Events| seen.sources_back == 1 && seen.priority.len() >= said.len();
        while !self.events.iter().all(done) {
            assert!(Instant::now() < deadline, "timed out");
            for (end, events) in self.ends.iter_mut().zip(&mut self.events) {
                end.poll(Instant::now(), events);
                end.flush(Instant::now(), events);
            }
        }
        assert!(self.events.iter().all(|seen| seen.bulk == bytes && seen.priority == said));
    }
}

#[test]
fn the_two_drivers_talk_to_each_other_over_both_ip_versions() {
    Pair::new(LOOPBACK, [Udp::open, Udp::open_plain]).unwrap().exchange(3 << 20);
    let ip = IpAddr::V6(Ipv6Addr::LOCALHOST);
    if requires("IPv6 on loopback", UdpSocket::bind((ip, 0)).is_ok()) {
        Pair::new(ip, [Udp::open, Udp::open_plain]).unwrap().exchange(3 << 20);
    }
}

#[test]
fn rings_follow_the_busy_threads_and_outlive_them() {
    let mut pair = Pair::new(LOOPBACK, [Udp::open; 2]).unwrap();
    if !requires("io_uring", pair.ends[0].profile().name == "udp") {
        return;
    }
    for _ in 0..6 * MAX_RINGS {
        pair.exchange(100_000);
        std::thread::scope(|scope| scope.spawn(|| pair.exchange(4 << 20)).join().unwrap());
    }
    // A ring that failed would have left none.
    assert!(pair.ends.iter().all(|end| end.driver.rings.count() == MAX_RINGS));
}

#[test]
fn tiny_socket_buffers_lose_nothing() {
    let mut pair = Pair::new(LOOPBACK, [Udp::open, Udp::open_plain]).unwrap();
    for socket in pair.ends.iter().flat_map(|end| &end.driver.sockets) {
        SockRef::from(&socket.as_fd()).set_recv_buffer_size(20_000).unwrap();
    }
    pair.exchange(2 << 20);
}

fn both_ip_versions() -> impl Iterator<Item = IpAddr> {
    let has_v6 = requires("IPv6 on loopback", UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok());
    [LOOPBACK].into_iter().chain(has_v6.then_some(Ipv6Addr::LOCALHOST.into()))
}

#[test]
fn the_window_fits_the_buffer_and_the_priority_lane_gets_the_first_band() {
    for ip in both_ip_versions() {
        let udp = Udp::open(&setup(0, 2, ip)).unwrap();
        for (socket, marks) in udp.driver.sockets.iter().zip([(36 << 2, 6), (0b10, 0)]) {
            let socket = SockRef::from(socket);
            let class = if ip.is_ipv4() { socket.tos_v4() } else { socket.tclass_v6() };
            assert_eq!((class.unwrap(), socket.priority().unwrap()), marks);
            let charged = udp.profile().max_window.div_ceil(1445) * 2304;
            assert!(charged < socket.recv_buffer_size().unwrap() * 3 / 4);
        }
    }
}

#[test]
fn both_drivers_see_congestion_marks_on_single_datagrams_and_on_batches() {
    for (ip, open) in
        both_ip_versions().flat_map(|ip| [Udp::open, Udp::open_plain].map(|it| (ip, it)))
    {
        let (mut udp, sender) =
            (open(&setup(0, 2, ip)).unwrap(), UdpSocket::bind((ip, 0)).unwrap());
        let (sender, to) = (SockRef::from(&sender), udp.address.socket(Lane::Bulk).into());
        for (class, segment) in [(0b10, 4000), (0b11, 4000), (0b10, 1000), (0b11, 1000)] {
            if ip.is_ipv4() { sender.set_tos_v4(class) } else { sender.set_tclass_v6(class) }
                .unwrap();
            let (parts, control) = ([IoSlice::new(&[7; 4000])], Segmentation::new(segment));
            let message = MsgHdr::new().with_buffers(&parts).with_control(control.bytes());
            sender.sendmsg(&message.with_addr(&to), 0).unwrap();
            let (mut left, deadline) = (4000, Instant::now() + Duration::from_secs(60));
            while left > 0 {
                assert!(Instant::now() < deadline, "timed out");
                udp.driver.receive_bulk(|bytes, is_marked| {
                    assert!(is_marked == (class == 0b11) && bytes.iter().all(|&byte| byte == 7));
                    left -= bytes.len();
                });
            }
        }
    }
}

#[test]
fn strays_at_both_sockets_harm_nothing() {
    let mut pair = Pair::new(LOOPBACK, [Udp::open, Udp::open_plain]).unwrap();
    let outsider = UdpSocket::bind((LOOPBACK, 0)).unwrap();
    for len in [0, 1, 15, 27, 1472, 65_507, 0, 0] {
        for (end, lane) in pair.ends.iter().flat_map(|end| LANES.map(|lane| (end, lane))) {
            outsider.send_to(&noise(1, len), end.address.socket(lane)).unwrap();
        }
        pair.exchange(200_000);
    }
}

#[test]
fn a_token_is_good_for_one_rank_of_one_job() {
    let address = Address { nonce: 1, ports: [5, 6], ip: LOOPBACK };
    let token = address.token(0, &JobKey::new([1; 32]));
    assert_ne!(token, address.token(0, &JobKey::new([2; 32])));
    assert_ne!(token, address.token(1, &JobKey::new([1; 32])));
    assert_ne!(token, Address { nonce: 2, ..address }.token(0, &JobKey::new([1; 32])));
}

#[test]
fn sockets_are_bounded_however_many_peers_are_busy() {
    const PEERS: usize = 40;
    let mut udp = Udp::open(&setup(0, PEERS + 1, LOOPBACK)).unwrap();
    let deaf = Udp::open_plain(&setup(1, PEERS + 1, LOOPBACK)).unwrap();
    for peer in 1..=PEERS {
        udp.add_peer(peer, &deaf.address()).unwrap();
        for _ in 0..100 {
            udp.send_priority(peer, &[IoSlice::new(b"x")]);
            udp.flush(Instant::now(), &mut Events::default());
        }
    }
    assert_eq!(udp.routes.connected.len(), MAX_CONNECTED);
    assert!(!udp.driver.is_blocked(Lane::Priority));
}

#[test]
fn a_peer_that_cannot_be_reached_is_refused_with_the_reason() {
    let mut udp = Udp::open_plain(&setup(0, 2, LOOPBACK)).unwrap();
    let other_version = Address { ip: Ipv6Addr::LOCALHOST.into(), ..udp.address };
    let error = udp.add_peer(1, &other_version.encode()).unwrap_err();
    assert!(error.to_string().contains("use one IP version"), "{error}");
    let error = udp.add_peer(2, &udp.address()).unwrap_err();
    assert!(error.to_string().contains("no such rank"), "{error}");
}

#[test]
fn a_device_that_cannot_segment_gets_single_datagrams() {
    let mut pair = Pair::new(LOOPBACK, [Udp::open, Udp::open_plain]).unwrap();
    for socket in pair.ends.iter_mut().flat_map(|end| &mut end.driver.sockets) {
        socket.segments = false;
    }
    pair.exchange(2 << 20);
}
