//! Feeds arbitrary bytes to an endpoint that is in the middle of sending and receiving.

use std::io::{self, IoSlice};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source};

use super::path::MAX_SIZE;
use super::wire::{self, Stamp, Writer};
use super::{Endpoint, LANES, MICROSECOND, Outbox};

/// Serials start at its low half: zero, which a fuzzer finds at once.
const TOKEN: u64 = 7 << 32;

struct Discard;

impl Inbox for Discard {
    fn priority(&mut self, _: Rank, _: &[u8]) {}
    fn writable(&mut self, _: Rank) {}
    fn sent(&mut self, _: Rank, _: Source) {}
    fn received(&mut self, _: Rank, _: Sink) {}
    fn failed(&mut self, _: Rank, _: io::Error) {}
}

/// The input is tried as it is, and then as a script of datagrams from a holder of the token, each
/// as: length, pause, flags, and the bytes after the head. Panics only on a fault of ours.
pub fn datagrams(mut input: &[u8]) {
    let mut endpoint = Endpoint::new(0, 2, TOKEN);
    endpoint.add_peer(1, TOKEN);
    endpoint.send_priority(1, &[IoSlice::new(&[1; 5000])]);
    for len in [1, 3000, 6000] {
        endpoint.send_bulk(1, vec![2; len].into());
        endpoint.recv_bulk(1, vec![0; len / 20 + 1].into());
    }
    let (mut now, mut outbox) = (0, Outbox::default());
    endpoint.handle(input, now, &mut Discard);

    while let [len, pause, flags, rest @ ..] = input {
        for lane in LANES {
            endpoint.transmit(lane, now, &mut outbox);
            outbox.dispatch(|batch, mut bytes| {
                assert!(batch.segment <= MAX_SIZE);
                while !bytes.is_empty() {
                    wire::parse(TOKEN, &mut bytes).expect("our own datagrams parse");
                }
                true
            });
        }
        let (body, rest) = rest.split_at(rest.len().min((*len).into()));
        input = rest;
        let mut datagram = Vec::new();
        Writer::new(&mut datagram, Stamp { token: TOKEN, from: 1 }).finish();
        let head = datagram.len();
        datagram.extend(body);
        let [low, high] = (datagram.len() as u16).to_le_bytes();
        datagram[head - 3..head].copy_from_slice(&[low, high, *flags]);

        now += u64::from(*pause).pow(3) * MICROSECOND;
        endpoint.handle(&datagram, now, &mut Discard);
        endpoint.handle_timeouts(now, &mut Discard);
    }
}
