//! What the conformance suite can't see: marks, and which rails are used. Each subnet of loopback is a network.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, JobKey, Setup, Sink, Source, Transport};
use rankwire_test_support::{pattern, requires};
use socket2::Socket;

use super::{Interface, Lane, Tcp, kernel, rails, socket};

#[derive(Default)]
struct Heard {
    priority: Vec<u8>,
    bulk: Vec<u8>,
    is_writable: bool,
    failure: Option<String>,
}

impl Inbox for Heard {
    fn priority(&mut self, _: Rank, bytes: &[u8]) {
        self.priority.extend(bytes);
    }

    fn writable(&mut self, _: Rank) {
        self.is_writable = true;
    }

    fn sent(&mut self, _: Rank, _: Source) {}

    fn received(&mut self, _: Rank, sink: Sink) {
        self.bulk.extend_from_slice(&sink);
    }

    fn failed(&mut self, _: Rank, cause: io::Error) {
        self.failure = Some(cause.to_string());
    }
}

struct Pair {
    ends: [Tcp; 2],
    heard: [Heard; 2],
}

fn setup(rank: Rank, ip: IpAddr) -> Setup {
    Setup::new(rank, 2, JobKey::new([7; 32]), ip)
}

impl Pair {
    fn of(mut ends: [Tcp; 2]) -> Self {
        for rank in 0..2 {
            ends[rank].add_peer(1 - rank, &ends[1 - rank].address()).unwrap();
        }
        Self { ends, heard: Default::default() }
    }

    /// With a network for each speed and distance.
    fn on(networks: &[(u32, u32)]) -> Self {
        Self::of([0, 1].map(|rank| {
            let interface = |(&(megabits, distance), subnet)| {
                let ip = [127, 0, subnet, 1 + rank as u8].into();
                Interface { prefix: 24, megabits, distance, ..Interface::at(ip) }
            };
            let all = Vec::from_iter(networks.iter().zip(1..).map(interface));
            Tcp::open_on(&setup(rank, all[0].ip), &all[0], &all[1..]).unwrap()
        }))
    }

    fn run_until(&mut self, done: impl Fn(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(self) {
            assert!(Instant::now() < deadline, "timed out");
            for (end, heard) in self.ends.iter_mut().zip(&mut self.heard) {
                end.poll(Instant::now(), heard);
            }
        }
    }

    /// Sends from rank 0 on both lanes.
    fn send(&mut self, len: usize) {
        self.heard = Default::default();
        if self.ends[0].send_priority(1, &[IoSlice::new(b"!")]) == 0 {
            self.run_until(|pair| pair.heard[0].is_writable);
            assert_eq!(self.ends[0].send_priority(1, &[IoSlice::new(b"!")]), 1);
        }
        self.ends[1].recv_bulk(0, vec![0; len].into());
        self.ends[0].send_bulk(1, pattern(1, len).into());
        self.run_until(|pair| pair.heard[1].bulk.len() == len && pair.heard[1].priority == b"!");
        assert!(self.heard[1].bulk == pattern(1, len));
    }

    fn open_all_rails(&mut self) {
        self.send(1);
        let is_open = |end: &mut Tcp, peer| {
            end.link(peer).channels().all(|channel| channel.connection.socket().is_some())
        };
        self.run_until(|pair| is_open(&mut pair.ends[0], 1) && is_open(&mut pair.ends[1], 0));
    }

    fn socket(&mut self, rank: Rank, lane: Lane) -> &Socket {
        self.ends[rank].link(1 - rank).channel(lane).connection.socket().unwrap()
    }

    fn priority_subnet(&mut self) -> u8 {
        let address = self.socket(0, Lane::Priority).peer_addr().unwrap();
        address.as_socket_ipv4().unwrap().ip().octets()[2]
    }

    fn kib_on(&mut self, rail: u8) -> u64 {
        kernel::counters(self.socket(1, Lane::Bulk(rail))).bytes_received >> 10
    }
}

#[test]
fn the_priority_lane_gets_the_first_band_at_both_ends_on_both_ip_versions() {
    for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        if !requires("IPv6 on loopback", TcpListener::bind((ip, 0)).is_ok()) {
            return;
        }
        let mut pair = Pair::of([0, 1].map(|rank| Tcp::open(&setup(rank, ip)).unwrap()));
        pair.open_all_rails();
        for rank in 0..2 {
            for (lane, marks) in [(Lane::Priority, (36, 6)), (Lane::Bulk(0), (0, 0))] {
                let socket = pair.socket(rank, lane);
                let class = if ip.is_ipv4() { socket.tos_v4() } else { socket.tclass_v6() };
                assert_eq!((class.unwrap() >> 2, socket.priority().unwrap()), marks);
            }
        }
    }
}

#[test]
fn small_messages_take_the_nearest_fast_network_and_large_ones_all_fast_ones() {
    let mut pair = Pair::on(&[(1000, 10), (25_000, 21), (25_000, 10)]);
    pair.open_all_rails();
    pair.send(4 << 20);
    assert_eq!(pair.priority_subnet(), 3);
    let kib = [0, 1, 2].map(|rail| pair.kib_on(rail));
    assert!(kib[0] < 20 && kib[1] > 1000 && kib[2] > 1000, "{kib:?}");
}

#[test]
fn a_network_that_does_not_answer_gives_way_to_the_first() {
    let mut pair = Pair::on(&[(1000, 10), (25_000, 10)]);
    // A full accept queue drops calls, as a dead network does.
    let mut ports = pair.ends[1].listener.ports.clone();
    let deaf = socket::new(ports[1].address).unwrap();
    deaf.bind(&std::net::SocketAddr::new(ports[1].address.ip(), 0).into()).unwrap();
    deaf.listen(0).unwrap();
    ports[1].address = deaf.local_addr().unwrap().as_socket().unwrap();
    let _filler = std::net::TcpStream::connect(ports[1].address).unwrap();
    pair.ends[0].add_peer(1, &rails::encode(&ports)).unwrap();
    pair.send(1 << 20);
    assert_eq!(pair.priority_subnet(), 1);
    assert!(pair.kib_on(0) >= 1024 && pair.ends[0].doubted[1]);
}

#[test]
fn a_record_for_bytes_that_have_arrived_fails_the_link() {
    let mut pair = Pair::on(&[(0, 0); 2]);
    pair.open_all_rails();
    pair.ends[1].recv_bulk(0, vec![0; 10].into());
    let mut record = [0; 129];
    record[0] = 1;
    socket::write(pair.socket(0, Lane::Bulk(1)), &[IoSlice::new(&record)]).unwrap();
    pair.run_until(|pair| pair.heard[1].failure.is_some());
    assert_eq!(pair.heard[1].failure.as_deref(), Some("it sent the same bulk twice"));
}
