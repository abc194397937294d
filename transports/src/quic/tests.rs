//! What the conformance suite can't see: each layer of authentication alone, and bad paths.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::address::Address;
use super::identity::key_pair;
use super::*;

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn key(byte: u8) -> JobKey {
    JobKey::new([byte; 32])
}

#[derive(Default)]
struct Heard {
    priority: Vec<u8>,
    bulk: Vec<u8>,
    failure: Option<String>,
}

impl Inbox for Heard {
    fn priority(&mut self, _: Rank, bytes: &[u8]) {
        self.priority.extend(bytes);
    }

    fn writable(&mut self, _: Rank) {}

    fn sent(&mut self, _: Rank, _: Source) {}

    fn received(&mut self, _: Rank, sink: Sink) {
        self.bulk.extend_from_slice(&sink);
    }

    fn failed(&mut self, _: Rank, cause: io::Error) {
        assert_eq!(self.failure.replace(cause.to_string()), None);
    }
}

/// Two ranks in virtual time, on loopback.
struct Pair {
    ranks: [Quic; 2],
    heard: [Heard; 2],
    now: Instant,
}

impl Pair {
    fn new(ip: IpAddr) -> Self {
        Self::of([0, 1].map(|rank| Quic::open(&Setup::new(rank, 2, key(1), ip)).unwrap()))
    }

    fn of(mut ranks: [Quic; 2]) -> Self {
        for rank in [0, 1] {
            let address = ranks[1 - rank].address();
            ranks[rank].add_peer(1 - rank, &address).unwrap();
        }
        Self { ranks, heard: Default::default(), now: Instant::now() }
    }

    fn say(&mut self, rank: Rank, bytes: &[u8]) {
        assert_eq!(self.ranks[rank].send_priority(1 - rank, &[IoSlice::new(bytes)]), bytes.len());
    }

    fn step(&mut self, time: Duration) {
        self.now += time;
        for (rank, heard) in self.ranks.iter_mut().zip(&mut self.heard) {
            rank.poll(self.now, heard);
            rank.flush(self.now, heard);
        }
    }

    fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(self) {
            assert!(Instant::now() < deadline, "timed out");
            self.step(Duration::from_micros(200));
        }
    }

    /// Puts a relay on the way from rank 0 to rank 1. Rank 0 must be the caller.
    fn relayed() -> (Self, Relay) {
        let mut pair = Self::new(V4);
        let socket = UdpSocket::bind((V4, 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        let detour =
            Address::new(pair.ranks[1].endpoint.address.nonce, socket.local_addr().unwrap());
        pair.ranks[0].add_peer(1, &detour.encode()).unwrap();
        let ends = pair.ranks.each_ref().map(|rank| rank.socket.local);
        (pair, Relay { socket, ends })
    }
}

struct Relay {
    socket: UdpSocket,
    ends: [SocketAddr; 2],
}

impl Relay {
    /// `meddle` may change each datagram, and says how many copies go on.
    fn forward(&self, mut meddle: impl FnMut(&mut [u8]) -> usize) {
        let mut space = [0; 9000];
        while let Ok((len, from)) = self.socket.recv_from(&mut space) {
            for _ in 0..meddle(&mut space[..len]) {
                let to = self.ends[usize::from(from == self.ends[0])];
                self.socket.send_to(&space[..len], to).unwrap();
            }
        }
    }
}

#[test]
fn ipv6_works_and_is_not_mixed_with_ipv4() {
    if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return rankwire_test_support::skip("IPv6 on loopback");
    }
    let mut pair = Pair::new(Ipv6Addr::LOCALHOST.into());
    pair.say(1, &[6; 50_000]);
    pair.run_until(|pair| pair.heard[0].priority == [6; 50_000]);
    let error = pair.ranks[0].add_peer(1, &Pair::new(V4).ranks[1].address()).unwrap_err();
    assert!(error.to_string().contains("use one IP version"), "{error}");
}

/// The impostor has a good ticket and trusts the job's public key, so only TLS can stop it.
#[test]
fn neither_a_caller_nor_a_callee_gets_a_byte_without_the_jobs_private_key() {
    let [ours, theirs] = [1, 2].map(|byte| key_pair(&seed(&key(byte))).unwrap());
    let mut borrowed = (*theirs).clone();
    borrowed.cert = ours.cert.clone();
    for shown in [theirs, borrowed.into()] {
        for client in [0, 1] {
            let impostor = Identity::with(shown.clone(), ours.cert[0].clone()).unwrap();
            let mut pair = Pair::of([
                Quic::open(&Setup::new(0, 2, key(1), V4)).unwrap(),
                Quic::with_identity(&Setup::new(1, 2, key(1), V4), impostor).unwrap(),
            ]);
            pair.say(client, b"first");
            pair.step(Duration::ZERO);
            pair.step(Duration::ZERO);
            pair.say(1 - client, b"second");
            pair.run_until(|pair| pair.heard.iter().all(|heard| heard.failure.is_some()));
            let cause = pair.heard[0].failure.as_ref().unwrap();
            assert!(cause.contains("invalid peer certificate"), "{cause}");
            assert!(pair.heard.iter().all(|heard| heard.priority.is_empty()));
        }
    }
}

#[test]
fn a_ticket_is_good_for_one_caller_one_callee_and_one_key() {
    let address = Address::new(7, (V4, 1).into());
    let ticket = address.ticket_for(3, &key(1));
    assert_eq!(address.ticket_holder(&ticket, &key(1)), Some(3));
    assert_eq!(address.ticket_holder(&ticket, &key(2)), None);
    assert_eq!(Address { nonce: 8, ..address }.ticket_holder(&ticket, &key(1)), None);
    for index in 0..ticket.len() {
        let mut changed = ticket;
        changed[index] ^= 1;
        assert_eq!(address.ticket_holder(&changed, &key(1)), None);
        let cut = quinn_proto::ConnectionId::new(&ticket[..index]);
        assert_eq!(address.ticket_holder(&cut, &key(1)), None);
    }
}

#[test]
fn outsiders_get_no_answer_and_leave_no_state() {
    let mut pair = Pair::new(V4);
    let mut other_job = Quic::open(&Setup::new(1, 2, key(2), V4)).unwrap();
    other_job.add_peer(0, &pair.ranks[0].address()).unwrap();
    other_job.send_priority(0, &[IoSlice::new(b"let me in")]);
    other_job.flush(pair.now, &mut Heard::default());

    let (noise, mut random) = (UdpSocket::bind((V4, 0)).unwrap(), fastrand::Rng::with_seed(1));
    for round in 0..500 {
        let mut bytes = vec![0; random.usize(..1500)];
        random.fill(&mut bytes);
        if round % 2 == 0 {
            // The start of a first packet, so that more of it is parsed.
            bytes.splice(..0, [0xc0, 0, 0, 0, 1, 20]);
        }
        noise.send_to(&bytes, pair.ranks[0].socket.local).unwrap();
        pair.step(Duration::from_millis(1));
    }
    noise.set_nonblocking(true).unwrap();
    assert!(noise.recv(&mut [0; 9000]).is_err() && other_job.socket.receive().is_none());
    let endpoint = &pair.ranks[0].endpoint.inner;
    assert_eq!((endpoint.open_connections(), endpoint.incoming_buffer_bytes()), (0, 0));

    pair.say(1, b"genuine");
    pair.run_until(|pair| pair.heard[0].priority == b"genuine");
}

#[test]
fn datagrams_that_are_lost_changed_or_repeated_change_no_byte() {
    for seed in 0..8 {
        let ((mut pair, relay), mut random) = (Pair::relayed(), fastrand::Rng::with_seed(seed));
        let mut bytes = vec![0; 500_000];
        random.fill(&mut bytes);
        pair.say(0, &bytes[..100_000]);
        pair.ranks[0].send_bulk(1, bytes.clone().into());
        pair.ranks[1].recv_bulk(0, vec![0; bytes.len()].into());
        pair.run_until(|pair| {
            relay.forward(|datagram| {
                if random.u8(..10) == 0 {
                    datagram[random.usize(..datagram.len())] ^= 1 << random.u8(..8);
                }
                [0, 2, 1, 1, 1, 1, 1, 1][random.usize(..8)]
            });
            pair.heard[1].bulk.len() == bytes.len() && pair.heard[1].priority.len() >= 100_000
        });
        assert!(pair.heard[1].bulk == bytes && pair.heard[1].priority == bytes[..100_000]);
        assert!(pair.ranks[0].retransmits(1) > 0, "seed {seed}");
    }
}

#[test]
fn a_path_that_carries_less_than_its_first_hop_gets_nearly_its_own_size() {
    for (carried, least) in [(1200, 1200), (1472, 1400), (4172, 3930), (8922, 8680)] {
        let ((mut pair, relay), mut last) = (Pair::relayed(), Vec::new());
        for round in 1..=8 {
            pair.ranks[0].send_bulk(1, vec![5; 1 << 18].into());
            pair.ranks[1].recv_bulk(0, vec![0; 1 << 18].into());
            let rested = pair.now + Duration::from_millis(20);
            last.clear();
            pair.run_until(|pair| {
                relay.forward(|datagram| {
                    last.push(datagram.len());
                    usize::from(datagram.len() <= carried)
                });
                pair.heard[1].bulk.len() == round << 18 && pair.now > rested
            });
        }
        assert!(pair.heard[1].bulk == vec![5; 2 << 20]);
        let size = last.into_iter().max().unwrap();
        assert!((least..=carried).contains(&size), "{size} of {carried}");
    }
}

#[test]
fn datagrams_grow_to_the_routes_size_and_priority_bytes_never_share_one_with_fresh_bulk() {
    let (mut pair, relay) = Pair::relayed();
    pair.say(0, b"!");
    let rested = pair.now + Duration::from_secs(1);
    pair.run_until(|pair| {
        relay.forward(|_| 1);
        pair.now > rested
    });
    pair.ranks[0].send_bulk(1, vec![5; 50_000].into());
    pair.say(0, b"urgent");
    pair.ranks[0].flush(pair.now, &mut pair.heard[0]);
    let mut sizes = Vec::new();
    relay.forward(|datagram| {
        sizes.push(datagram.len());
        0
    });
    assert!(sizes[0] < 100 && sizes[1] == usize::from(tuning::MAX_DATAGRAM), "{sizes:?}");
}

#[test]
fn a_long_cut_costs_a_second_more_before_and_after_first_contact() {
    let (mut pair, relay) = Pair::relayed();
    for round in 1..=2 {
        pair.say(0, &[7; 200_000]);
        for _ in 0..1000 {
            pair.step(Duration::from_millis(100));
            relay.forward(|_| 0);
        }
        let mended = pair.now;
        pair.run_until(|pair| {
            relay.forward(|_| 1);
            pair.heard[1].priority.len() == round * 200_000
        });
        assert!(pair.now - mended < Duration::from_secs(3), "{:?}", pair.now - mended);
    }
}

#[test]
fn a_links_clock_never_goes_back_and_a_long_stop_leaves_it_no_slower() {
    let mut pair = Pair::new(V4);
    let time_to_send = |pair: &mut Pair| {
        let (began, before) = (pair.now, pair.heard[1].bulk.len());
        pair.ranks[0].send_bulk(1, vec![5; 2 << 20].into());
        pair.ranks[1].recv_bulk(0, vec![0; 2 << 20].into());
        pair.run_until(|pair| pair.heard[1].bulk.len() > before);
        pair.now - began
    };
    let at_first = time_to_send(&mut pair);
    pair.say(0, b"!");
    let mut clock = pair.now;
    for _ in 0..300 {
        pair.now += Duration::from_millis(100);
        pair.ranks[0].poll(pair.now, &mut pair.heard[0]);
        pair.ranks[0].flush(pair.now, &mut pair.heard[0]);
        let time = pair.ranks[0].peers.time_at(pair.ranks[1].socket.local, pair.now);
        assert!(std::mem::replace(&mut clock, time) < time);
    }
    assert!(clock > pair.now + Duration::from_secs(60));
    let afterwards = time_to_send(&mut pair);
    assert!(afterwards < 5 * at_first, "{afterwards:?} against {at_first:?}");
}

#[test]
fn a_fenced_peer_is_told_and_its_connection_is_freed() {
    let mut pair = Pair::new(V4);
    pair.say(0, b"!");
    pair.run_until(|pair| pair.heard[1].priority == b"!");
    pair.ranks[0].fence(1);
    pair.run_until(|pair| pair.heard[1].failure.is_some());
    assert_eq!(pair.heard[1].failure.as_deref(), Some("it closed its QUIC connection"));
    for rank in &mut pair.ranks {
        assert_eq!(rank.endpoint.inner.open_connections(), 0);
        assert_eq!(rank.prepare_sleep(pair.now), None);
    }
}

/// With the trap for inexact results on too, nearly any arithmetic would end the process.
#[test]
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
#[allow(unsafe_code)]
fn the_programs_floating_point_traps_are_neither_set_off_nor_lost() {
    const ALL: i32 = 0x3d;
    unsafe extern "C" {
        safe fn feclearexcept(flags: i32) -> i32;
        safe fn feenableexcept(traps: i32) -> i32;
        safe fn fedisableexcept(traps: i32) -> i32;
    }
    let control_word = || {
        let mut word = 0_u32;
        // SAFETY: it stores four bytes in `word`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut word) };
        word
    };
    let mut pair = Pair::new(V4);
    feclearexcept(ALL);
    feenableexcept(ALL);
    let before = control_word();
    pair.say(0, &[1; 200_000]);
    pair.run_until(|pair| pair.heard[1].priority.len() == 200_000);
    let after = control_word();
    fedisableexcept(ALL);
    assert_eq!(after, before);
}

/// As in an exit handler, which runs after the thread's locals are destroyed.
#[test]
fn a_link_opens_while_its_thread_exits() {
    struct AtExit(Pair, mpsc::Sender<()>);

    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.say(0, b"last words");
            self.0.run_until(|pair| pair.heard[1].priority == b"last words");
            self.1.send(()).unwrap();
        }
    }

    thread_local!(static AT_EXIT: Cell<Option<AtExit>> = const { Cell::new(None) });
    let (report, delivered) = mpsc::channel();
    // It is used before any local of quinn's, and so destroyed after them.
    thread::spawn(|| AT_EXIT.with(|slot| slot.set(Some(AtExit(Pair::new(V4), report)))));
    delivered.recv_timeout(Duration::from_secs(90)).unwrap();
}
