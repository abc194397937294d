//! The peers that are in use, which of them have work, and when their timers fire.
//!
//! An idle peer is in neither the queue nor the timers, so it costs a poll nothing.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::address::Address;
use super::lanes::Lanes;
use super::link::QuicLink;

#[derive(Default)]
pub struct Peer {
    pub lanes: Lanes,
    pub link: Option<QuicLink>,
    /// It gets no new link.
    pub has_failed: bool,
    is_queued: bool,
    timer: Option<Instant>,
}

impl Peer {
    /// Returns the link, which the caller must close.
    pub fn fail(
        &mut self,
        rank: Rank,
        cause: io::Error,
        inbox: &mut dyn Inbox,
    ) -> Option<QuicLink> {
        self.has_failed = true;
        inbox.failed(rank, cause);
        self.link.take()
    }
}

pub struct Peers {
    /// `None` for a rank that was never added, or is fenced.
    pub addresses: Vec<Option<Address>>,
    peers: Vec<Option<Box<Peer>>>,
    pub queue: VecDeque<Rank>,
    timers: BTreeSet<(Instant, Rank)>,
    /// The peers whose link's clock has ever run ahead.
    ahead: HashMap<SocketAddr, Rank>,
}

impl Peers {
    pub fn new(size: usize) -> Self {
        let peers = std::iter::repeat_with(|| None).take(size).collect();
        Self {
            addresses: vec![None; size],
            peers,
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            ahead: HashMap::new(),
        }
    }

    pub fn is_known(&self, rank: Rank) -> bool {
        self.addresses.get(rank).is_some_and(Option::is_some)
    }

    pub fn link(&self, rank: Rank) -> Option<&QuicLink> {
        self.peers.get(rank)?.as_ref()?.link.as_ref()
    }

    /// The time on the clock of the link that this address sends on.
    pub fn time_at(&self, sender: SocketAddr, now: Instant) -> Instant {
        let link = self.ahead.get(&sender).and_then(|&rank| self.link(rank));
        link.map_or(now, |link| link.time(now))
    }

    /// The peer, which is also queued for the next flush.
    pub fn touch(&mut self, rank: Rank) -> &mut Peer {
        let peer = self.peers[rank].get_or_insert_default();
        if !std::mem::replace(&mut peer.is_queued, true) {
            self.queue.push_back(rank);
        }
        peer
    }

    /// The peer whose turn it is, with its address.
    pub fn next(&mut self) -> Option<(Rank, &mut Peer, Option<&Address>)> {
        let rank = self.queue.pop_front()?;
        let peer = self.peers[rank].get_or_insert_default();
        peer.is_queued = false;
        Some((rank, peer, self.addresses[rank].as_ref()))
    }

    pub fn set_timer(&mut self, rank: Rank, timer: Option<Instant>) {
        let peer = self.peers[rank].get_or_insert_default();
        if peer.timer != timer {
            if let Some(old) = std::mem::replace(&mut peer.timer, timer) {
                self.timers.remove(&(old, rank));
            }
            self.timers.extend(timer.map(|timer| (timer, rank)));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(timer, _)| timer)
    }

    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, rank)) = self.timers.first().filter(|&&(timer, _)| timer <= now) {
            self.set_timer(rank, None);
            if let Some(link) = &mut self.touch(rank).link {
                link.expire(now);
                let sender = (link.time(now) > now).then(|| link.remote_address());
                self.ahead.extend(sender.map(|sender| (sender, rank)));
            }
        }
    }
}
