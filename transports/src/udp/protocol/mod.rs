//! The reliable protocol, with no I/O: datagrams and the time go in, datagrams and events come out.
//!
//! [`Endpoint`] holds a link for each peer that it has talked to, and lists those with output or
//! timers, so no call visits an idle one.

mod buffers;
mod congestion;
pub mod fuzz;
mod link;
mod outbox;
mod path;
mod prefetch;
mod ranges;
mod receiver;
mod round_trip;
mod sender;
#[cfg(test)]
pub mod tests;
mod wire;

use std::collections::VecDeque;
use std::io::IoSlice;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source};

use link::UdpLink;
pub use outbox::{GsoBatch, Outbox, PAGE, skew};
use wire::Stamp;

/// A length of time, or a time counted from any fixed start.
pub type Nanos = u64;
const MICROSECOND: Nanos = 1000;
const MILLISECOND: Nanos = 1000 * MICROSECOND;
const SECOND: Nanos = 1000 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Priority,
    Bulk,
}

pub const LANES: [Lane; 2] = [Lane::Priority, Lane::Bulk];

enum Peer {
    /// Never added, or fenced.
    Absent,
    Idle {
        token: u64,
    },
    Open(Box<Entry>),
}

/// A link, and which of the endpoint's lists and counts it is in.
struct Entry {
    link: UdpLink,
    ready: [bool; 2],
    timed: bool,
    expecting: bool,
}

pub struct Endpoint {
    rank: u32,
    token: u64,
    /// No link fails sooner than this.
    pub patience: Nanos,
    /// The largest datagram that leaves for other hosts, which is the first size to try.
    pub first_hop: Option<usize>,
    /// How much of a priority socket's buffer there is for each peer.
    pub share: usize,
    peers: Vec<Peer>,
    /// For each lane, the peers that may have output, in turn.
    ready: [VecDeque<Rank>; 2],
    /// The peers that may have a deadline.
    timed: Vec<Rank>,
    /// No deadline is earlier than this.
    next_timeout: Nanos,
    /// How many links have sinks to fill.
    expecting: usize,
    fenced_sources: Vec<(Rank, Source)>,
    fenced_sinks: Vec<(Rank, Sink)>,
}

impl Endpoint {
    /// Only datagrams that bear `token` will be taken.
    pub fn new(rank: u32, size: usize, token: u64) -> Self {
        Self {
            rank,
            token,
            patience: 0,
            first_hop: None,
            share: usize::MAX,
            peers: (0..size).map(|_| Peer::Absent).collect(),
            ready: Default::default(),
            timed: Vec::new(),
            next_timeout: Nanos::MAX,
            expecting: 0,
            fenced_sources: Vec::new(),
            fenced_sinks: Vec::new(),
        }
    }

    pub fn add_peer(&mut self, peer: Rank, token: u64) {
        self.peers[peer] = Peer::Idle { token };
    }

    fn link(&mut self, peer: Rank) -> Option<&mut UdpLink> {
        let slot = self.peers.get_mut(peer)?;
        if let Peer::Idle { token } = *slot {
            let first_hop = self.first_hop.unwrap_or(path::MAX_SIZE);
            let link = UdpLink::new(peer, Stamp { token, from: self.rank }, first_hop, self.share);
            let entry = Entry { link, ready: [false; 2], timed: false, expecting: false };
            *slot = Peer::Open(Box::new(entry));
        }
        slot.entry().map(|entry| &mut entry.link)
    }

    /// Brings the lists up to date after a link has changed.
    fn update_lists(&mut self, peer: Rank) {
        let Some(entry) = self.peers.get_mut(peer).and_then(Peer::entry) else { return };
        for lane in LANES {
            if !entry.ready[lane as usize] && entry.link.has_output(lane) {
                entry.ready[lane as usize] = true;
                self.ready[lane as usize].push_back(peer);
            }
        }
        if let Some(deadline) = entry.link.deadline() {
            self.next_timeout = self.next_timeout.min(deadline);
            if !std::mem::replace(&mut entry.timed, true) {
                self.timed.push(peer);
            }
        }
        self.expecting -= usize::from(entry.expecting);
        entry.expecting = !entry.link.sinks.is_empty();
        self.expecting += usize::from(entry.expecting);
    }

    pub fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        let taken = match self.link(peer) {
            Some(link) => link.send_priority(parts),
            None => parts.iter().map(|part| part.len()).sum(),
        };
        self.update_lists(peer);
        taken
    }

    pub fn send_bulk(&mut self, peer: Rank, source: Source) {
        match self.link(peer) {
            Some(link) => link.send_bulk(source),
            None => self.fenced_sources.push((peer, source)),
        }
        self.update_lists(peer);
    }

    pub fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        match self.link(peer) {
            Some(link) => link.sinks.push(sink),
            None => self.fenced_sinks.push((peer, sink)),
        }
        self.update_lists(peer);
    }

    pub fn retransmits(&self, peer: Rank) -> u64 {
        if let Peer::Open(entry) = &self.peers[peer] { entry.link.retransmits() } else { 0 }
    }

    pub fn fence(&mut self, peer: Rank) {
        if let Peer::Open(mut entry) = std::mem::replace(&mut self.peers[peer], Peer::Absent) {
            self.expecting -= usize::from(entry.expecting);
            while let Some(source) = entry.link.sources.pop_before(u64::MAX) {
                self.fenced_sources.push((peer, source));
            }
            while let Some(sink) = entry.link.sinks.pop_before(u64::MAX) {
                self.fenced_sinks.push((peer, sink));
            }
        }
    }

    pub fn holds_fenced(&self) -> bool {
        !(self.fenced_sources.is_empty() && self.fenced_sinks.is_empty())
    }

    /// Hands back the buffers of fenced peers, and says whether there were any.
    pub fn return_fenced(&mut self, inbox: &mut dyn Inbox) -> bool {
        let any = self.holds_fenced();
        if any {
            self.fenced_sources.drain(..).for_each(|(peer, source)| inbox.sent(peer, source));
            self.fenced_sinks.drain(..).for_each(|(peer, sink)| inbox.received(peer, sink));
        }
        any
    }

    /// Whether any sink waits to be filled. If not, only repeats can arrive on the bulk lane.
    pub fn expects_bulk(&self) -> bool {
        self.expecting > 0
    }

    /// Takes in a datagram, or several from one sender that lie end to end.
    pub fn handle(&mut self, mut bytes: &[u8], now: Nanos, inbox: &mut dyn Inbox) {
        let token = self.token;
        let Some(first) = wire::parse(token, &mut bytes) else { return };
        let peer = first.from as Rank;
        let Some(link) = self.link(peer) else { return };
        link.handle(&first, now, inbox);
        while let Some(next) = wire::parse(token, &mut bytes).filter(|d| d.from == first.from) {
            link.handle(&next, now, inbox);
        }
        self.update_lists(peer);
    }

    /// Notes that bulk which is about to be handled bears a congestion mark.
    pub fn note_mark(&mut self, mut bytes: &[u8]) {
        let sender = wire::parse(self.token, &mut bytes).map(|first| first.from as Rank);
        sender.and_then(|peer| self.link(peer)).into_iter().for_each(UdpLink::note_mark);
    }

    pub fn has_output(&self, lane: Lane) -> bool {
        !self.ready[lane as usize].is_empty()
    }

    /// Fills the outbox of a lane's socket, with a batch from each peer in turn.
    pub fn transmit(&mut self, lane: Lane, now: Nanos, outbox: &mut Outbox) {
        while !outbox.is_full()
            && let Some(peer) = self.ready[lane as usize].pop_front()
        {
            let Some(entry) = self.peers[peer].entry() else { continue };
            entry.ready[lane as usize] = false;
            if entry.link.has_output(lane) {
                entry.link.transmit(lane, now, outbox);
                self.update_lists(peer);
            }
        }
    }

    /// When [`Self::handle_timeouts`] next has something to do.
    pub fn deadline(&mut self) -> Option<Nanos> {
        self.next_timeout = Nanos::MAX;
        self.timed.retain(|&peer| {
            let Some(entry) = self.peers[peer].entry() else { return false };
            let deadline = entry.link.deadline();
            self.next_timeout = self.next_timeout.min(deadline.unwrap_or(Nanos::MAX));
            entry.timed = deadline.is_some();
            entry.timed
        });
        (!self.timed.is_empty()).then_some(self.next_timeout)
    }

    /// Runs the timers that are due, and says whether there were any.
    pub fn handle_timeouts(&mut self, now: Nanos, inbox: &mut dyn Inbox) -> bool {
        if now < self.next_timeout {
            return false;
        }
        let mut any = false;
        for index in 0..self.timed.len() {
            let peer = self.timed[index];
            if let Some(entry) = self.peers[peer].entry()
                && entry.link.deadline().is_some_and(|deadline| deadline <= now)
            {
                entry.link.handle_timeout(now, self.patience, inbox);
                self.update_lists(peer);
                any = true;
            }
        }
        self.deadline();
        any
    }
}

impl Peer {
    fn entry(&mut self) -> Option<&mut Entry> {
        match self {
            Self::Open(entry) => Some(entry),
            Self::Absent | Self::Idle { .. } => None,
        }
    }
}
