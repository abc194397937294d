//! One lane's UDP socket, used through ordinary system calls.
//!
//! It never blocks. A datagram that the kernel refuses for any reason but a full buffer counts as
//! lost, like one that the network drops: routes come back, and sizes are found by trying them.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libc::c_int;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, MsgHdr, SockAddr, Type};

use super::marks::{self, CONTROL, CONTROL_HEADER};
use super::protocol::{GsoBatch, Lane};
use crate::{datagrams, priority};

/// Asked for in both directions, and cut by the kernel to `rmem_max` and `wmem_max`. It is 1.3 ms
/// of a 100 Gbit link, and takes memory only while it holds datagrams.
const BUFFER: usize = 16 << 20;

/// The largest GRO batch, and a page for what io_uring puts before it.
pub const MAX_ARRIVAL: usize = 68 << 10;

/// The result of sending a GSO batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Sent, or dropped for good.
    Gone,
    /// The socket's buffer is full.
    Blocked,
    /// The device or route can't segment. Single datagrams will do.
    Unsegmentable,
}

impl Outcome {
    pub fn of_error(error: Errno, batch: &GsoBatch) -> Self {
        match error {
            Errno::AGAIN | Errno::INTR => Self::Blocked,
            Errno::IO if !batch.is_single() => Self::Unsegmentable,
            // Too large for the interface: the expected end of most size probes.
            Errno::MSGSIZE => Self::Gone,
            _ => {
                tracing::debug!(peer = batch.peer, %error, "the kernel refused a datagram");
                Self::Gone
            }
        }
    }
}

/// The control message that has the kernel or the NIC cut a batch into datagrams.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Segmentation([u8; CONTROL_HEADER + 8]);

impl Segmentation {
    pub fn new(segment: usize) -> Self {
        let mut bytes = [0; CONTROL_HEADER + 8];
        let (length, rest) = bytes.split_at_mut(size_of::<usize>());
        length.copy_from_slice(&(CONTROL_HEADER + 2).to_ne_bytes());
        rest[..4].copy_from_slice(&libc::SOL_UDP.to_ne_bytes());
        rest[4..8].copy_from_slice(&libc::UDP_SEGMENT.to_ne_bytes());
        rest[8..10].copy_from_slice(&(segment as u16).to_ne_bytes());
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub struct Socket {
    inner: socket2::Socket,
    pub port: u16,
    /// Whether batches may be sent whole (GSO).
    pub segments: bool,
    /// How much payload the receive buffer holds.
    pub capacity: usize,
}

impl Socket {
    pub fn open(address: SocketAddr, lane: Lane) -> io::Result<Self> {
        let inner =
            socket2::Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        inner.set_recv_buffer_size(BUFFER)?;
        inner.set_send_buffer_size(BUFFER)?;
        // "Probe" forbids fragments and ignores ICMP: the protocol finds the path's MTU itself.
        if address.is_ipv4() {
            set_option(&inner, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
        } else {
            set_option(&inner, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        }
        let segments = set_option(&inner, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        let joins = set_option(&inner, libc::SOL_UDP, libc::UDP_GRO, 1).is_ok();
        if !(segments && joins) {
            tracing::info!(gso = segments, gro = joins, "this kernel lacks a UDP offload");
        }
        inner.bind(&address.into())?;
        // Bulk is best effort, so that it competes with other traffic as an equal.
        match (lane, address.is_ipv4()) {
            (Lane::Priority, _) => priority::raise(&inner)?,
            (Lane::Bulk, true) => {
                inner.set_tos_v4(marks::CAPABLE).and(inner.set_recv_tos_v4(true))?
            }
            (Lane::Bulk, false) => {
                inner.set_tclass_v6(marks::CAPABLE).and(inner.set_recv_tclass_v6(true))?
            }
        }
        let port = inner.local_addr()?.as_socket().map_or(0, |local| local.port());
        let capacity = datagrams::capacity(inner.recv_buffer_size()?);
        Ok(Self { inner, port, segments, capacity })
    }

    pub fn connect(&self, to: SocketAddr) -> io::Result<()> {
        self.inner.connect(&to.into())
    }

    /// Only a connected socket needs no destination.
    pub fn send(&self, to: Option<SocketAddr>, batch: &GsoBatch, bytes: &[u8]) -> Outcome {
        let result = match to {
            _ if !batch.is_single() => self.send_segmented(to.map(SockAddr::from), batch, bytes),
            Some(to) => rustix::net::sendto(&self.inner, bytes, SendFlags::empty(), &to),
            None => rustix::net::send(&self.inner, bytes, SendFlags::empty()),
        };
        result.map_or_else(|error| Outcome::of_error(error, batch), |_| Outcome::Gone)
    }

    fn send_segmented(
        &self,
        to: Option<SockAddr>,
        batch: &GsoBatch,
        bytes: &[u8],
    ) -> Result<usize, Errno> {
        let (parts, control) = ([IoSlice::new(bytes)], Segmentation::new(batch.segment));
        let mut message = MsgHdr::new().with_buffers(&parts).with_control(control.bytes());
        if let Some(to) = &to {
            message = message.with_addr(to);
        }
        let sent = self.inner.sendmsg(&message, 0);
        sent.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))
    }

    /// Returns the next datagram or GRO batch, if one is waiting.
    pub fn receive<'a>(&self, space: &'a mut [u8]) -> Option<&'a [u8]> {
        let (len, _) = rustix::net::recv(&self.inner, &mut *space, RecvFlags::empty()).ok()?;
        Some(&space[..len])
    }

    /// The same, and whether it bears a congestion mark.
    pub fn receive_with_mark<'a>(&self, space: &'a mut [u8]) -> Option<(&'a [u8], bool)> {
        let mut control = [0; CONTROL];
        let mut part = libc::iovec { iov_base: space.as_mut_ptr().cast(), iov_len: space.len() };
        // SAFETY: all zeros is an empty `msghdr`.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
        (header.msg_control, header.msg_controllen) = (control.as_mut_ptr().cast(), CONTROL as _);
        // SAFETY: the header describes `space` and `control`, which are borrowed for the call.
        let len = unsafe { libc::recvmsg(self.inner.as_raw_fd(), &raw mut header, 0) };
        Some((&space[..usize::try_from(len).ok()?], marks::is_marked(&control)))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

fn set_option(socket: &socket2::Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (pointer, len) = ((&raw const value).cast(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and length describe `value`, which the kernel only reads.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
