//! What the kernel allows a UDP socket: how much may wait in it, and how large a datagram may leave.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use rustix::net::sockopt;

const ETHERNET_MTU: usize = 1500;

/// The payload that a receive buffer of this size holds for certain. The kernel charges a lone datagram
/// of 1472 bytes 2304, and up to a quarter of the buffer stays charged after it has been read.
pub fn capacity(buffer: usize) -> usize {
    buffer / 16 * 7
}

/// The MTU of the route's first hop. Nothing is sent.
pub fn route_mtu(from: IpAddr, to: SocketAddr) -> usize {
    let look_up = || {
        let probe = UdpSocket::bind((from, 0))?;
        probe.connect(to)?;
        let mtu = if to.is_ipv4() { sockopt::ip_mtu(&probe) } else { sockopt::ipv6_mtu(&probe) };
        io::Result::Ok(mtu? as usize)
    };
    // A missing route may come back, so it is no reason to fail.
    look_up().unwrap_or(ETHERNET_MTU)
}

/// What IP and UDP take of the MTU.
pub fn headers(ip: IpAddr) -> usize {
    if ip.is_ipv4() { 28 } else { 48 }
}
