//! Putting a socket's packets ahead of bulk, in switches and in the host's own transmit queue.

use std::io;

use socket2::Socket;

/// DSCP AF42, shifted into the traffic class. Queues that still read the old TOS bits take it for "low delay".
const CLASS: u32 = 36 << 2;
/// `TC_PRIO_INTERACTIVE`: the first band of `pfifo_fast` and `prio`, and the highest that needs no privilege.
#[cfg(target_os = "linux")]
const BAND: u32 = 6;

/// The socket must be bound or connected.
pub fn raise(socket: &Socket) -> io::Result<()> {
    match socket.local_addr()?.is_ipv4() {
        true => socket.set_tos_v4(CLASS)?,
        false => socket.set_tclass_v6(CLASS)?,
    }
    // Linux derives this from the class on IPv4 only.
    #[cfg(target_os = "linux")]
    socket.set_priority(BAND)?;
    Ok(())
}
