//! Non-blocking sockets: their options, and reads and writes that count zero for "not now".

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use rankwire_runtime::transport::SAFE_SEGMENT;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, Socket, Type};

use super::Lane;
use crate::priority;

/// The most that one connection moves before the others are served: some 100 us of copying. A
/// little over a power of two, so that the headers of a power of two fit the same turn.
pub(super) const TURN_BYTES: usize = 520 << 10;
/// The kernel's own limit is over two minutes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a full segment may go unacknowledged before it counts as lost. The kernel has tried three
/// times by then, and acknowledges even for a process that is stopped.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Above any Ethernet's jumbo frame, and within a new socket's buffer.
const MAX_PROBE: u32 = 12 << 10;

/// A peer that has gone is an error, not a signal. Sockets on macOS are made that way.
const NO_SIGPIPE: SendFlags = {
    #[cfg(target_os = "linux")]
    let flags = SendFlags::NOSIGNAL;
    #[cfg(not(target_os = "linux"))]
    let flags = SendFlags::empty();
    flags
};

pub(super) fn new(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Starts connecting. The socket becomes writable when that has succeeded or failed. On a
/// `narrow` path, both ends will send only segments that every network carries.
pub(super) fn dial(address: SocketAddr, narrow: bool) -> io::Result<Socket> {
    let socket = new(address)?;
    if narrow {
        socket.set_tcp_mss(SAFE_SEGMENT)?;
    }
    set_timeout(&socket, Some(CONNECT_TIMEOUT))?;
    match socket.connect(&address.into()) {
        Err(cause) if Errno::from_io_error(&cause) != Some(Errno::INPROGRESS) => Err(cause),
        _ => Ok(socket),
    }
}

/// A switch that drops large frames tells nobody, and TCP would send them again for ever. So the
/// first write to another host fills a segment. Returns its size, if there is anything to find out.
pub(super) fn probe_size(socket: &Socket) -> Option<u16> {
    let ours = socket.local_addr().ok()?.as_socket()?.ip();
    let theirs = socket.peer_addr().ok()?.as_socket()?.ip();
    let segment = socket.tcp_mss().ok().filter(|&size| size > SAFE_SEGMENT && ours != theirs)?;
    segment.min(MAX_PROBE).try_into().ok()
}

/// Has the connection fail soon if the next write is lost.
pub(super) fn begin_probe(socket: &Socket) -> io::Result<()> {
    set_timeout(socket, Some(PROBE_TIMEOUT))
}

/// Restores the longer timeout that a hello needs: the peer may have adopted the connection by then.
pub(super) fn end_probe(socket: &Socket) -> io::Result<()> {
    set_timeout(socket, Some(CONNECT_TIMEOUT))
}

/// Prepares a connection whose peer has proved itself.
pub(super) fn configure(socket: &Socket, lane: Lane) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // It would also fire on a live peer that is stopped. The control channel judges who is alive.
    set_timeout(socket, None)?;
    if lane == Lane::Priority { priority::raise(socket) } else { Ok(()) }
}

#[cfg(target_os = "linux")]
fn set_timeout(socket: &Socket, timeout: Option<Duration>) -> io::Result<()> {
    socket.set_tcp_user_timeout(timeout)
}

#[cfg(not(target_os = "linux"))]
fn set_timeout(_: &Socket, _: Option<Duration>) -> io::Result<()> {
    Ok(())
}

/// `into` must not be empty. The end of the stream is an error.
#[inline]
pub(super) fn read(socket: &Socket, into: &mut [u8]) -> io::Result<usize> {
    match retry_on_intr(|| rustix::net::recv(socket, &mut *into, RecvFlags::empty())) {
        Ok((0, _)) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed its connection")),
        Ok((count, _)) => Ok(count),
        Err(Errno::AGAIN) => Ok(0),
        Err(cause) => Err(cause.into()),
    }
}

/// Copying this much costs less than the kernel takes to read a list of parts.
const LONGEST_JOINED: usize = 576;

#[inline]
pub(super) fn write(socket: &Socket, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    match retry_on_intr(|| match parts {
        [only] => rustix::net::send(socket, only, NO_SIGPIPE),
        [head, rest] if head.len() + rest.len() <= LONGEST_JOINED => {
            let joined = &mut [0; LONGEST_JOINED][..head.len() + rest.len()];
            joined[..head.len()].copy_from_slice(head);
            joined[head.len()..].copy_from_slice(rest);
            rustix::net::send(socket, joined, NO_SIGPIPE)
        }
        _ => rustix::net::sendmsg(socket, parts, &mut Default::default(), NO_SIGPIPE),
    }) {
        Err(Errno::AGAIN) => Ok(0),
        written => Ok(written?),
    }
}
