//! One peer's connection, from its handshake until it fails or is fenced.
//!
//! No byte enters or leaves the lanes before both ends have proved the key. A link never gives up
//! on silence: a stopped rank can't be told from a dead path, so that is left to the engine.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::crypto::rustls::HandshakeData;
use quinn_proto::{Connection, ConnectionError, ConnectionEvent, ConnectionHandle, Event};
use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::endpoint::QuicEndpoint;
use super::lanes::Lanes;
use super::socket::Socket;

/// Bulk that one turn sends, two GSO batches, before input and other peers get theirs.
const BULK_PER_TURN: usize = 100 << 10;

/// The most that a packet's header, tag and frame header take, without an acknowledgement.
const PACKET_OVERHEAD: usize = 1 + 8 + 4 + 16 + 10;

/// quinn doubles its pause between probes for minutes, and a mended path must be found sooner.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct QuicLink {
    handle: ConnectionHandle,
    connection: Connection,
    peer: Rank,
    is_open: bool,
    /// Packets have come in since the lanes were last read, or a sink was posted.
    pub unread: bool,
    /// When to fire a timer of quinn's that is set too far ahead.
    early_timeout: Option<Instant>,
    /// How far the connection's clock has been put forward for those. quinn's time must never go back.
    lead: Duration,
}

impl QuicLink {
    pub fn new(peer: Rank, (handle, connection): (ConnectionHandle, Connection)) -> Self {
        let (early_timeout, lead) = (None, Duration::ZERO);
        Self { handle, connection, peer, is_open: false, unread: false, early_timeout, lead }
    }

    /// The time on the connection's clock.
    pub fn time(&self, now: Instant) -> Instant {
        now + self.lead
    }

    pub fn remote_address(&self) -> SocketAddr {
        self.connection.remote_address()
    }

    /// Whether we are the client, and the handshake has not ended.
    pub fn is_connecting(&self) -> bool {
        !self.is_open && self.connection.side().is_client()
    }

    pub fn retransmits(&self) -> u64 {
        self.connection.stats().path.lost_packets
    }

    pub fn handle(&mut self, event: ConnectionEvent) {
        self.connection.handle_event(event);
        self.unread = true;
    }

    /// Acts on what has arrived. An error comes after the last of the lanes' bytes.
    pub fn read(
        &mut self,
        lanes: &mut Lanes,
        endpoint: &mut QuicEndpoint,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        if !std::mem::take(&mut self.unread) {
            return Ok(());
        }
        let mut outcome = Ok(());
        while let Some(event) = self.connection.poll() {
            match event {
                Event::Connected => self.open(endpoint)?,
                Event::ConnectionLost { reason } => outcome = Err(explain(reason)),
                _ => {}
            }
        }
        while let Some(event) = self.connection.poll_endpoint_events() {
            // `abandon` reports the connection as drained.
            if !event.is_drained()
                && let Some(reply) = endpoint.inner.handle_event(self.handle, event)
            {
                self.connection.handle_event(reply);
            }
        }
        if self.is_open {
            lanes.read(self.peer, &mut self.connection, inbox)?;
        }
        outcome
    }

    fn open(&mut self, endpoint: &QuicEndpoint) -> io::Result<()> {
        if self.connection.side().is_server() {
            let data = self.connection.crypto_session().handshake_data();
            let name = data.and_then(|data| data.downcast::<HandshakeData>().ok()?.server_name);
            if name != Some(endpoint.address.name_for(self.peer)) {
                return Err(io::Error::other("its call was meant for another pair of ranks"));
            }
        }
        self.is_open = true;
        if self.connection.is_closed() { Ok(()) } else { Lanes::open(&mut self.connection) }
    }

    /// Sends the priority lane's bytes and some bulk. Says whether more may be ready.
    pub fn transmit(
        &mut self,
        lanes: &mut Lanes,
        socket: &mut Socket,
        now: Instant,
        inbox: &mut dyn Inbox,
    ) -> io::Result<bool> {
        let now = self.time(now);
        let Self { connection, peer, is_open, lead, .. } = self;
        // An ack for a packet from before the clock was put forward measures that jump, and not the path.
        if !lead.is_zero() && connection.rtt() > LONGEST_PAUSE / 4 {
            connection.path_changed(now);
        }
        let urgent = if *is_open { lanes.write_priority(*peer, connection, inbox)? } else { 0 };
        let (mut sent, allowance) = (0, urgent + BULK_PER_TURN);
        while sent < allowance && !socket.is_blocked() {
            let datagram = connection.current_mtu();
            let segments = socket.segments(datagram);
            // In a batch with bulk, priority bytes would wait while all of it is encrypted, sent and
            // decrypted. The engine would take that for a longer path, and queue more.
            if *is_open && sent >= urgent {
                let batch = segments * (usize::from(datagram) - PACKET_OVERHEAD);
                lanes.write_bulk(*peer, connection, batch, inbox)?;
            }
            match socket.send(|batch| connection.poll_transmit(now, segments, batch)) {
                Some(size) => sent += size,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let timer =
            self.connection.poll_timeout().map(|at| at.checked_sub(self.lead).unwrap_or(now));
        let limit = now + LONGEST_PAUSE;
        self.early_timeout =
            timer.filter(|&timer| timer > limit).and(self.early_timeout.or(Some(limit)));
        self.early_timeout.or(timer)
    }

    pub fn expire(&mut self, now: Instant) {
        let timer = self.early_timeout.take().and(self.connection.poll_timeout());
        self.lead +=
            timer.map_or(Duration::ZERO, |at| at.saturating_duration_since(self.time(now)));
        self.connection.handle_timeout(self.time(now));
        self.unread = true;
    }

    /// Tells the peer once, and waits for no answer.
    pub fn close(mut self, endpoint: &mut QuicEndpoint, socket: &mut Socket, now: Instant) {
        let now = self.time(now);
        self.connection.close(now, 0_u8.into(), Bytes::new());
        socket.send(|batch| self.connection.poll_transmit(now, 1, batch));
        self.abandon(endpoint);
    }

    pub fn abandon(self, endpoint: &mut QuicEndpoint) {
        endpoint.forget(self.handle);
    }
}

fn explain(reason: ConnectionError) -> io::Error {
    match reason {
        ConnectionError::ApplicationClosed(_) => {
            io::Error::new(io::ErrorKind::ConnectionReset, "it closed its QUIC connection")
        }
        reason => io::Error::other(format!("the QUIC connection failed: {reason}")),
    }
}
