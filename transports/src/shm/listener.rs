//! How a channel reaches its reader: a rank's abstract Unix socket, and the hello that opens a connection.
//!
//! A writer makes its channel, connects, and sends one [`Hello`] with two descriptors: the channel
//! and its own doorbell. It needs no answer, so it can write at once, and even exit. Each direction
//! has its own connection, so two ranks that start together don't race. Both ends must be the same
//! user, and the hello proves the job's key. Afterwards the connection carries only wake-ups, and
//! its closing says that the peer is gone.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::JobKey;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::doorbell::SLOTS;
use super::process::{self, Mark};

/// The poller's token for the listener, and for connections that have not said hello yet.
pub(super) const LISTENER: u64 = u64::MAX;
/// A rank says hello right after it connects, so only a few are ever pending.
/// Past this many, the oldest is dropped.
const MAX_PENDING: usize = 256;
const PURPOSE: &str = "rankwire shm hello 1";
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The random part of a listener's name, which is a rank's address.
pub(super) type Name = [u8; 16];

/// Followed on the wire by 32 bytes that prove the key over the listener's name and these bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    pub rank: u64,
    /// The receiver's slot in the sender's doorbell.
    pub slot: u64,
    pub layout: u64,
    pub mark: Mark,
}

impl Hello {
    fn signed_part(&self, listener: &Name) -> Vec<u8> {
        [listener, bytemuck::bytes_of(self)].concat()
    }

    pub fn send(
        &self,
        socket: &OwnedFd,
        listener: &Name,
        key: &JobKey,
        files: [BorrowedFd<'_>; 2],
    ) -> io::Result<()> {
        let proof = key.prove(PURPOSE, &self.signed_part(listener));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        // A fresh Unix socket takes so few bytes whole or not at all.
        let parts = [bytemuck::bytes_of(self), &proof].map(IoSlice::new);
        net::sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// A connection that has proved the key.
pub(super) struct Accepted {
    pub hello: Hello,
    pub socket: OwnedFd,
    /// The channel and the doorbell, unless there was no room for their descriptors.
    pub files: io::Result<[OwnedFd; 2]>,
}

pub(super) fn connect(listener: &Name) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
    net::connect(&socket, &address(listener)?)?;
    if !is_same_user(&socket) {
        let cause = "the peer runs as another user; choose a socket transport";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
    }
    Ok(socket)
}

pub(super) struct Listener {
    pub name: Name,
    /// Closed for good once a connection could not be accepted.
    socket: Option<OwnedFd>,
    /// Accepted connections that have not said hello yet.
    pending: VecDeque<OwnedFd>,
}

impl Listener {
    pub fn open(name: Name, poller: &Poller) -> io::Result<Self> {
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        net::bind(&listener, &address(&name)?)?;
        net::listen(&listener, SLOTS as i32)?;
        poller.add(&listener, LISTENER, Interest::READ)?;
        Ok(Self { name, socket: Some(listener), pending: VecDeque::new() })
    }

    /// The next connection that has proved the key. Those that fail to are dropped on the way.
    pub fn next_accepted(&mut self, key: &JobKey, poller: &Poller) -> io::Result<Option<Accepted>> {
        // Enough to get through a full backlog, and a bound in case outsiders keep connecting.
        for _ in 0..=SLOTS + MAX_PENDING {
            let Some(socket) = self.next_pending(poller)? else { break };
            if let Some(accepted) = self.read_hello(socket, key, poller)? {
                return Ok(Some(accepted));
            }
        }
        Ok(None)
    }

    fn next_pending(&mut self, poller: &Poller) -> io::Result<Option<OwnedFd>> {
        let spoke = self.pending.iter().position(is_readable);
        if let Some(socket) = spoke.and_then(|index| self.pending.remove(index)) {
            poller.remove(&socket)?;
            return Ok(Some(socket));
        }
        // Asked first, since accepting fails for want of a descriptor even when nobody is there.
        let Some(listener) = self.socket.as_ref().filter(|listener| is_readable(listener)) else {
            return Ok(None);
        };
        match net::accept_with(listener, FLAGS) {
            Ok(socket) => Ok(Some(socket)),
            Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => Ok(None),
            Err(cause) => {
                poller.remove(listener)?;
                self.socket = None;
                Err(cause.into())
            }
        }
    }

    fn read_hello(
        &mut self,
        socket: OwnedFd,
        key: &JobKey,
        poller: &Poller,
    ) -> io::Result<Option<Accepted>> {
        if !is_same_user(&socket) {
            return Ok(None);
        }
        let (mut hello, mut proof) = (Hello::zeroed(), [0; 32]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut parts = [bytemuck::bytes_of_mut(&mut hello), &mut proof].map(IoSliceMut::new);
        match net::recvmsg(&socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN) => {
                if self.pending.len() == MAX_PENDING {
                    self.pending.pop_front().map(|oldest| poller.remove(oldest)).transpose()?;
                }
                poller.add(&socket, LISTENER, Interest::READ)?;
                self.pending.push_back(socket);
                Ok(None)
            }
            Ok(message) if key.verify(PURPOSE, &hello.signed_part(&self.name), &proof) => {
                let files = match control.drain().next() {
                    _ if message.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE),
                    Some(RecvAncillaryMessage::ScmRights(files)) => {
                        files.collect::<Vec<_>>().try_into().map_err(|_| Errno::PROTO)
                    }
                    _ => Err(Errno::PROTO),
                };
                Ok(Some(Accepted { hello, socket, files: files.map_err(io::Error::from) }))
            }
            _ => {
                tracing::debug!("dropped a local connection that did not prove the job's key");
                Ok(None)
            }
        }
    }
}

fn address(name: &Name) -> io::Result<SocketAddrUnix> {
    let text = format!("rankwire-{:032x}", u128::from_be_bytes(*name));
    Ok(SocketAddrUnix::new_abstract_name(text.as_bytes())?)
}

fn is_same_user(socket: &OwnedFd) -> bool {
    process::credentials(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

fn is_readable(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}
