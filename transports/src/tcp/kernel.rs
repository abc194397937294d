//! What the kernel knows of a connection's losses, and its timers for them. Linux only.
#![cfg_attr(target_os = "linux", allow(unsafe_code))]

use std::time::Duration;

use socket2::Socket;

/// What an old kernel doesn't report is zero.
#[derive(Default)]
pub(super) struct Counters {
    pub has_unacked: bool,
    pub has_unsent: bool,
    pub bytes_acked: u64,
    pub bytes_received: u64,
    pub retransmits: u32,
    /// Those of the retransmits that the peer turned out to have already.
    pub needless: u32,
    /// About how many bytes are unsent or unacknowledged.
    pub backlog: u64,
    /// For how long there have been any, in all.
    pub busy_micros: u64,
    /// A timer has sent something again, and no answer has come.
    pub is_repeating: bool,
    pub since_last_ack: Duration,
}

#[cfg(target_os = "linux")]
pub(super) fn counters(socket: &Socket) -> Counters {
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
    Counters {
        has_unacked: info.tcpi_unacked > 0,
        has_unsent: info.tcpi_notsent_bytes > 0,
        bytes_acked: info.tcpi_bytes_acked,
        bytes_received: info.tcpi_bytes_received,
        retransmits: info.tcpi_total_retrans,
        needless: info.tcpi_dsack_dups,
        backlog: u64::from(info.tcpi_notsent_bytes)
            + u64::from(info.tcpi_unacked) * u64::from(info.tcpi_snd_mss),
        busy_micros: info.tcpi_busy_time,
        is_repeating: info.tcpi_retransmits > 0 || info.tcpi_probes > 0,
        since_last_ack: Duration::from_millis(info.tcpi_last_ack_recv.into()),
    }
}

/// Shortens the 200 ms that a lost retransmit costs, which no padding reveals. Kernels before 6.15
/// refuse this, and keep their timers.
#[cfg(target_os = "linux")]
pub(super) fn shorten_timeouts(socket: &Socket) {
    use std::os::fd::AsRawFd;

    const TCP_RTO_MIN_US: libc::c_int = 45;
    const TCP_DELACK_MAX_US: libc::c_int = 46;
    /// The least that is allowed is two ticks, of 4 ms on most distributions.
    const MICROS: libc::c_int = 8000;
    let len = size_of_val(&MICROS) as libc::socklen_t;
    for option in [TCP_RTO_MIN_US, TCP_DELACK_MAX_US] {
        let value = std::ptr::from_ref(&MICROS).cast();
        // SAFETY: the kernel only reads `len` bytes at `value`.
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_TCP, option, value, len) };
    }
}

/// Sends the ack that is being delayed, since the peer would count the delay against the rail's rate.
#[cfg(target_os = "linux")]
pub(super) fn ack_now(socket: &Socket) {
    let _ = socket.set_tcp_quickack(true);
}

#[cfg(not(target_os = "linux"))]
pub(super) fn ack_now(_: &Socket) {}

#[cfg(not(target_os = "linux"))]
pub(super) fn counters(_: &Socket) -> Counters {
    Counters::default()
}

#[cfg(not(target_os = "linux"))]
pub(super) fn shorten_timeouts(_: &Socket) {}
