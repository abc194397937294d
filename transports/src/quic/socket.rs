//! A rank's one UDP socket, with segmentation and joining (GSO and GRO) where the kernel has them.
//!
//! It never blocks. A GSO batch that finds the send buffer full is held, and goes before any other.
//! One that the kernel refuses for another reason counts as lost.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use quinn_proto::Transmit;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::Setup;

use super::tuning::{MAX_DATAGRAM, MIN_DATAGRAM};
use crate::datagrams;

/// Asked for in both directions, and cut by the kernel to `rmem_max` and `wmem_max`. It takes memory
/// only while it holds datagrams.
const BUFFER: usize = 16 << 20;

/// The most bytes in one send, as in one UDP datagram.
const MAX_BATCH: usize = 65_507;

/// The largest GRO batch.
const MAX_ARRIVAL: usize = 64 << 10;

pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    poller: Poller,
    watching_output: bool,
    pub local: SocketAddr,
    /// How much payload the receive buffer holds.
    pub capacity: usize,
    arrival: Vec<u8>,
    batch: Vec<u8>,
    /// Describes `batch` while it waits for room.
    held: Option<Transmit>,
}

impl Socket {
    pub fn open(setup: &Setup) -> io::Result<Self> {
        let socket = setup.bind(UdpSocket::bind)?;
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), BUFFER)?;
        state.set_send_buffer_size((&socket).into(), BUFFER)?;
        let poller = Poller::new()?;
        poller.add(&socket, 0, Interest::READ)?;
        Ok(Self {
            local: socket.local_addr()?,
            capacity: datagrams::capacity(state.recv_buffer_size((&socket).into())?),
            socket,
            state,
            poller,
            watching_output: false,
            arrival: vec![0; MAX_ARRIVAL],
            batch: Vec::new(),
            held: None,
        })
    }

    pub fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }

    /// How many datagrams of this size go in one send.
    pub fn segments(&self, datagram: u16) -> usize {
        self.state.max_gso_segments().min(MAX_BATCH / usize::from(datagram))
    }

    pub fn is_blocked(&self) -> bool {
        self.held.is_some()
    }

    /// Sends the batch that `build` writes, if any, and returns its length. While the socket is
    /// blocked, nothing is built.
    pub fn send(&mut self, build: impl FnOnce(&mut Vec<u8>) -> Option<Transmit>) -> Option<usize> {
        if self.is_blocked() {
            return None;
        }
        self.batch.clear();
        let size = self.held.insert(build(&mut self.batch)?).size;
        self.send_held();
        Some(size)
    }

    /// Says whether a batch was held, and is no longer.
    pub fn send_held(&mut self) -> bool {
        let Some(held) = &self.held else { return false };
        let transmit = quinn_udp::Transmit {
            destination: held.destination,
            ecn: held.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents: &self.batch[..held.size],
            segment_size: held.segment_size,
            src_ip: None,
        };
        match self.state.try_send((&self.socket).into(), &transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => tracing::debug!(%error, "the kernel refused a datagram"),
            Ok(()) => {}
        }
        self.held = None;
        true
    }

    /// Returns the next datagram or GRO batch, if one is waiting.
    pub fn receive(&mut self) -> Option<(RecvMeta, &[u8])> {
        let (mut space, mut meta) = ([IoSliceMut::new(&mut self.arrival)], [RecvMeta::default()]);
        let count = self.state.recv((&self.socket).into(), &mut space, &mut meta).ok()?;
        (count > 0).then(|| (meta[0], &self.arrival[..meta[0].len]))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// Makes the descriptor tell of room for output while a batch is held, and at no other time.
    pub fn watch_output(&mut self) -> io::Result<()> {
        let write = self.is_blocked();
        if self.watching_output != write {
            self.poller.modify(&self.socket, 0, Interest { read: true, write })?;
            self.watching_output = write;
        }
        Ok(())
    }
}

/// The largest datagram that the route's first hop carries. Nothing is sent.
pub fn largest_datagram(from: IpAddr, to: SocketAddr) -> io::Result<u16> {
    let (mtu, headers) = (datagrams::route_mtu(from, to), datagrams::headers(from));
    let least = usize::from(MIN_DATAGRAM) + headers;
    if mtu < least {
        return Err(io::Error::other(format!(
            "the route's MTU is {mtu} and QUIC needs {least}; raise it, or use tcp"
        )));
    }
    Ok((mtu - headers).min(MAX_DATAGRAM.into()) as u16)
}
