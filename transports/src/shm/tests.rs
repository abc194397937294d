//! What the conformance suite can't see: scribbled memory, silent callers and the cost of idling.

use std::net::Ipv4Addr;

use rankwire_runtime::transport::JobKey;
use rustix::fs::{self, MemfdFlags};

use super::layout::ChannelLayout;
use super::memory::Memory;
use super::ring::{Reader, Writer};
use super::*;

#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    failures: Vec<Rank>,
}

impl Inbox for Log {
    fn priority(&mut self, _peer: Rank, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }
    fn writable(&mut self, _peer: Rank) {}
    fn sent(&mut self, _peer: Rank, _source: Source) {}
    fn received(&mut self, _peer: Rank, _sink: Sink) {}
    fn failed(&mut self, peer: Rank, _cause: io::Error) {
        self.failures.push(peer);
    }
}

fn open(rank: Rank, size: usize) -> Shm {
    Shm::open(&Setup::new(rank, size, JobKey::new([1; 32]), Ipv4Addr::LOCALHOST.into())).unwrap()
}

/// Rank 0, and the peers that know only it.
fn star(peers: usize) -> (Shm, Vec<Shm>) {
    let mut hub = open(0, peers + 1);
    let mut spokes: Vec<_> = (1..=peers).map(|rank| open(rank, peers + 1)).collect();
    for spoke in &mut spokes {
        hub.add_peer(spoke.local.rank, &spoke.address()).unwrap();
        spoke.add_peer(0, &hub.address()).unwrap();
    }
    (hub, spokes)
}

fn say(shm: &mut Shm, peer: Rank, bytes: &[u8]) {
    assert_eq!(shm.send_priority(peer, &[IoSlice::new(bytes)]), bytes.len());
    shm.flush(Instant::now(), &mut Log::default());
}

/// Looks at the sockets, and polls until idle links have been left alone.
fn settle(shm: &mut Shm) -> Log {
    let (mut log, now) = (Log::default(), Instant::now());
    shm.sockets_due = None;
    for _ in 0..2 * IDLE_POLLS {
        shm.poll(now, &mut log);
    }
    log
}

#[test]
fn idle_peers_are_not_polled_and_come_back_without_a_system_call() {
    let (mut hub, mut spokes) = star(24);
    spokes.iter_mut().for_each(|spoke| say(spoke, 0, b"a"));
    assert_eq!(settle(&mut hub).bytes.len(), 24);
    assert!(hub.links.watched.len() <= ALWAYS_WATCHED);

    for spoke in &mut spokes {
        settle(spoke);
        say(spoke, 0, b"b");
    }
    assert!(!hub.check_sockets(), "a peer wrote to the socket of a rank that polls");
    assert_eq!(settle(&mut hub).bytes, [b'b'; 24]);
}

#[test]
fn the_bytes_of_a_peer_that_left_before_it_was_ever_heard_come_before_its_failure() {
    for speaks_first in [false, true] {
        let (mut hub, mut spokes) = star(1);
        settle(&mut hub);
        say(&mut spokes[0], 0, b"goodbye");
        drop(spokes);
        if speaks_first {
            hub.send_priority(1, &[IoSlice::new(b"hello")]);
        }
        let log = settle(&mut hub);
        assert_eq!((&log.bytes[..], &log.failures[..]), (&b"goodbye"[..], &[1][..]));
    }
}

#[test]
fn a_sender_is_read_for_being_asleep_only_if_it_slept_before_its_messages_began() {
    let (mut hub, mut spokes) = star(1);
    say(&mut spokes[0], 0, b"a");
    settle(&mut hub);
    let now = Instant::now();
    let copy_mode = &mut hub.links.to(1).copy_mode;
    copy_mode.note_poll(now, 1 << 20, Some(copy_mode::CopyMode::TwoCopies));
    copy_mode.note_poll(now + RETRY, 0, None);

    assert_eq!(spokes[0].prepare_sleep(now), None);
    assert!(hub.should_read(1, 4 << 20));
    settle(&mut spokes[0]);
    assert!(!hub.should_read(1, 4 << 20));
    hub.recv_bulk(1, vec![0; 8].into());
    assert_eq!(spokes[0].prepare_sleep(now), None);
    assert!(!hub.should_read(1, 4 << 20));
}

#[test]
fn a_board_is_lent_once_and_read_only_within_its_bounds_while_its_link_is_open() {
    let (mut hub, mut spokes) = star(1);
    let mut board = spokes[0].board().unwrap();
    assert!(spokes[0].board().is_none());
    board[BOARD_BYTES - 3..].copy_from_slice(b"end");
    say(&mut spokes[0], 0, b"a");
    settle(&mut hub);

    let mut copy = [0; 3];
    hub.read_board(1, BOARD_BYTES - 3, &mut copy).unwrap();
    assert_eq!(&copy, b"end");
    for offset in [BOARD_BYTES - 2, usize::MAX] {
        assert!(hub.read_board(1, offset, &mut copy).is_err());
    }
    spokes[0].fence(0);
    assert!(hub.read_board(1, 0, &mut copy).is_err());
}

#[test]
fn silent_and_garbage_connections_cost_the_job_nothing() {
    let (mut hub, mut spokes) = star(1);
    let callers: Vec<_> =
        (0..300).map(|_| listener::connect(&hub.listener.name).unwrap()).collect();
    for (index, caller) in callers.iter().enumerate().step_by(30) {
        rustix::io::write(caller, &vec![b'G'; index + 1]).unwrap();
    }
    say(&mut spokes[0], 0, b"genuine");
    let log = settle(&mut hub);
    assert_eq!((&log.bytes[..], log.failures.len()), (&b"genuine"[..], 0));
    assert!(!hub.check_sockets(), "the callers keep the rank awake");
}

#[test]
fn a_doorbell_with_every_bit_set_is_harmless() {
    let (mut hub, mut spokes) = star(1);
    hub.doorbell.0.write(0, &[0xff; DOORBELL_BYTES]);
    say(&mut spokes[0], 0, b"fine");
    assert_eq!(settle(&mut hub).bytes, b"fine");
}

#[test]
fn scribbled_rings_give_errors_or_bytes_and_never_a_panic() {
    let layout = ChannelLayout::for_peers(SLOTS);
    let (mut refused, mut random) = (0, fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let (memory, _) = Segment::create(layout.bytes(), layout.bytes()).unwrap();
        let (mut writer, mut reader) = (Writer::new(layout.bulk()), Reader::new(layout.bulk()));
        for _ in 0..200 {
            // Plausible headers and cursors get further than noise does.
            let word =
                [random.u64(..), random.u64(..4) << 32 | random.u64(..4096), random.u64(..9000)];
            let line = random.usize(..layout.bytes() / 64);
            memory.write(line * 64, &word[random.usize(..3)].to_ne_bytes());
            writer.write(&memory, &[IoSlice::new(&[7; 700][..random.usize(..700)])]);
            if reader.available(&memory).is_err() {
                refused += 1;
                break;
            }
            reader.read(&memory, &mut [0; 900][..random.usize(..900)]);
        }
    }
    assert!(refused > 0, "no scribble reached a header");
}

#[test]
fn a_segment_that_could_shrink_or_is_short_is_refused() {
    let unsealed = fs::memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
    fs::ftruncate(&unsealed, 4096).unwrap();
    assert!(Segment::map(&unsealed, 4096, 4096).is_err());

    let (_, sealed) = Segment::create(4096, 4096).unwrap();
    assert!(Segment::map(&sealed, 8192, 4096).is_err());
    assert!(fs::ftruncate(&sealed, 0).is_err());
}

#[test]
fn one_peer_too_many_is_refused_with_the_limit() {
    let mut shm = open(0, SLOTS + 2);
    (1..=SLOTS).for_each(|peer| shm.add_peer(peer, &[0; 16]).unwrap());
    assert!(shm.add_peer(SLOTS + 1, &[0; 16]).unwrap_err().to_string().contains("4032"));
}
