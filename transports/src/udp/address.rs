//! Where a rank listens, and the token that datagrams for it must bear.
//!
//! Layout: nonce u64, priority port u16, bulk port u16 (little-endian), then 4 or 16 bytes of IP.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut};
use rankwire_runtime::Rank;
use rankwire_runtime::transport::JobKey;

use super::protocol::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Tells this rank from an earlier one that had the same key and ports.
    pub nonce: u64,
    pub ports: [u16; 2],
    pub ip: IpAddr,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64_le(self.nonce);
        self.ports.iter().for_each(|&port| bytes.put_u16_le(port));
        match self.ip {
            IpAddr::V4(ip) => bytes.extend(ip.octets()),
            IpAddr::V6(ip) => bytes.extend(ip.octets()),
        }
        bytes
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let nonce = bytes.try_get_u64_le().ok()?;
        let ports = [bytes.try_get_u16_le().ok()?, bytes.try_get_u16_le().ok()?];
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        let ip = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
        Some(Self { nonce, ports, ip })
    }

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
