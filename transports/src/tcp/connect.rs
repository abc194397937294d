//! Opening connections: dialling, accepting, and choosing one when both ends dial at once.
//!
//! No data flows until both greetings have passed, so the connection that is dropped holds none.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::{Inbox, Setup, bind_within};
use rustix::io::Errno;
use slab::Slab;
use socket2::Socket;

use super::connection::{Connection, Stage, Width};
use super::greeting::{Greeting, Kind, PartialGreeting};
use super::rails::{Interface, Port};
use super::redial::may_pass;
use super::{Lane, State, Tcp, Token, socket};

/// Connections that may be pending, besides all that the ranks may open. Beyond that the oldest is dropped.
const MAX_PENDING: usize = 32;
/// A flood of outside connections can push a peer's out, so it tries again.
const ATTEMPTS: u32 = 4;

/// The listening sockets, and the accepted connections that have not proved the key yet.
#[derive(Default)]
pub(super) struct Listener {
    sockets: Vec<Socket>,
    pub ports: Vec<Port>,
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
    pub fn listen(&mut self, setup: &Setup, on: &Interface, poller: &Poller) -> io::Result<()> {
        let open = |address: SocketAddr| {
            let listener = socket::new(address)?;
            // The last job's connections hold their port for a minute.
            listener.set_reuse_address(address.port() != 0)?;
            listener.bind(&address.into())?;
            listener.listen(i32::MAX)?;
            Ok((listener.local_addr()?.as_socket().unwrap_or(address), listener))
        };
        let (address, socket) = bind_within(on.ip, &setup.ports, setup.rank, open)?;
        if self.spare.is_none() {
            self.spare = Some(socket.try_clone()?);
        }
        poller.add(&socket, Token::Listener(self.sockets.len()).pack(), Interest::READ)?;
        self.sockets.push(socket);
        self.ports.push(Port { address, prefix: on.prefix, megabits: on.megabits });
        Ok(())
    }
}

impl Tcp {
    /// Starts opening the connection, if nobody has.
    pub(super) fn ensure_dialled(&mut self, peer: Rank, lane: Lane) -> io::Result<()> {
        let Some(link) = &mut self.links[peer] else { return Ok(()) };
        let is_closed = matches!(link.channel(lane).connection, Connection::Closed);
        if !is_closed || !matches!(link.state, State::Good) {
            return Ok(());
        }
        // A dead network costs one wait, and not one for each peer.
        if lane == Lane::Priority && self.doubted[link.rails[link.home].route.ours] {
            link.home = 0;
        }
        self.dial(peer, lane, 1)
    }

    pub(super) fn dial(&mut self, peer: Rank, lane: Lane, attempt: u32) -> io::Result<()> {
        let link = self.link(peer);
        link.channel(lane).first_dialled.get_or_insert_with(Instant::now);
        let rail = link.rail_of(lane);
        let (route, width) = (link.rails[rail].route, link.rails[rail].width);
        let port = self.addresses[peer].get(route.theirs);
        let address = port.ok_or_else(|| io::Error::other("its address is unknown"))?.address;
        let socket = match socket::dial(address, width == Width::Narrow) {
            Ok(socket) => socket,
            Err(cause) => return self.dial_failed(peer, lane, &cause),
        };
        self.poller.add(&socket, Token::Peer(peer, lane).pack(), Interest::WRITE)?;
        let (stage, answer) = (Stage::Connecting, PartialGreeting::EMPTY);
        self.replace(peer, lane, Connection::Dialling { socket, stage, answer, attempt });
        if lane == Lane::Priority && rail > 0 {
            self.look_later(peer, lane);
        }
        Ok(())
    }

    pub(super) fn continue_dialling(
        &mut self,
        peer: Rank,
        lane: Lane,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        let Some(link) = &mut self.links[peer] else { return Ok(()) };
        let rail = link.rail_of(lane);
        let width = link.rails[rail].width;
        let Connection::Dialling { socket, stage, answer, attempt } =
            &mut link.channel(lane).connection
        else {
            return Ok(());
        };
        let greeting = |kind| Greeting { peer, lane, kind };
        if *stage == Stage::Connecting {
            match advance(&self.setup, socket, stage, width, greeting) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(cause) => return self.dial_failed(peer, lane, &cause),
            }
            return self.poller.modify(socket, Token::Peer(peer, lane).pack(), Interest::READ);
        }
        let attempt = *attempt;
        match (answer.read(&self.setup, socket), *stage) {
            (Ok(None), _) => Ok(()),
            (Ok(Some(heard)), Stage::Short | Stage::Full { .. })
                if heard == greeting(Kind::Probe) =>
            {
                *answer = PartialGreeting::EMPTY;
                // If it can't be sent, the connection has failed, and the next read finds that.
                let _ = advance(&self.setup, socket, stage, width, greeting);
                Ok(())
            }
            (Ok(Some(heard)), _) if heard == greeting(Kind::Welcome) => {
                let socket = self.replace(peer, lane, Connection::Closed).expect("it was dialling");
                self.adopt(peer, lane, socket, inbox)
            }
            (Ok(Some(heard)), _) if heard == greeting(Kind::Crossed) => {
                self.replace(peer, lane, Connection::Crossed);
                Ok(())
            }
            (Err(cause), Stage::Full { follows_short })
                if cause.kind() == io::ErrorKind::TimedOut =>
            {
                if follows_short && width != Width::Narrow {
                    let what = "the path's MTU is below the interface's; TCP uses small segments";
                    tracing::warn!(peer, "{what}");
                }
                let found = if follows_short { Width::Narrow } else { Width::Doubtful };
                link.rails[rail].width = width.max(found);
                self.dial(peer, lane, attempt)
            }
            (Err(cause), _) if may_pass(&cause) => self.dial_failed(peer, lane, &cause),
            _ if attempt < ATTEMPTS => self.dial(peer, lane, attempt + 1),
            _ => {
                let cause = "it hung up; it may belong to another job, or be out of descriptors";
                self.dial_failed(peer, lane, &io::Error::other(cause))
            }
        }
    }

    pub(super) fn accept(&mut self, index: usize, inbox: &mut dyn Inbox) {
        let socket = match self.listener.sockets[index].accept() {
            Ok((socket, _)) => socket,
            Err(cause) => {
                let exhausted =
                    matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE));
                if exhausted && !self.drop_oldest_pending() {
                    self.listener.spare = None;
                    drop(self.listener.sockets[index].accept());
                    self.listener.spare = self.listener.sockets[index].try_clone().ok();
                }
                return;
            }
        };
        if self.listener.pending.len()
            >= MAX_PENDING + (1 + self.interfaces.len()) * self.setup.size
        {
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
        if !matches!(link.state, State::Good) || link.rail_of(lane) >= link.rails.len() {
            return;
        }
        let kind = match link.channel(lane).connection {
            Connection::Dialling { .. } if lower => Kind::Crossed,
            Connection::Open { .. } => Kind::Crossed,
            _ => Kind::Welcome,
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
        if let Lane::Bulk(rail) = lane {
            let ours = self.link(peer).rails[usize::from(rail)].route.ours;
            self.doubted[ours] = false;
            // Sources may have been waiting for a rail.
            self.pending.push(peer);
        }
        self.serve_output(peer, lane, inbox)
    }

    /// Returns the old connection's socket, which is no longer watched.
    pub(super) fn replace(&mut self, peer: Rank, lane: Lane, new: Connection) -> Option<Socket> {
        match std::mem::replace(&mut self.link(peer).channel(lane).connection, new) {
            Connection::Dialling { socket, .. } | Connection::Open { socket, .. } => {
                let _ = self.poller.remove(&socket);
                Some(socket)
            }
            Connection::Closed | Connection::Pausing | Connection::Crossed => None,
        }
    }

    pub(super) fn hang_up(&mut self, peer: Rank) {
        self.end_busy_poll();
        for lane in self.link(peer).lanes() {
            self.replace(peer, lane, Connection::Closed);
        }
    }
}

/// Sends the greeting that follows `stage`, and moves on. Returns false if the socket is still connecting.
fn advance(
    setup: &Setup,
    socket: &Socket,
    stage: &mut Stage,
    width: Width,
    greeting: impl Fn(Kind) -> Greeting,
) -> io::Result<bool> {
    let (next, kind, size) = match (*stage, socket::probe_size(socket)) {
        (Stage::Connecting, Some(_)) if width != Width::Full => (Stage::Short, Kind::Probe, 0),
        (Stage::Connecting | Stage::Short, Some(size)) => {
            socket::begin_probe(socket)?;
            (Stage::Full { follows_short: *stage == Stage::Short }, Kind::Probe, size)
        }
        _ => {
            socket::end_probe(socket)?;
            (Stage::Welcome, Kind::Hello, 0)
        }
    };
    let is_sent = greeting(kind).send_filled(setup, socket, size)?;
    if is_sent {
        *stage = next;
    }
    Ok(is_sent)
}
