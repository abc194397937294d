//! Where a rank listens, and how a client shows that it belongs to the job before any TLS is done.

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

    /// The TLS server name under which `client` connects to this address. The handshake signs it, so a
    /// connection can't be passed off as one between two other ranks.
    pub fn name_for(&self, client: Rank) -> String {
        format!("from-{client}.to-{:x}", self.nonce)
    }

    /// The connection ID of that connection's first packet: the client's rank (u32), and 16 bytes that only
    /// holders of the key can compute. So dropping an outsider costs one hash.
    pub fn ticket_for(&self, client: Rank, key: &JobKey) -> ConnectionId {
        let proof = key.prove("rankwire quic ticket 1", self.name_for(client).as_bytes());
        ConnectionId::new(&[&(client as u32).to_le_bytes(), &proof[..16]].concat())
    }

    /// The rank whose ticket this is, if it is a good one.
    pub fn ticket_holder(&self, ticket: &ConnectionId, key: &JobKey) -> Option<Rank> {
        let client = u32::from_le_bytes(*ticket.first_chunk()?) as Rank;
        // As one number, so that the time taken doesn't tell how much of it was right.
        let proof = |ticket: &[u8]| ticket[4..].try_into().ok().map(u128::from_le_bytes);
        (proof(ticket) == proof(&self.ticket_for(client, key))).then_some(client)
    }
}
