//! Where a rank listens, and the token that datagrams for it must bear.

use std::net::SocketAddr;

use bytes::{Buf, BufMut};
use rankwire_runtime::Rank;
use rankwire_runtime::transport::JobKey;

use super::protocol::Lane;
use crate::address::DatagramAddress;

/// With a port for each lane.
pub type Address = DatagramAddress<2>;

impl Address {
    pub fn socket(&self, lane: Lane) -> SocketAddr {
        SocketAddr::new(self.ip, self.ports[lane as usize])
    }

    /// Only holders of the key can compute this, and it is good for this one receiver.
    pub fn token(&self, rank: Rank, key: &JobKey) -> u64 {
        let mut message = self.encode();
        message.put_u64_le(rank as u64);
        key.prove("rankwire udp datagram 1", &message).as_slice().get_u64_le()
    }
}
