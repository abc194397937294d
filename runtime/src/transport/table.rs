//! A rank's transports.

use std::time::Instant;

use super::loopback::Loopback;
use super::{Inbox, Nic, Profile, Transport};
use crate::base::{Foreign, Peer, Rank};

/// The transports, and which one reaches each peer.
pub(crate) struct TransportTable {
    all: Vec<Box<dyn Transport>>,
    routes: Box<[u8]>,
    /// A bit for each transport that is owed a flush.
    touched: u64,
}

impl TransportTable {
    pub fn new(rank: Rank, peers: &[Peer], mut transports: Vec<Box<dyn Transport>>) -> Self {
        let loopback = transports.len();
        transports.push(Box::new(Loopback::default()));
        let route =
            |(index, peer): (Rank, &Peer)| if index == rank { loopback } else { peer.transport };
        let routes = peers.iter().enumerate().map(|peer| route(peer) as u8).collect();
        Self { all: transports, routes, touched: 0 }
    }

    #[inline]
    pub fn route(&self, peer: Rank) -> usize {
        usize::from(self.routes[peer])
    }

    pub fn profile(&self, peer: Rank) -> Profile {
        self.all[self.route(peer)].profile()
    }

    pub fn retransmits(&self, peer: Rank) -> u64 {
        self.all[self.route(peer)].retransmits(peer)
    }

    #[inline(always)]
    pub fn to(&mut self, peer: Rank) -> &mut dyn Transport {
        let route = self.route(peer);
        self.touched |= 1 << route;
        &mut *self.all[route]
    }

    /// The route of the transport that does windows' accesses by itself, if there is one.
    pub fn nic_route(&mut self) -> Option<usize> {
        self.all.iter_mut().position(|transport| transport.nic().is_some())
    }

    pub fn nic(&mut self) -> Option<&mut dyn Nic> {
        let route = self.nic_route()?;
        self.touched |= 1 << route;
        self.all[route].nic()
    }

    /// The first board that a transport has, with that one's route.
    pub fn board(&mut self) -> Option<(usize, Foreign<u8>)> {
        self.all.iter_mut().enumerate().find_map(|(route, it)| Some((route, it.board()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Transport> {
        self.all.iter().map(|transport| &**transport)
    }

    /// Polls every transport, and the loopback too if it may have bulk to copy. Returns whether
    /// anything moved.
    #[inline(always)]
    pub fn poll(&mut self, now: Instant, with_loopback: bool, inbox: &mut dyn Inbox) -> bool {
        let (polled, before) = (self.all.len() - usize::from(!with_loopback), self.touched);
        self.touched = 0;
        for (index, transport) in self.all[..polled].iter_mut().enumerate() {
            self.touched |= u64::from(transport.poll(now, inbox)) << index;
        }
        let moved = self.touched != 0;
        self.touched |= before;
        moved
    }

    /// Flushes the transports that have been used. Returns whether there were any.
    #[inline(always)]
    pub fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        let any = self.touched != 0;
        while self.touched != 0 {
            let transport = &mut self.all[self.touched.trailing_zeros() as usize];
            self.touched &= self.touched - 1;
            transport.flush(now, inbox);
        }
        any
    }

    pub fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.all.iter_mut().filter_map(|transport| transport.prepare_sleep(now)).min()
    }

    pub fn close(&mut self) {
        self.all.clear();
    }
}
