//! Where a rank listens, and how a caller shows that it belongs to the job before any TLS is done.

use std::net::SocketAddr;

use quinn_proto::ConnectionId;
use rankwire_runtime::Rank;
use rankwire_runtime::transport::JobKey;

use crate::address::DatagramAddress;

pub type Address = DatagramAddress<1>;

impl Address {
    pub fn new(nonce: u64, socket: SocketAddr) -> Self {
        Self { nonce, ports: [socket.port()], ip: socket.ip() }
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.ip, self.ports[0])
    }

    /// The TLS server name under which `caller` calls this address. The handshake signs it, so a
    /// call can't be passed off as one between two other ranks.
    pub fn name_for(&self, caller: Rank) -> String {
        format!("from-{caller}.to-{:x}", self.nonce)
    }

    /// The connection ID of that call's first packet: the caller (u32), and 16 bytes that only
    /// holders of the key can compute. It lets a stranger be dropped for the price of a hash.
    pub fn ticket_for(&self, caller: Rank, key: &JobKey) -> ConnectionId {
        let proof = key.prove("rankwire quic ticket 1", self.name_for(caller).as_bytes());
        ConnectionId::new(&[&(caller as u32).to_le_bytes(), &proof[..16]].concat())
    }

    /// The rank whose ticket this is, if it is a good one.
    pub fn bearer(&self, ticket: &ConnectionId, key: &JobKey) -> Option<Rank> {
        let caller = u32::from_le_bytes(*ticket.first_chunk()?) as Rank;
        // As one number, so that the time taken doesn't tell how much of it was right.
        let proof = |ticket: &[u8]| ticket[4..].try_into().ok().map(u128::from_le_bytes);
        (proof(ticket) == proof(&self.ticket_for(caller, key))).then_some(caller)
    }
}
