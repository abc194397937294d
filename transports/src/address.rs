//! Where a rank's UDP sockets listen.
//!
//! Layout: nonce u64, each port u16 (little-endian), then 4 or 16 bytes of IP.

use std::net::IpAddr;

use bytes::{Buf, BufMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramAddress<const PORTS: usize> {
    /// Tells this rank from every other, and from an earlier one that had the same key and ports.
    pub nonce: u64,
    pub ports: [u16; PORTS],
    pub ip: IpAddr,
}

impl<const PORTS: usize> DatagramAddress<PORTS> {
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
        let (nonce, mut ports) = (bytes.try_get_u64_le().ok()?, [0; PORTS]);
        for port in &mut ports {
            *port = bytes.try_get_u16_le().ok()?;
        }
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        let ip = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
        Some(Self { nonce, ports, ip })
    }

    /// Parses a peer's address, or says why it can't be reached from this one.
    pub fn parse_peer(&self, bytes: &[u8]) -> Result<Self, String> {
        let peer = Self::parse(bytes).ok_or("its address is malformed")?;
        if peer.ip.is_ipv4() != self.ip.is_ipv4() {
            return Err(format!("it has {} and we have {}; use one IP version", peer.ip, self.ip));
        }
        Ok(peer)
    }
}
