//! Opening connections: dialling, accepting, and choosing one when both ends dial at once.
//!
//! No data flows until both greetings have passed, so the connection that is dropped holds none.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::os::Interest;
use rankwire_runtime::transport::Inbox;
use rustix::io::Errno;
use slab::Slab;
use socket2::Socket;

use super::greeting::{Greeting, Kind, PartialGreeting};
use super::{Lane, State, Tcp, Token, socket};

/// Connections that may be pending, besides two for each rank. Beyond that the oldest is dropped.
const MAX_PENDING: usize = 32;
/// A flood of outside connections can push a peer's out, so it tries again.
const ATTEMPTS: u32 = 4;

#[derive(Default)]
pub(super) enum Connection {
    #[default]
    Closed,
    /// `answer` begins once the first greeting has been sent.
    Dialling {
        socket: Socket,
        answer: Option<PartialGreeting>,
        attempt: u32,
    },
    /// The peer's own connection is on its way.
    Crossed,
    Open {
        socket: Socket,
        interest: Interest,
    },
}

impl Connection {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }
}

/// The listening socket, and the accepted connections that have not proved the key yet.
pub(super) struct Listener {
    socket: Socket,
    address: SocketAddr,
    pending: Slab<PendingConnection>,
    accepted: u64,
    /// Closed when descriptors run out, so that a connection can still be accepted and dropped.
    spare: Option<Socket>,
}

struct PendingConnection {
    socket: Socket,
    hello: PartialGreeting,
    order: u64,
}

impl Listener {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let listener = socket::new(address)?;
        // The last job's connections hold their port for a minute.
        listener.set_reuse_address(address.port() != 0)?;
        listener.bind(&address.into())?;
        listener.listen(i32::MAX)?;
        let address = listener.local_addr()?.as_socket().unwrap_or(address);
        let spare = Some(listener.try_clone()?);
        Ok(Self { socket: listener, address, pending: Slab::new(), accepted: 0, spare })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Tcp {
    /// Starts opening the lane, if nobody has.
    pub(super) fn ensure_dialled(&mut self, peer: Rank, lane: Lane) -> io::Result<()> {
        let link = self.link(peer);
        match (&link.connections[lane as usize], &link.state) {
            (Connection::Closed, State::Good) => self.dial(peer, lane, 1),
            _ => Ok(()),
        }
    }

    pub(super) fn dial(&mut self, peer: Rank, lane: Lane, attempt: u32) -> io::Result<()> {
        let address =
            self.addresses[peer].ok_or_else(|| io::Error::other("its address is unknown"))?;
        self.link(peer).first_dialled[lane as usize].get_or_insert_with(Instant::now);
        let socket = match socket::dial(address, self.link(peer).narrow) {
            Ok(socket) => socket,
            Err(cause) => return self.dial_later(peer, lane, &cause),
        };
        self.poller.add(&socket, Token::Peer(peer, lane).pack(), Interest::WRITE)?;
        self.replace(peer, lane, Connection::Dialling { socket, answer: None, attempt });
        Ok(())
    }

    pub(super) fn dial_failure(&self, peer: Rank, cause: &io::Error) -> io::Error {
        let address = self.addresses[peer].map(|address| address.to_string()).unwrap_or_default();
        let advice = match Errno::from_io_error(cause) {
            Some(Errno::MFILE) => "; raise `ulimit -n`",
            _ => "",
        };
        io::Error::new(cause.kind(), format!("connecting to {address} failed: {cause}{advice}"))
    }

    pub(super) fn continue_dialling(
        &mut self,
        peer: Rank,
        lane: Lane,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        let Some(link) = &mut self.links[peer] else { return Ok(()) };
        let Connection::Dialling { socket, answer, attempt } = &mut link.connections[lane as usize]
        else {
            return Ok(());
        };
        let Some(answer) = answer else {
            let size = socket::begin_probe(socket);
            let kind = if size > 0 { Kind::Probe } else { Kind::Hello };
            match (Greeting { peer, lane, kind }).send_filled(&self.setup, socket, size) {
                Ok(true) => *answer = Some(PartialGreeting::EMPTY),
                Ok(false) => return Ok(()),
                Err(cause) => return self.dial_later(peer, lane, &cause),
            }
            return self.poller.modify(socket, Token::Peer(peer, lane).pack(), Interest::READ);
        };
        let attempt = *attempt;
        match answer.read(&self.setup, socket) {
            Ok(None) => Ok(()),
            Ok(Some(greeting)) if greeting == (Greeting { peer, lane, kind: Kind::Probe }) => {
                *answer = PartialGreeting::EMPTY;
                socket::end_probe(socket)?;
                // If it can't be sent, the connection has failed, and the next read finds that.
                let _ = Greeting { peer, lane, kind: Kind::Hello }.send(&self.setup, socket);
                Ok(())
            }
            Ok(Some(greeting)) if greeting == (Greeting { peer, lane, kind: Kind::Welcome }) => {
                let socket = self.replace(peer, lane, Connection::Closed).expect("it was dialling");
                self.adopt(peer, lane, socket, inbox)
            }
            Ok(Some(greeting)) if greeting == (Greeting { peer, lane, kind: Kind::Crossed }) => {
                self.replace(peer, lane, Connection::Crossed);
                Ok(())
            }
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut && !link.narrow => {
                tracing::warn!(
                    peer,
                    "the path's MTU is below the interface's; TCP uses small segments"
                );
                link.narrow = true;
                self.dial(peer, lane, attempt)
            }
            _ if attempt < ATTEMPTS => self.dial(peer, lane, attempt + 1),
            _ => {
                let cause = "it hung up; it may belong to another job, or be out of descriptors";
                Err(self.dial_failure(peer, &io::Error::other(cause)))
            }
        }
    }

    pub(super) fn accept(&mut self, inbox: &mut dyn Inbox) {
        let socket = match self.listener.socket.accept() {
            Ok((socket, _)) => socket,
            Err(cause) => {
                let exhausted =
                    matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE));
                if exhausted && !self.drop_oldest_pending() {
                    self.listener.spare = None;
                    drop(self.listener.socket.accept());
                    self.listener.spare = self.listener.socket.try_clone().ok();
                }
                return;
            }
        };
        if self.listener.pending.len() >= MAX_PENDING + 2 * self.setup.size {
            self.drop_oldest_pending();
        }
        let key = self.listener.pending.vacant_key();
        let token = Token::Pending(key).pack();
        if socket
            .set_nonblocking(true)
            .and_then(|()| self.poller.add(&socket, token, Interest::READ))
            .is_ok()
        {
            self.listener.accepted += 1;
            self.listener.pending.insert(PendingConnection {
                socket,
                hello: PartialGreeting::EMPTY,
                order: self.listener.accepted,
            });
            self.read_hello(key, inbox);
        }
    }

    fn drop_oldest_pending(&mut self) -> bool {
        let oldest = self.listener.pending.iter().min_by_key(|(_, pending)| pending.order);
        oldest.map(|(key, _)| key).map(|key| self.remove_pending(key)).is_some()
    }

    fn remove_pending(&mut self, key: usize) -> Socket {
        let PendingConnection { socket, .. } = self.listener.pending.remove(key);
        let _ = self.poller.remove(&socket);
        socket
    }

    pub(super) fn read_hello(&mut self, key: usize, inbox: &mut dyn Inbox) {
        let Some(PendingConnection { socket, hello, .. }) = self.listener.pending.get_mut(key)
        else {
            return;
        };
        let Some(heard) = hello.read(&self.setup, socket).transpose() else { return };
        if let Ok(echo @ Greeting { kind: Kind::Probe, .. }) = heard
            && let Ok(true) = echo.send(&self.setup, socket)
        {
            *hello = PartialGreeting::EMPTY;
            return;
        }
        let socket = self.remove_pending(key);
        let Ok(Greeting { peer, lane, kind: Kind::Hello }) = heard else {
            return tracing::debug!("dropped a connection that did not prove the job's key");
        };
        let lower = self.setup.rank < peer;
        let link = self.link(peer);
        let kind = match (&link.state, &link.connections[lane as usize]) {
            (State::Good, Connection::Dialling { .. }) if lower => Kind::Crossed,
            (State::Good, Connection::Open { .. }) => Kind::Crossed,
            (State::Good, _) => Kind::Welcome,
            _ => return,
        };
        let answered = Greeting { peer, lane, kind }.send(&self.setup, &socket);
        if kind == Kind::Welcome && matches!(answered, Ok(true)) {
            let result = self.adopt(peer, lane, socket, inbox);
            self.check(peer, result);
        }
    }

    fn adopt(
        &mut self,
        peer: Rank,
        lane: Lane,
        socket: Socket,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        socket::configure(&socket, lane)?;
        self.poller.add(&socket, Token::Peer(peer, lane).pack(), Interest::READ)?;
        self.replace(peer, lane, Connection::Open { socket, interest: Interest::READ });
        self.serve_output(peer, lane, inbox)
    }

    /// Returns the old connection's socket, which is no longer watched.
    pub(super) fn replace(&mut self, peer: Rank, lane: Lane, new: Connection) -> Option<Socket> {
        match std::mem::replace(&mut self.link(peer).connections[lane as usize], new) {
            Connection::Dialling { socket, .. } | Connection::Open { socket, .. } => {
                let _ = self.poller.remove(&socket);
                Some(socket)
            }
            Connection::Closed | Connection::Crossed => None,
        }
    }

    pub(super) fn hang_up(&mut self, peer: Rank) {
        self.end_busy_poll();
        for lane in [Lane::Priority, Lane::Bulk] {
            self.replace(peer, lane, Connection::Closed);
        }
    }
}
