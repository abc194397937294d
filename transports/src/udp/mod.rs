//! Rankwire's own reliable protocol over UDP. `docs/udp.md` describes it.
//!
//! A rank listens on two sockets, one for each lane, however large the job. `protocol` decides what to
//! send and does no I/O. `driver` moves its datagrams, by io_uring or by ordinary calls.

mod address;
mod driver;
mod marks;
mod protocol;
mod ring;
mod rings;
mod routes;
mod socket;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, JobKey, Profile, Setup, Sink, Source, Transport};

use crate::datagrams;
use address::Address;
use driver::Driver;
use protocol::{Endpoint, LANES, Lane, Nanos};
use rings::Rings;
use routes::Routes;

/// Arrivals taken from the priority socket in one poll, once they come back to back.
const PRIORITY_BURST: usize = 16;

/// With no sink posted, the bulk socket can only hold repeats, and is read once in this many polls.
const IDLE_BULK_POLLS: u32 = 64;

/// Outboxes of bulk that one call sends, about 60 us of work each, before input gets a turn.
const BULK_ROUNDS: usize = 2;

/// The UDP transport.
pub struct Udp {
    endpoint: Endpoint,
    driver: Driver,
    key: JobKey,
    address: Address,
    routes: Routes,
    /// The first `now` that was passed in, from which the protocol counts.
    epoch: Option<Instant>,
    /// The last poll found the priority socket empty.
    quiet: bool,
    polls_until_bulk: u32,
}

impl Udp {
    /// Opens the sockets, with io_uring where it is allowed. Where not, it logs why and goes on
    /// like [`open_plain`](Self::open_plain).
    pub fn open(setup: &Setup) -> io::Result<Self> {
        let rings = Rings::open().unwrap_or_else(|error| {
            tracing::info!(%error, "io_uring is forbidden or older than Linux 6.1; UDP uses plain sockets");
            Rings::default()
        });
        Self::with_rings(setup, rings)
    }

    /// Opens the sockets, and never uses io_uring. The profile's name is `udp-plain`, not `udp`.
    /// The two kinds work together in one job.
    pub fn open_plain(setup: &Setup) -> io::Result<Self> {
        Self::with_rings(setup, Rings::default())
    }

    fn with_rings(setup: &Setup, rings: Rings) -> io::Result<Self> {
        let rank = u32::try_from(setup.rank).map_err(io::Error::other)?;
        let driver = Driver::open(setup, rings).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("can't open a UDP socket on {}: {error}", setup.ip),
            )
        })?;
        let address = Address { nonce: fastrand::u64(..), ports: driver.ports(), ip: setup.ip };
        let mut endpoint = Endpoint::new(rank, setup.size, address.token(setup.rank, &setup.key));
        endpoint.patience = setup.patience.as_nanos().try_into().unwrap_or(Nanos::MAX);
        endpoint.share = driver.capacity(Lane::Priority) / setup.size.saturating_sub(1).max(1);
        Ok(Self {
            endpoint,
            driver,
            key: setup.key.clone(),
            address,
            routes: Routes::new(setup.ip, setup.size),
            epoch: None,
            quiet: true,
            polls_until_bulk: 0,
        })
    }

    fn nanos(&mut self, now: Instant) -> Nanos {
        now.saturating_duration_since(*self.epoch.get_or_insert(now)).as_nanos() as Nanos
    }

    /// Sends what is ready, priority first, and says whether anything left.
    fn transmit(&mut self, now: Nanos) -> bool {
        let mut moved = false;
        for (lane, rounds) in [(Lane::Priority, usize::MAX), (Lane::Bulk, BULK_ROUNDS)] {
            for _ in 0..rounds {
                // What is left over goes first, and alone: later datagrams would wait here with
                // the wrong time of sending.
                if !self.driver.is_blocked(lane) {
                    if !self.endpoint.has_output(lane) {
                        break;
                    }
                    self.endpoint.transmit(lane, now, self.driver.outbox(lane));
                }
                if !self.driver.send(lane, &mut self.routes) {
                    break;
                }
                moved = true;
            }
        }
        moved
    }

    fn receive(&mut self, now: Nanos, inbox: &mut dyn Inbox) -> bool {
        // After a lone datagram, looking for a second would only delay the first.
        let limit = if self.quiet { 1 } else { PRIORITY_BURST };
        let mut count =
            self.driver.receive_priority(limit, |bytes| self.endpoint.handle(bytes, now, inbox));
        self.quiet = count == 0;

        self.polls_until_bulk = self.polls_until_bulk.saturating_sub(1);
        if self.endpoint.expects_bulk() || self.polls_until_bulk == 0 {
            let bulk = self.driver.receive_bulk(|bytes, is_marked| {
                if is_marked {
                    self.endpoint.note_mark(bytes);
                }
                self.endpoint.handle(bytes, now, inbox)
            });
            self.polls_until_bulk = if bulk == 0 { IDLE_BULK_POLLS } else { 0 };
            count += bulk;
        }
        count > 0
    }
}

impl Transport for Udp {
    fn profile(&self) -> Profile {
        let mut profile =
            Profile::new(if self.driver.rings.in_use() { "udp" } else { "udp-plain" });
        profile.max_window = self.driver.capacity(Lane::Bulk);
        profile.shared_buffer = Some(self.driver.capacity(Lane::Priority));
        profile
    }

    fn address(&self) -> Vec<u8> {
        self.address.encode()
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        let refuse = |why: &str| {
            let message = format!("can't reach rank {peer} over UDP: {why}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let address = self.address.parse_peer(address).map_err(|why| refuse(&why))?;
        if !self.routes.add(peer, address) {
            return Err(refuse("the job has no such rank"));
        }
        if self.endpoint.first_hop.is_none() && address.ip != self.address.ip {
            let mtu = datagrams::route_mtu(self.address.ip, address.socket(Lane::Bulk));
            self.endpoint.first_hop = Some(mtu.saturating_sub(datagrams::headers(address.ip)));
        }
        self.endpoint.add_peer(peer, address.token(peer, &self.key));
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.endpoint.send_priority(peer, parts)
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.endpoint.send_bulk(peer, source);
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.endpoint.recv_bulk(peer, sink);
    }

    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        let now = self.nanos(now);
        self.transmit(now);
        self.endpoint.return_fenced(inbox);
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        let now = self.nanos(now);
        // Acks for what arrives are left to the flush that follows, to be piggybacked on replies.
        self.transmit(now)
            | self.receive(now, inbox)
            | self.endpoint.handle_timeouts(now, inbox)
            | self.endpoint.return_fenced(inbox)
    }

    fn retransmits(&self, peer: Rank) -> u64 {
        self.endpoint.retransmits(peer)
    }

    fn fence(&mut self, peer: Rank) {
        self.endpoint.fence(peer);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.driver.descriptor())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.polls_until_bulk = 0;
        let can_send = |lane| self.endpoint.has_output(lane) && !self.driver.is_blocked(lane);
        if LANES.into_iter().any(can_send)
            || self.endpoint.holds_fenced()
            || self.driver.watch_output().is_err()
        {
            return Some(now);
        }
        let deadline = self.epoch? + Duration::from_nanos(self.endpoint.deadline()?);
        Some(deadline.max(now))
    }
}

/// Entry points for the targets in `fuzz/`. No part of the API.
#[doc(hidden)]
pub mod fuzz {
    pub use super::protocol::fuzz::datagrams;

    pub fn address(bytes: &[u8]) {
        if let Some(address) = super::Address::parse(bytes) {
            assert_eq!(address.encode(), bytes);
        }
    }
}
