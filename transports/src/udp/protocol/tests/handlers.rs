//! One endpoint, given datagrams that are stale, repeated, early, cut short or not for it.

use std::io::IoSlice;
use std::ops::Range;

use super::super::link::PRIORITY_WINDOW;
use super::super::wire::{self, Ack, Body, DataHeader, Serial, Stamp, Writer};
use super::super::{Endpoint, LANES, Lane, Nanos, Outbox, Peer, SECOND, fuzz};
use super::{Events, noise};

/// Both ends use it, and its low half is the first serial.
const TOKEN: u64 = 0xfeed << 32;
const STAMP: Stamp = Stamp { token: TOKEN, from: 1 };

struct Subject {
    endpoint: Endpoint,
    events: Events,
    now: Nanos,
}

impl Subject {
    /// Rank 0 of three, which knows only rank 1.
    fn new() -> Self {
        let mut endpoint = Endpoint::new(0, 3, TOKEN);
        endpoint.add_peer(1, TOKEN);
        Self { endpoint, events: Events::default(), now: 0 }
    }

    /// With three datagrams of bulk in flight.
    fn sending() -> Self {
        let mut subject = Self::new();
        subject.endpoint.send_bulk(1, vec![5; 3000].into());
        assert_eq!(subject.output(), [0..1173, 1173..2346, 2346..3000]);
        subject
    }

    fn take(&mut self, bytes: &[u8]) {
        self.now += 1000;
        self.endpoint.handle(bytes, self.now, &mut self.events);
    }

    /// The ranges of data that it sends now.
    fn output(&mut self) -> Vec<Range<u64>> {
        let (mut outbox, mut sent) = (Outbox::default(), Vec::new());
        LANES.into_iter().for_each(|lane| self.endpoint.transmit(lane, self.now, &mut outbox));
        outbox.dispatch(|_, mut bytes| {
            while let Some(datagram) = wire::parse(TOKEN, &mut bytes) {
                if let Body::Data(_, header, data) = datagram.body {
                    sent.push(header.offset..header.offset + data.len() as u64);
                }
            }
            true
        });
        sent
    }
}

fn datagram(stamp: Stamp, fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, stamp);
    fill(&mut writer);
    writer.finish();
    bytes
}

fn stamped(stamp: Stamp, lane: Lane, serial: u32, offset: u64, bytes: &[u8]) -> Vec<u8> {
    let header = DataHeader { serial: Serial(serial), offset, ack_now: false };
    datagram(stamp, |writer| writer.data(lane, header).extend(bytes))
}

fn data(lane: Lane, serial: u32, offset: u64, bytes: &[u8]) -> Vec<u8> {
    stamped(STAMP, lane, serial, offset, bytes)
}

fn ack(prefix: u64, serial: u32, sack: Option<Range<u64>>) -> Vec<u8> {
    let ack = Ack { prefix, serial: Serial(serial), delay: 0, reorderings: 0 };
    datagram(STAMP, |writer| writer.ack(Lane::Bulk, ack, sack.as_slice()))
}

#[test]
fn early_repeated_and_overlapping_data_is_delivered_once_in_order() {
    let mut subject = Subject::new();
    subject.endpoint.recv_bulk(1, vec![0; 3].into());
    subject.endpoint.recv_bulk(1, vec![0; 5].into());
    for lane in LANES {
        for (serial, range) in [(3, 6..8), (3, 6..8), (1, 2..4), (0, 0..2), (0, 0..2), (4, 1..7)] {
            subject.take(&data(lane, serial, range.start as u64, &b"abcdefgh"[range]));
        }
    }
    assert_eq!(subject.events.priority, b"abcdefgh");
    assert_eq!(subject.events.bulk, b"abcdefgh");
}

#[test]
fn stale_data_is_acked_again_and_touches_no_later_sink() {
    let mut subject = Subject::new();
    subject.endpoint.recv_bulk(1, vec![0; 2].into());
    subject.take(&data(Lane::Bulk, 0, 0, b"ab"));
    subject.endpoint.recv_bulk(1, vec![0; 2].into());
    assert!(!subject.endpoint.has_output(Lane::Priority));
    subject.take(&data(Lane::Bulk, 0, 0, b"XX"));
    assert!(subject.endpoint.has_output(Lane::Priority));
    subject.take(&data(Lane::Bulk, 1, 2, b"cd"));
    assert_eq!(subject.events.bulk, b"abcd");
}

#[test]
fn data_beyond_the_window_or_the_sinks_is_not_kept_or_acked() {
    let mut subject = Subject::new();
    subject.endpoint.recv_bulk(1, vec![0; 2].into());
    for offset in [PRIORITY_WINDOW as u64, 1 << 32, (1 << 62) - 1, u64::MAX] {
        LANES.into_iter().for_each(|lane| subject.take(&data(lane, 9, offset, b"XX")));
    }
    subject.take(&data(Lane::Bulk, 9, 2, b"XX"));
    assert!(!subject.endpoint.has_output(Lane::Priority));
    subject.endpoint.recv_bulk(1, vec![0; 2].into());
    subject.take(&data(Lane::Bulk, 0, 0, b"ab"));
    assert_eq!(subject.events.bulk, b"ab");
}

#[test]
fn strays_and_cut_datagrams_are_dropped_and_open_no_link() {
    let mut subject = Subject::new();
    let good = data(Lane::Priority, 0, 0, b"hello");
    (0..good.len()).for_each(|len| subject.take(&good[..len]));
    subject.take(&[&good[..good.len() - 1], &good].concat());
    subject.take(&[&good[..], b"!"].concat());
    subject.take(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    for (token, from) in [(TOKEN ^ 1, 1), (TOKEN, 0), (TOKEN, 2), (TOKEN, 3), (TOKEN, u32::MAX)] {
        subject.take(&stamped(Stamp { token, from }, Lane::Priority, 0, 0, b"hello"));
    }
    assert!(!subject.endpoint.peers.iter().any(|peer| matches!(peer, Peer::Open(_))));
    subject.take(&good);
    assert_eq!(subject.events.priority, b"hello");
}

#[test]
fn only_the_hole_is_sent_again_and_only_once() {
    let mut subject = Subject::sending();
    let hole = ack(1173, 2, Some(2346..3000));
    subject.take(&hole);
    assert_eq!(subject.output(), vec![1173..2346; 1]);
    subject.take(&hole);
    subject.take(&ack(0, 0, None));
    subject.take(&ack(1173, u32::MAX, None));
    assert_eq!((subject.output(), subject.events.sources_back), (vec![], 0));
    subject.take(&ack(3000, 3, None));
    assert_eq!((subject.events.sources_back, subject.endpoint.deadline()), (1, None));
}

#[test]
fn acks_for_what_was_never_sent_change_nothing() {
    let mut subject = Subject::sending();
    let deadline = subject.endpoint.deadline();
    for future in [ack(3001, 2, None), ack(0, 2, Some(1..3001)), ack(0, 3, None)] {
        subject.take(&future);
        assert_eq!((subject.output(), subject.events.sources_back), (vec![], 0));
        assert_eq!(subject.endpoint.deadline(), deadline);
    }
}

#[test]
fn time_that_this_rank_spent_stopped_is_not_held_against_the_peer() {
    let mut subject = Subject::sending();
    for _ in 0..5 {
        subject.now += 3600 * SECOND;
        subject.endpoint.handle_timeouts(subject.now, &mut subject.events);
        assert_eq!(subject.output(), vec![2346..3000; 1]);
    }
    assert!(subject.events.failures.is_empty());
}

#[test]
fn a_fenced_peer_gets_its_buffers_back_and_no_hearing() {
    let mut subject = Subject::sending();
    subject.endpoint.recv_bulk(1, vec![0; 2].into());
    subject.endpoint.fence(1);
    subject.endpoint.send_bulk(1, vec![0; 2].into());
    subject.endpoint.send_priority(1, &[IoSlice::new(b"late")]);
    subject.take(&data(Lane::Priority, 0, 0, b"hello"));
    assert!(subject.endpoint.return_fenced(&mut subject.events));
    assert_eq!((subject.events.sources_back, subject.events.sinks_back), (2, 1));
    assert!(subject.events.priority.is_empty() && subject.output().is_empty());
    assert!(subject.endpoint.deadline().is_none() && !subject.endpoint.expects_bulk());
}

#[test]
fn mangled_datagrams_from_a_holder_of_the_token_cause_no_panic() {
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script = Vec::new();
        for _ in 0..30 {
            let (serial, offset) = (random.u32(..12), random.u64(..9500));
            let mut bytes = match random.u8(..3) {
                0 => data(LANES[random.usize(..2)], serial, offset / 20, &noise(seed, 40)),
                _ => ack(offset / 4, serial, Some(offset..offset + random.u64(..2000))),
            };
            let at = random.usize(14..bytes.len() * 2);
            bytes.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..));
            script.extend([(bytes.len() - 15) as u8, random.u8(..30)]);
            script.extend(&bytes[14..]);
        }
        assert!(std::panic::catch_unwind(|| fuzz::datagrams(&script)).is_ok(), "seed {seed}");
    }
}
