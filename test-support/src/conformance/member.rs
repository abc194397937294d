//! One rank of a test: a transport, driven as the engine would, and a record of what it reported.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use rankwire::Rank;
use rankwire::transport::{Inbox, Sink, Source, Transport};
use rustix::event::{PollFd, PollFlags, poll};

/// What the inbox has heard about one peer.
#[derive(Default)]
pub struct Heard {
    pub priority: Vec<u8>,
    /// The contents of the sinks that came back, joined.
    pub bulk: Vec<u8>,
    pub sinks: usize,
    pub sources: usize,
    pub writable: usize,
    pub failure: Option<io::Error>,
    /// Priority bytes that the transport has not taken yet.
    pub backlog: VecDeque<u8>,
    blocked: bool,
}

#[derive(Default)]
struct Record {
    peers: BTreeMap<Rank, Heard>,
    target: Vec<u8>,
}

impl Record {
    fn of(&mut self, peer: Rank) -> &mut Heard {
        self.peers.entry(peer).or_default()
    }
}

impl Inbox for Record {
    fn priority(&mut self, peer: Rank, bytes: &[u8]) {
        assert!(self.of(peer).failure.is_none(), "bytes from rank {peer} came after its failure");
        self.of(peer).priority.extend_from_slice(bytes);
    }

    /// Offers a target of an odd size for two thirds of the stream's positions.
    fn priority_target(&mut self, peer: Rank) -> Option<&mut [u8]> {
        let position = self.of(peer).priority.len();
        self.target = vec![0; 1 + position % 9001];
        (!position.is_multiple_of(3)).then_some(&mut self.target)
    }

    fn priority_filled(&mut self, peer: Rank, count: usize) {
        let target = std::mem::take(&mut self.target);
        self.priority(peer, &target[..count]);
    }

    fn writable(&mut self, peer: Rank) {
        self.of(peer).writable += 1;
        self.of(peer).blocked = false;
    }

    fn sent(&mut self, peer: Rank, _source: Source) {
        self.of(peer).sources += 1;
    }

    fn received(&mut self, peer: Rank, sink: Sink) {
        self.of(peer).sinks += 1;
        self.of(peer).bulk.extend_from_slice(&sink);
    }

    fn failed(&mut self, peer: Rank, cause: io::Error) {
        assert!(self.of(peer).failure.replace(cause).is_none(), "rank {peer} failed twice");
    }
}

pub struct Member {
    pub transport: Box<dyn Transport>,
    record: Record,
}

impl Member {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, record: Record::default() }
    }

    pub fn heard(&mut self, peer: Rank) -> &mut Heard {
        self.record.of(peer)
    }

    pub fn failures(&self) -> Vec<String> {
        let failed = |(peer, heard): (_, &Heard)| {
            heard.failure.as_ref().map(|cause| format!("rank {peer}: {cause}"))
        };
        self.record.peers.iter().filter_map(failed).collect()
    }

    /// Sends on the priority lane. What is refused is offered again only after `writable`.
    pub fn say(&mut self, peer: Rank, bytes: &[u8]) {
        self.heard(peer).backlog.extend(bytes);
        offer(&mut *self.transport, peer, self.record.of(peer));
    }

    /// Queues bulk in pieces of random sizes up to `most`, and returns how many.
    pub fn send_bulk(&mut self, peer: Rank, mut bytes: &[u8], most: usize) -> usize {
        let pieces = self.cut(bytes.len(), most, 1);
        for &len in &pieces {
            let piece = bytes.split_off(..len).unwrap();
            self.transport.send_bulk(peer, piece.to_vec().into());
        }
        pieces.len()
    }

    /// Posts sinks for `len` bytes, cut at other places than `send_bulk`'s, and returns how many.
    pub fn recv_bulk(&mut self, peer: Rank, len: usize, most: usize) -> usize {
        let pieces = self.cut(len, most, 2);
        pieces.iter().for_each(|&len| self.transport.recv_bulk(peer, vec![0; len].into()));
        pieces.len()
    }

    fn cut(&self, mut len: usize, most: usize, seed: u64) -> Vec<usize> {
        let most = most.min(self.transport.profile().max_piece);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pieces = Vec::new();
        while len > 0 {
            let piece = if random.u8(..8) == 0 { most } else { random.usize(1..=most) }.min(len);
            pieces.push(piece);
            len -= piece;
        }
        pieces
    }

    pub fn flush(&mut self, now: Instant) {
        loop {
            self.transport.flush(now, &mut self.record);
            if !self.offer_backlogs() {
                return;
            }
        }
    }

    pub fn poll(&mut self, now: Instant) -> bool {
        let moved = self.transport.poll(now, &mut self.record);
        if self.offer_backlogs() || moved {
            self.flush(now);
        }
        moved
    }

    fn offer_backlogs(&mut self) -> bool {
        let peers = self.record.peers.iter_mut();
        peers.fold(false, |any, (&peer, heard)| offer(&mut *self.transport, peer, heard) | any)
    }

    /// Whether the descriptor becomes readable within `patience`.
    pub fn is_woken(&self, patience: Duration) -> bool {
        let Some(descriptor) = self.transport.descriptor() else { return false };
        let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
        let timeout = patience.try_into().unwrap();
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&timeout))).unwrap() > 0
    }
}

fn offer(transport: &mut dyn Transport, peer: Rank, heard: &mut Heard) -> bool {
    if heard.blocked || heard.backlog.is_empty() {
        return false;
    }
    let (front, back) = heard.backlog.as_slices();
    let (header, rest) = front.split_at(front.len().min(13));
    let taken = transport.send_priority(peer, &[header, &[], rest, back].map(IoSlice::new));
    heard.backlog.drain(..taken);
    heard.blocked = !heard.backlog.is_empty();
    true
}
