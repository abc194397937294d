//! The rank's QUIC endpoint: connecting to peers, accepting their connections, and routing datagrams.
//!
//! A datagram that belongs to no connection and bears no ticket gets no answer and leaves no state.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, Endpoint, EndpointConfig, EndpointEvent, Incoming,
    NoneTokenStore, ServerConfig, TransportConfig,
};
use rankwire_runtime::Rank;
use rankwire_runtime::transport::{JobKey, Setup};

use super::address::Address;
use super::identity::Identity;
use super::ids::Ids;
use super::socket::{Socket, largest_datagram};
use super::tuning::{self, MAX_DATAGRAM};

pub struct QuicEndpoint {
    pub inner: Endpoint,
    pub rank: Rank,
    pub address: Address,
    key: JobKey,
    client: ClientConfig,
    server: ServerConfig,
    /// The peer of each connection, by its handle.
    owners: Vec<Rank>,
}

impl QuicEndpoint {
    pub fn new(setup: &Setup, identity: Identity, socket: &Socket) -> io::Result<Self> {
        let mut client = ClientConfig::new(identity.client);
        client.token_store(Arc::new(NoneTokenStore));
        let mut server = ServerConfig::with_crypto(identity.server);
        server.migration(false);
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(MAX_DATAGRAM).map_err(io::Error::other)?;
        let secret = setup.key.prove("rankwire quic ids 1", &fastrand::u128(..).to_le_bytes());
        config.cid_generator(move || Box::new(Ids::new(JobKey::new(secret))));
        let (config, default) = (Arc::new(config), Arc::new(server.clone()));
        Ok(Self {
            inner: Endpoint::new(config, Some(default), !socket.may_fragment(), None),
            rank: setup.rank,
            address: Address::new(fastrand::u64(..), socket.local),
            key: setup.key.clone(),
            client,
            server,
            owners: Vec::new(),
        })
    }

    pub fn connect(
        &mut self,
        peer: Rank,
        to: &Address,
        now: Instant,
    ) -> io::Result<(ConnectionHandle, Connection)> {
        let (mut config, ticket) = (self.client.clone(), to.ticket_for(self.rank, &self.key));
        config.transport_config(self.tuning(to.socket())?);
        config.initial_dst_cid_provider(Arc::new(move || ticket));
        let connected = self.inner.connect(now, config, to.socket(), &to.name_for(self.rank));
        Ok(self.register(peer, connected.map_err(io::Error::other)?))
    }

    /// The rank that is connecting, if its first packet bears its ticket.
    pub fn client_rank(&self, incoming: &Incoming) -> Option<Rank> {
        self.address.ticket_holder(incoming.orig_dst_cid(), &self.key)
    }

    /// Starts the handshake. An attempt whose first packet is damaged is dropped, and will be repeated.
    pub fn accept(
        &mut self,
        peer: Rank,
        incoming: Incoming,
        now: Instant,
    ) -> io::Result<Option<(ConnectionHandle, Connection)>> {
        let mut config = self.server.clone();
        config.transport = match self.tuning(incoming.remote_address()) {
            Ok(tuning) => tuning,
            Err(error) => {
                self.inner.ignore(incoming);
                return Err(error);
            }
        };
        let accepted = self.inner.accept(incoming, now, &mut Vec::new(), Some(Arc::new(config)));
        Ok(accepted.ok().map(|accepted| self.register(peer, accepted)))
    }

    pub fn owner(&self, handle: ConnectionHandle) -> Rank {
        self.owners[handle.0]
    }

    /// Removes a connection, whatever its state.
    pub fn forget(&mut self, handle: ConnectionHandle) {
        self.inner.handle_event(handle, EndpointEvent::drained());
    }

    fn tuning(&self, to: SocketAddr) -> io::Result<Arc<TransportConfig>> {
        largest_datagram(self.address.ip, to).map(tuning::for_lan)
    }

    fn register(
        &mut self,
        peer: Rank,
        (handle, connection): (ConnectionHandle, Connection),
    ) -> (ConnectionHandle, Connection) {
        self.owners.resize(self.owners.len().max(handle.0 + 1), peer);
        self.owners[handle.0] = peer;
        (handle, connection)
    }
}
