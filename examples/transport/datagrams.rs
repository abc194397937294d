//! A transport for the ranks of one host, over Unix datagram sockets.
//!
//! Linux neither drops nor reorders such datagrams, so each is simply the next piece of a lane: the
//! receiver's token (16 bytes), the sender's rank (`u32`, little-endian), the lane, and the bytes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use rankwire::Rank;
use rankwire::transport::{Inbox, JobKey, Profile, Setup, Sink, Source, Transport};

const PRIORITY: u8 = 0;
const BULK: u8 = 1;
const HEADER: usize = 16 + 4 + 1;
const PIECE: usize = 32 << 10;

/// Nothing tells a sleeper that a peer's queue has room again, so it looks this often.
const RETRY: Duration = Duration::from_micros(100);

pub struct Datagrams {
    socket: UnixDatagram,
    rank: Rank,
    key: JobKey,
    name: Vec<u8>,
    token: u128,
    peers: BTreeMap<Rank, Peer>,
    /// The peers that may have output, so that the idle ones cost nothing.
    busy: BTreeSet<Rank>,
    /// Failures wait until all that has arrived is read.
    failures: Vec<(Rank, io::Error)>,
    fenced: Vec<(Rank, Peer)>,
    space: Vec<u8>,
}

struct Peer {
    /// Only sends. Unread datagrams fill their sender's buffer, so on a shared socket one peer that
    /// doesn't read would hold up all.
    socket: UnixDatagram,
    address: SocketAddr,
    token: u128,
    has_failed: bool,
    priority: Vec<u8>,
    owes_writable: bool,
    /// Each with the number of its bytes that are done.
    sources: VecDeque<(Source, usize)>,
    sinks: VecDeque<(Sink, usize)>,
}

/// Any user of the host can reach the socket, but only the job can compute this.
fn token(key: &JobKey, name: &[u8]) -> u128 {
    let proof = key.prove("datagrams example", name);
    u128::from_le_bytes(*proof.first_chunk().expect("a proof has 32 bytes"))
}

impl Datagrams {
    pub fn open(setup: &Setup) -> io::Result<Self> {
        let name = fastrand::u128(..).to_le_bytes().to_vec();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            rank: setup.rank,
            key: setup.key.clone(),
            token: token(&setup.key, &name),
            name,
            peers: BTreeMap::new(),
            busy: BTreeSet::new(),
            failures: Vec::new(),
            fenced: Vec::new(),
            space: vec![0; HEADER + PIECE],
        })
    }

    fn touch(&mut self, rank: Rank) -> &mut Peer {
        self.busy.insert(rank);
        self.peers.get_mut(&rank).expect("only added peers are used")
    }

    /// Sends the priority lane's bytes and one piece of bulk. Says whether bulk is left.
    fn send(&mut self, rank: Rank, inbox: &mut dyn Inbox) -> io::Result<bool> {
        let Some(peer) = self.peers.get_mut(&rank).filter(|peer| !peer.has_failed) else {
            return Ok(false);
        };
        let (token, from) = (peer.token.to_le_bytes(), (self.rank as u32).to_le_bytes());
        let send = |lane: u8, bytes: &[u8]| {
            let piece = &bytes[..bytes.len().min(PIECE)];
            let datagram = [&token[..], &from, &[lane], piece].concat();
            peer.socket.send_to_addr(&datagram, &peer.address).map(|_| piece.len())
        };
        while !peer.priority.is_empty() {
            peer.priority.drain(..send(PRIORITY, &peer.priority)?);
        }
        if std::mem::take(&mut peer.owes_writable) {
            inbox.writable(rank);
        }
        if let Some((source, done)) = peer.sources.front_mut() {
            *done += send(BULK, &source[*done..])?;
            if *done == source.len() {
                inbox.sent(rank, peer.sources.pop_front().expect("it was in front").0);
            }
        }
        Ok(!peer.sources.is_empty())
    }

    /// Drops whatever makes no sense.
    fn deliver(&mut self, len: usize, inbox: &mut dyn Inbox) -> Option<()> {
        let (token, rest) = self.space[..len].split_first_chunk()?;
        let (from, rest) = rest.split_first_chunk()?;
        let (&lane, mut bytes) = rest.split_first()?;
        let rank = u32::from_le_bytes(*from) as Rank;
        let peer =
            self.peers.get_mut(&rank).filter(|_| u128::from_le_bytes(*token) == self.token)?;
        if lane == PRIORITY {
            inbox.priority(rank, bytes);
            return Some(());
        }
        while !bytes.is_empty() {
            let (sink, done) = peer.sinks.front_mut()?;
            let piece = bytes.split_off(..bytes.len().min(sink.len() - *done))?;
            sink[*done..][..piece.len()].copy_from_slice(piece);
            *done += piece.len();
            if *done == sink.len() {
                inbox.received(rank, peer.sinks.pop_front()?.0);
            }
        }
        Some(())
    }
}

impl Transport for Datagrams {
    fn profile(&self) -> Profile {
        Profile::new("datagrams")
    }

    fn address(&self) -> Vec<u8> {
        self.name.clone()
    }

    fn add_peer(&mut self, rank: Rank, name: &[u8]) -> io::Result<()> {
        if name.len() != self.name.len() {
            return Err(io::Error::other("its address is malformed"));
        }
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let peer = Peer {
            socket,
            address: SocketAddr::from_abstract_name(name)?,
            token: token(&self.key, name),
            has_failed: false,
            priority: Vec::new(),
            owes_writable: false,
            sources: VecDeque::new(),
            sinks: VecDeque::new(),
        };
        self.peers.insert(rank, peer);
        Ok(())
    }

    fn send_priority(&mut self, rank: Rank, parts: &[IoSlice<'_>]) -> usize {
        let peer = self.touch(rank);
        let before = peer.priority.len();
        for part in parts {
            let room = 4 * PIECE - peer.priority.len();
            peer.priority.extend(&part[..part.len().min(room)]);
            peer.owes_writable |= part.len() > room;
        }
        peer.priority.len() - before
    }

    fn send_bulk(&mut self, rank: Rank, source: Source) {
        self.touch(rank).sources.push_back((source, 0));
    }

    fn recv_bulk(&mut self, rank: Rank, sink: Sink) {
        self.touch(rank).sinks.push_back((sink, 0));
    }

    fn flush(&mut self, _now: Instant, inbox: &mut dyn Inbox) {
        for rank in std::mem::take(&mut self.busy) {
            match self.send(rank, inbox) {
                Ok(false) => {}
                Err(cause) if cause.kind() != ErrorKind::WouldBlock => {
                    self.touch(rank).has_failed = true;
                    self.failures.push((rank, cause));
                }
                _ => drop(self.busy.insert(rank)),
            }
        }
        for (rank, peer) in self.fenced.drain(..) {
            peer.sources.into_iter().for_each(|(source, _)| inbox.sent(rank, source));
            peer.sinks.into_iter().for_each(|(sink, _)| inbox.received(rank, sink));
        }
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        self.flush(now, inbox);
        let arrival = self.socket.recv(&mut self.space);
        if let Ok(len) = arrival {
            self.deliver(len, inbox);
        } else if let Some((rank, cause)) = self.failures.pop() {
            inbox.failed(rank, cause);
        } else {
            return false;
        }
        true
    }

    fn fence(&mut self, rank: Rank) {
        self.fenced.extend(self.peers.remove_entry(&rank));
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        let has_work =
            !(self.busy.is_empty() && self.failures.is_empty() && self.fenced.is_empty());
        has_work.then(|| now + RETRY)
    }
}
