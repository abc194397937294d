//! Asks the kernel how many segments it has sent again.
#![cfg_attr(target_os = "linux", allow(unsafe_code))]

use socket2::Socket;

use super::{Connection, TcpLink};

impl TcpLink {
    pub(super) fn retransmits(&self) -> u64 {
        let open = self.connections.iter().map(|connection| match connection {
            Connection::Open { socket, .. } => of(socket),
            _ => 0,
        });
        self.past_retransmits + open.sum::<u64>()
    }
}

#[cfg(target_os = "linux")]
fn of(socket: &Socket) -> u64 {
    use std::os::fd::AsRawFd;

    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeroes are a valid `tcp_info`, and the kernel writes at most `len` bytes of it.
    // If the call fails, it stays zero.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let into = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, into, &mut len);
        info
    };
    info.tcpi_total_retrans.into()
}

#[cfg(not(target_os = "linux"))]
fn of(_: &Socket) -> u64 {
    0
}
