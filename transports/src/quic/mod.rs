//! QUIC, for networks that are shared or not trusted. `docs/transports.md` describes it.
//!
//! quinn's own tasks would stall on an executor that computes, so its protocol core is driven from
//! here. A rank has one socket, and one connection to each peer that it talks to. Both lanes share
//! that connection, so that grants carry the acknowledgements of bulk.
//!
//! `poll` only takes in datagrams and runs timers. All output is left to the `flush` that follows,
//! so that acknowledgements share packets with replies. Both run on the program's threads, whose
//! floating-point traps quinn's pacing and congestion control would set off.

mod address;
mod endpoint;
mod identity;
mod ids;
mod lanes;
mod link;
mod peers;
mod socket;
#[cfg(test)]
mod tests;
mod tuning;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use bytes::BytesMut;
use quinn_proto::{DatagramEvent, EcnCodepoint, Incoming};
use rankwire_runtime::Rank;
use rankwire_runtime::os::without_float_traps;
use rankwire_runtime::transport::{Inbox, JobKey, Profile, Setup, Sink, Source, Transport};

use endpoint::QuicEndpoint;
use identity::Identity;
use link::QuicLink;
use peers::Peers;
use socket::Socket;

/// A poll ends after this many bytes or arrivals. The first is the engine's smallest piece of bulk,
/// so that an answer waits for at most one GSO batch to be decrypted.
const BYTES_PER_POLL: usize = 16 << 10;
const ARRIVALS_PER_POLL: usize = 32;

fn seed(key: &JobKey) -> [u8; 32] {
    key.prove("rankwire quic identity 1", &[])
}

/// The QUIC transport.
pub struct Quic {
    socket: Socket,
    endpoint: QuicEndpoint,
    peers: Peers,
    /// The last poll found the socket empty.
    quiet: bool,
}

impl Quic {
    /// Opens the socket, and derives this rank's credentials from the job's key.
    pub fn open(setup: &Setup) -> io::Result<Self> {
        Self::with_identity(setup, Identity::new(&seed(&setup.key))?)
    }

    fn with_identity(setup: &Setup, identity: Identity) -> io::Result<Self> {
        let socket = Socket::open(setup).map_err(|error| {
            let message = format!("can't open a UDP socket on {}: {error}", setup.ip);
            io::Error::new(error.kind(), message)
        })?;
        let endpoint = QuicEndpoint::new(setup, identity, &socket)?;
        Ok(Self { socket, endpoint, peers: Peers::new(setup.size), quiet: true })
    }

    /// Takes in one datagram or GRO batch, and returns its length.
    fn receive(&mut self, now: Instant, inbox: &mut dyn Inbox) -> Option<usize> {
        let (meta, bytes) = self.socket.receive()?;
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        // A copy of the right size, since a packet that comes early is kept with all its memory.
        let (mut bytes, mut last) = (BytesMut::from(bytes), None);
        let stamp = self.peers.time_at(meta.addr, now);
        while !bytes.is_empty() {
            let datagram = bytes.split_to(meta.stride.clamp(1, bytes.len()));
            let mut unsent_reply = Vec::new();
            match self.endpoint.inner.handle(
                stamp,
                meta.addr,
                None,
                ecn,
                datagram,
                &mut unsent_reply,
            ) {
                Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                    let rank = *last.insert(self.endpoint.owner(handle));
                    if let Some(link) = &mut self.peers.touch(rank).link {
                        link.handle(event);
                    }
                }
                Some(DatagramEvent::NewConnection(incoming)) => self.accept(incoming, now, inbox),
                Some(DatagramEvent::Response(_)) | None => {}
            }
        }
        // A GRO batch has one sender. Any other would be read at the next flush.
        if let Some(rank) = last.filter(|&rank| self.peers.is_known(rank)) {
            let peer = self.peers.touch(rank);
            if let Some(link) = &mut peer.link
                && let Err(cause) = link.read(&mut peer.lanes, &mut self.endpoint, inbox)
                && let Some(link) = peer.fail(rank, cause, inbox)
            {
                link.close(&mut self.endpoint, &mut self.socket, now);
            }
        }
        Some(meta.len)
    }

    /// When two ranks connect to each other at once, both keep the lower rank's connection.
    fn accept(&mut self, incoming: Incoming, now: Instant, inbox: &mut dyn Inbox) {
        let Self { endpoint, peers, .. } = self;
        let Some(rank) = endpoint.client_rank(&incoming).filter(|&rank| peers.is_known(rank))
        else {
            return endpoint.inner.ignore(incoming);
        };
        let peer = peers.touch(rank);
        if let Some(ours) = peer.link.take_if(|link| link.is_connecting() && rank < endpoint.rank) {
            ours.abandon(endpoint);
        }
        if peer.link.is_some() || peer.has_failed {
            return endpoint.inner.ignore(incoming);
        }
        peer.link = match endpoint.accept(rank, incoming, now) {
            Ok(accepted) => accepted.map(|accepted| QuicLink::new(rank, accepted)),
            Err(cause) => peer.fail(rank, cause, inbox),
        };
    }

    /// Gives the next peer in the queue its turn.
    fn serve(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        let Self { socket, endpoint, peers, .. } = self;
        let Some((rank, peer, address)) = peers.next() else { return };
        let mut turn = |address| {
            if peer.link.is_none() && !peer.has_failed && peer.lanes.has_output() {
                peer.link = Some(QuicLink::new(rank, endpoint.connect(rank, address, now)?));
            }
            let Some(link) = &mut peer.link else { return Ok(false) };
            link.read(&mut peer.lanes, endpoint, inbox)?;
            link.transmit(&mut peer.lanes, socket, now, inbox)
        };
        let (has_more, ended) = match address.map(&mut turn) {
            Some(Ok(has_more)) => (has_more, None),
            Some(Err(cause)) => (false, peer.fail(rank, cause, inbox)),
            None => {
                std::mem::take(&mut peer.lanes).hand_back(rank, inbox);
                (false, peer.link.take())
            }
        };
        if let Some(link) = ended {
            link.close(endpoint, socket, now);
        }
        let timer = peer.link.as_mut().and_then(|link| link.deadline(now));
        peers.set_timer(rank, timer);
        if has_more {
            peers.touch(rank);
        }
    }

    fn serve_all(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        self.socket.send_held();
        for _ in 0..self.peers.queue.len() {
            self.serve(now, inbox);
        }
        // Otherwise the first peer in the queue would take all room as the socket frees it.
        if self.socket.is_blocked() && !self.peers.queue.is_empty() {
            self.peers.queue.rotate_left(1);
        }
    }

    fn receive_all(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        // After a lone datagram, looking for a second would only delay the first.
        let limit = if self.quiet { 1 } else { ARRIVALS_PER_POLL };
        let (mut arrivals, mut bytes) = (0, 0);
        while arrivals < limit
            && bytes < BYTES_PER_POLL
            && let Some(len) = self.receive(now, inbox)
        {
            (arrivals, bytes) = (arrivals + 1, bytes + len);
        }
        self.quiet = arrivals == 0;
        self.peers.fire_timers(now);
        self.socket.send_held() || arrivals > 0 || self.has_work()
    }

    fn has_work(&self) -> bool {
        !self.peers.queue.is_empty() && !self.socket.is_blocked()
    }
}

impl Transport for Quic {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("quic");
        // Both lanes arrive in one buffer.
        let eager = self.socket.capacity / 3;
        profile.max_window = (self.socket.capacity - eager).min(tuning::LANE_WINDOW as usize / 2);
        profile.shared_buffer = Some(eager);
        profile
    }

    fn address(&self) -> Vec<u8> {
        self.endpoint.address.encode()
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        let refuse = |why: &str| io::Error::new(io::ErrorKind::InvalidInput, why);
        let address = self.endpoint.address.parse_peer(address).map_err(|why| refuse(&why))?;
        let slot = self.peers.addresses.get_mut(peer);
        *slot.ok_or_else(|| refuse("the job has no such rank"))? = Some(address);
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.peers.touch(peer).lanes.queue_priority(parts)
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.peers.touch(peer).lanes.sources.push_back(source);
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        let peer = self.peers.touch(peer);
        peer.lanes.sinks.push(sink);
        if let Some(link) = &mut peer.link {
            link.unread = true;
        }
    }

    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        without_float_traps(|| self.serve_all(now, inbox));
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        without_float_traps(|| self.receive_all(now, inbox))
    }

    fn fence(&mut self, peer: Rank) {
        self.peers.addresses[peer] = None;
        self.peers.touch(peer);
    }

    fn retransmits(&self, peer: Rank) -> u64 {
        self.peers.link(peer).map_or(0, QuicLink::retransmits)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.descriptor())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        if self.has_work() || self.socket.watch_output().is_err() {
            return Some(now);
        }
        self.peers.next_timer().map(|timer| timer.max(now))
    }
}
