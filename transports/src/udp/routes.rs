//! Where each peer is, and connected sockets for the few that get most small messages.
//!
//! On a connected socket the kernel skips its route lookup: 8.4 us in place of 9.1 for a one-way
//! trip on the test cluster. These sockets only send, and are optional.

use std::net::{IpAddr, SocketAddr};

use rankwire_runtime::Rank;

use super::address::Address;
use super::protocol::{GsoBatch, Lane};
use super::socket::{Outcome, Socket};

/// The partners of a rank in a three-dimensional halo exchange or an allreduce of 256.
pub const MAX_CONNECTED: usize = 8;

/// Batches after which a peer gets its own socket. They would have saved about what opening it costs.
const BUSY: u8 = 64;

#[derive(Clone, Copy)]
struct Route {
    address: Address,
    batches: u8,
}

pub struct Routes {
    local: IpAddr,
    routes: Vec<Option<Route>>,
    pub connected: Vec<(Rank, Socket)>,
}

impl Routes {
    pub fn new(local: IpAddr, size: usize) -> Self {
        Self { local, routes: vec![None; size], connected: Vec::new() }
    }

    /// Returns false if the job has no such rank.
    pub fn add(&mut self, peer: Rank, address: Address) -> bool {
        self.routes.get_mut(peer).map(|slot| *slot = Some(Route { address, batches: 0 })).is_some()
    }

    pub fn destination(&self, peer: Rank, lane: Lane) -> SocketAddr {
        self.routes[peer].expect("only added peers have links").address.socket(lane)
    }

    /// Sends a batch of the priority lane on its peer's own socket. If that can't be done, for
    /// whatever reason, the shared socket must deal with it.
    pub fn send_connected(&mut self, batch: &GsoBatch, bytes: &[u8]) -> bool {
        if let Some((_, socket)) = self.connected.iter().find(|(peer, _)| *peer == batch.peer) {
            return socket.send(None, batch, bytes) == Outcome::Gone;
        }
        if self.connected.len() < MAX_CONNECTED
            && let Some(route) = &mut self.routes[batch.peer]
        {
            route.batches = route.batches.wrapping_add(1);
            if route.batches == BUSY
                && let Ok(socket) = Socket::open((self.local, 0).into(), Lane::Priority)
                && socket.connect(route.address.socket(Lane::Priority)).is_ok()
            {
                self.connected.push((batch.peer, socket));
            }
        }
        false
    }
}
