//! What ranks tell each other about their ports and their memory.

use std::io;
use std::net::Ipv6Addr;

use rankwire_runtime::transport::RemoteKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::port::{MOST_PORTS, Mtu, PortChoice};

/// One of a rank's ports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PortInfo {
    pub gid: Ipv6Addr,
    pub mtu: Mtu,
    /// The reads that one queue pair serves at once.
    pub reads_served: u8,
    pub speed: u16,
    pub is_nearest: bool,
}

/// A rank's address.
#[derive(Serialize, Deserialize)]
pub(super) struct Address {
    /// The first is its *home* port, which has its lanes and its windows.
    pub ports: Vec<PortInfo>,
    /// The side channel's.
    pub side: Vec<u8>,
}

/// A byte of a peer's registered memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

/// What a [`RemoteKey`] holds, in this order and little-endian.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub address: u64,
    /// The home port's key, or else the serial of the [`Note`] that has the keys.
    pub word: u32,
    /// The owner's own number for it.
    pub number: u16,
    pub has_note: bool,
}

/// The keys of an exposure that is striped, or that was announced before it was registered.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub number: u16,
    pub serial: u32,
    /// By the owner's port. Without the first, the owner must be asked for the bytes.
    pub keys: Vec<Option<u32>>,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain values always encode")
}

/// Also returns what follows.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(|_| io::Error::other("what it sent is malformed"))
}

impl PortInfo {
    pub fn of(choice: &PortChoice) -> Self {
        let PortChoice { ref port, gid, mtu, is_nearest, .. } = *choice;
        let (reads_served, speed) = (port.limits.reads_served, port.speed);
        Self { gid: gid.address, mtu, reads_served, speed, is_nearest }
    }

    /// How many leading bits the two addresses share. Ports of one network share the most.
    pub fn closeness(&self, other: &Self) -> u32 {
        (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros()
    }
}

impl Address {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let address = decode::<Self>(bytes).ok().map(|(address, _)| address);
        let address = address.filter(|address| (1..=MOST_PORTS).contains(&address.ports.len()));
        address.ok_or_else(|| io::Error::other("its address is malformed"))
    }
}

impl RemoteAddress {
    /// The peer's NIC checks that this is still within the memory.
    pub fn plus(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

impl Key {
    pub fn of(RemoteKey(key): RemoteKey) -> Self {
        let bits = u128::from_le_bytes(key);
        let (word, number) = ((bits >> 64) as u32, (bits >> 96) as u16);
        Self { address: bits as u64, word, number, has_note: bits >> 112 != 0 }
    }

    pub fn pack(self) -> RemoteKey {
        let high =
            u64::from(self.word) | u64::from(self.number) << 32 | u64::from(self.has_note) << 48;
        RemoteKey((u128::from(self.address) | u128::from(high) << 64).to_le_bytes())
    }

    pub fn at(self, offset: u64, key: u32) -> RemoteAddress {
        RemoteAddress { address: self.address, key }.plus(offset)
    }
}
