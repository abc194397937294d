//! What ranks tell each other about their ports and their memory.

use std::io;
use std::net::Ipv6Addr;

use rankwire_runtime::transport::RemoteKey;

use super::device::{Device, Registration};
use super::port::Mtu;

/// A rank's port. In its address, the side channel's follows.
///
/// | bytes | field |
/// |---|---|
/// | 16 | the GID |
/// | 1 | the MTU, as verbs number them |
/// | 1 | the reads that one queue pair serves at once |
#[derive(Clone, Copy)]
pub(super) struct EndpointInfo {
    pub gid: Ipv6Addr,
    pub mtu: Mtu,
    pub reads_served: u8,
}

/// A byte of a peer's registered memory.
///
/// | bytes of a [`RemoteKey`] | field |
/// |---|---|
/// | 8 | the address, little-endian |
/// | 4 | the NIC's key |
/// | 4 | the owner's own number for it |
#[derive(Clone, Copy)]
pub(super) struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

impl EndpointInfo {
    pub fn of(device: &Device) -> Self {
        let choice = &device.choice;
        Self { gid: choice.gid.address, mtu: choice.mtu, reads_served: device.reads_served }
    }

    pub fn encode(&self, side: &[u8]) -> Vec<u8> {
        [&self.gid.octets()[..], &[self.mtu.code(), self.reads_served], side].concat()
    }

    /// Also returns the side channel's address.
    pub fn decode(address: &[u8]) -> io::Result<(Self, &[u8])> {
        let decoded = address.split_first_chunk().and_then(|(&gid, rest)| {
            let (&[mtu, reads_served], side) = rest.split_first_chunk()?;
            let (gid, mtu) =
                (Ipv6Addr::from_bits(u128::from_be_bytes(gid)), Mtu::from_code(mtu.into())?);
            Some((Self { gid, mtu, reads_served }, side))
        });
        decoded.ok_or_else(|| io::Error::other("its address is malformed"))
    }
}

impl RemoteAddress {
    pub fn of(RemoteKey(key): RemoteKey) -> Self {
        let bits = u128::from_le_bytes(key);
        Self { address: bits as u64, key: (bits >> 64) as u32 }
    }

    /// The peer's NIC checks that this is still within the memory.
    pub fn plus(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

pub(super) fn remote_key(registration: &Registration, number: usize) -> RemoteKey {
    let key = u128::from(registration.remote_key);
    RemoteKey(
        (u128::from(registration.address()) | key << 64 | (number as u128) << 96).to_le_bytes(),
    )
}

pub(super) fn number_in(RemoteKey(key): RemoteKey) -> usize {
    (u128::from_le_bytes(key) >> 96) as usize
}
