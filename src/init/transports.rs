//! Which transport serves which peer.
//!
//! A rank opens at most three: one for peers on its own host, one that reaches anywhere, and RDMA.
//! A transport asked for by name is used for every peer or refused, never swapped.

use std::io;
use std::sync::Arc;

use rankwire_runtime::node::Peer;
use rankwire_runtime::transport::{Setup, Transport};
use rankwire_transports as transports;

use super::rdma;
use crate::settings::transports::AUTO;
use crate::system::{limits, network};
use crate::{Rank, Settings};

/// What `auto` uses within a host, where it opens at both ends.
const AUTO_NEAR: &str = "shm";
/// What `auto` uses everywhere else.
const AUTO_FAR: &str = "tcp";

type Boxed = Box<dyn Transport>;
type Open = fn(&Settings, &Setup) -> io::Result<Boxed>;

/// How to open each transport of this build, but for RDMA, which opens once its ports are chosen.
const TRANSPORTS: &[(&str, Open)] = &[
    ("tcp", open_tcp),
    #[cfg(target_os = "linux")]
    ("udp", |_, setup| Ok(Box::new(transports::udp::Udp::open(setup)?))),
    #[cfg(target_os = "linux")]
    ("udp-plain", |_, setup| Ok(Box::new(transports::udp::Udp::open_plain(setup)?))),
    #[cfg(all(target_os = "linux", feature = "quic"))]
    ("quic", |_, setup| Ok(Box::new(transports::quic::Quic::open(setup)?))),
    #[cfg(target_os = "linux")]
    ("shm", |_, setup| Ok(Box::new(transports::shm::Shm::open(setup)?))),
];

fn open_tcp(settings: &Settings, setup: &Setup) -> io::Result<Boxed> {
    let mut interfaces = network::interfaces(&settings.interface, setup.ip)?;
    interfaces.truncate(transports::tcp::MAX_INTERFACES);
    // Each further one costs a descriptor for every peer, which the first one's lanes must not lack.
    let is_affordable =
        |count| limits::reserve_descriptors((1 + count) * setup.size + 32, "").is_ok();
    let count = (2..=interfaces.len()).rfind(|&count| is_affordable(count)).unwrap_or(1);
    Ok(Box::new(transports::tcp::Tcp::open_on(setup, &interfaces[0], &interfaces[1..count])?))
}

fn open_named(name: &str, settings: &Settings, setup: &Setup) -> io::Result<Boxed> {
    let found = TRANSPORTS.iter().find(|&&(known, _)| known == name);
    found.ok_or(io::ErrorKind::Unsupported)?.1(settings, setup)
}

fn cannot_open(name: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot open the {name} transport: {error}"))
}

/// Where a rank's transports can be reached: near and far, and its RDMA ports.
pub(super) type Addresses = [Option<Vec<u8>>; 3];

const NEAR: usize = 0;
const FAR: usize = 1;
const RDMA: usize = 2;

pub(super) fn offers_rdma(addresses: &Addresses) -> bool {
    addresses[RDMA].is_some()
}

/// A rank's transports, before they know their peers.
pub(super) struct Opened([Option<Boxed>; 3], Option<rdma::Trial>);

impl Opened {
    pub fn open(settings: &Settings, setup: &Setup) -> io::Result<Self> {
        // A descriptor for each lane of each peer, except over UDP, and a few for the rank itself.
        let over_udp = ["udp", "udp-plain", "quic"].contains(&&*settings.transport);
        let per_peer = if over_udp { 0 } else { 2 };
        let who = format!("a rank in a job of {}", setup.size);
        limits::reserve_descriptors(per_peer * setup.size + 32, &who)?;

        let open = |name| {
            let opened = settings.open_custom(name, setup);
            let opened = opened.unwrap_or_else(|| open_named(name, settings, setup));
            opened.map_err(|error| cannot_open(name, &error))
        };
        let [near, far] = match settings.transport.as_str() {
            AUTO => {
                let near = open(AUTO_NEAR).inspect_err(|error| tracing::warn!("{error}"));
                [near.ok(), Some(open(AUTO_FAR)?)]
            }
            AUTO_NEAR => [Some(open(AUTO_NEAR)?), None],
            rdma::NAME => [None, None],
            name => [None, Some(open(name)?)],
        };
        let trial = || rdma::Trial::new(settings, setup);
        let trial = match settings.transport.as_str() {
            rdma::NAME => Some(trial().map_err(|error| cannot_open(rdma::NAME, &error))?),
            // Only a job on one host listens on loopback.
            AUTO if !setup.ip.is_loopback() => {
                trial().inspect_err(|error| tracing::info!("no RDMA: {error}")).ok()
            }
            _ => None,
        };
        Ok(Self([near, far, None], trial))
    }

    pub fn addresses(&self) -> Addresses {
        let [near, far, _] =
            self.0.each_ref().map(|transport| transport.as_ref().map(|open| open.address()));
        [near, far, self.1.as_ref().map(rdma::Trial::address)]
    }

    /// Gives each peer to one transport, and closes a transport that got none.
    pub fn connect<'a>(
        mut self,
        own: Rank,
        hosts: Vec<Arc<str>>,
        addresses: impl Iterator<Item = &'a Addresses>,
        allgather: rdma::Allgather<'_>,
    ) -> io::Result<(Vec<Boxed>, Vec<Peer>)> {
        let addresses: Vec<_> = addresses.collect();
        let offers = Vec::from_iter(addresses.iter().map(|all| all[RDMA].as_deref()));
        let is_required = self.1.is_some() && self.0[FAR].is_none();
        let (verbs, by_rdma) = rdma::connect(self.1, is_required, (&hosts, &offers), allgather)
            .map_err(|error| if is_required { cannot_open(rdma::NAME, &error) } else { error })?
            .unzip();
        let by_rdma = by_rdma.unwrap_or_default();
        self.0[RDMA] = verbs;
        let mut used = Vec::new();
        let mut peers = Vec::with_capacity(hosts.len());
        for (rank, (host, addresses)) in hosts.iter().zip(addresses).enumerate() {
            if rank == own {
                peers.push(Peer { host: host.clone(), transport: 0 });
                continue;
            }
            let near = *host == hosts[own] && self.0[NEAR].is_some() && addresses[NEAR].is_some();
            let far = if by_rdma.get(rank) == Some(&true) { RDMA } else { FAR };
            let reach = if near { NEAR } else { far };
            let (Some(transport), Some(address)) = (&mut self.0[reach], &addresses[reach]) else {
                return Err(io::Error::other(format!(
                    "the {AUTO_NEAR} transport cannot reach rank {rank} ({host}) from {}; \
                     use {AUTO} for a job on several hosts",
                    hosts[own]
                )));
            };
            let added = if reach == RDMA { Ok(()) } else { transport.add_peer(rank, address) };
            added.map_err(|error| {
                let name = transport.profile().name;
                io::Error::other(format!("cannot reach rank {rank} ({host}) over {name}: {error}"))
            })?;
            let index = used.iter().position(|&known| known == reach).unwrap_or_else(|| {
                used.push(reach);
                used.len() - 1
            });
            peers.push(Peer { host: host.clone(), transport: index });
        }
        Ok((used.into_iter().filter_map(|reach| self.0[reach].take()).collect(), peers))
    }
}
