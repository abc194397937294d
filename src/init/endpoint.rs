//! Endpoint info: the addresses, host and settings that each rank gives all the others in `init`.
//!
//! Every rank sees the same info, so all reach the same conclusions.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rankwire_runtime::node::WIRE_VERSION;
use serde::{Deserialize, Serialize};

use super::transports::Addresses;
use crate::system::quota::{Quota, quotas};
use crate::system::{self, cores};
use crate::{Rank, Settings};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Endpoint {
    /// The values of what must agree, in the order of [`shared_settings`].
    shared_settings: Vec<String>,
    hostname: String,
    ip: IpAddr,
    machine: String,
    cpus: Vec<cores::Cpu>,
    cpu_quotas: Vec<Quota>,
    /// As set, and as the NIC gives it.
    link_speeds: [Option<u64>; 2],
    pub addresses: Addresses,
}

fn shared_settings(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    [("the wire version", WIRE_VERSION.to_string())].into_iter().chain(settings.shared_settings())
}

impl Endpoint {
    pub fn new(settings: &Settings, ip: IpAddr, addresses: Addresses) -> Self {
        let nic_speed = (!ip.is_loopback()).then(|| system::network::link_speed(ip)).flatten();
        Self {
            shared_settings: shared_settings(settings).map(|(_, value)| value).collect(),
            hostname: system::hostname(),
            ip,
            machine: cores::machine(),
            cpus: cores::allowed(),
            cpu_quotas: quotas(),
            link_speeds: [settings.link_speed, nic_speed],
            addresses,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data always encodes")
    }

    pub fn decode(rank: Rank, bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(|error| {
            io::Error::other(format!(
                "rank {rank} cannot be understood ({error}); run the same build on every host"
            ))
        })
    }
}

pub(super) fn check_agreement(endpoints: &[Endpoint], settings: &Settings) -> io::Result<()> {
    for (index, (name, _)) in shared_settings(settings).enumerate() {
        let value = |rank: Rank| {
            endpoints[rank].shared_settings.get(index).map_or("unknown", String::as_str)
        };
        if let Some(rank) = (1..endpoints.len()).find(|&rank| value(rank) != value(0)) {
            return Err(io::Error::other(format!(
                "{name} is {} on rank 0 ({}) but {} on rank {rank} ({}); all ranks must agree",
                value(0),
                endpoints[0].hostname,
                value(rank),
                endpoints[rank].hostname,
            )));
        }
    }
    Ok(())
}

/// Each rank's host. Hosts that have the same name are told apart by their addresses.
pub(super) fn hosts(endpoints: &[Endpoint]) -> Vec<Arc<str>> {
    let mut by_name = HashMap::<&str, HashMap<IpAddr, Arc<str>>>::new();
    for endpoint in endpoints {
        by_name
            .entry(&endpoint.hostname)
            .or_default()
            .insert(endpoint.ip, endpoint.hostname.as_str().into());
    }
    for (ip, name) in by_name.values_mut().filter(|same_name| same_name.len() > 1).flatten() {
        *name = format!("{name} at {ip}").into();
    }
    endpoints.iter().map(|endpoint| by_name[&*endpoint.hostname][&endpoint.ip].clone()).collect()
}

/// The lowest speed that any rank has set, or else that of the slowest NIC.
pub(super) fn link_speed(endpoints: &[Endpoint]) -> Option<u64> {
    (0..2).find_map(|source| endpoints.iter().filter_map(|it| it.link_speeds[source]).min())
}

/// Whether there is a CPU for every rank that competes with this one.
pub(super) fn may_spin(endpoints: &[Endpoint], rank: Rank) -> bool {
    let own = &endpoints[rank];
    let on_machine = || endpoints.iter().filter(|endpoint| endpoint.machine == own.machine);
    let cpus: HashSet<_> = on_machine().flat_map(|endpoint| &endpoint.cpus).collect();
    let confined_with_us = on_machine().filter(|endpoint| endpoint.cpus == own.cpus).count();
    on_machine().count() <= cpus.len()
        && confined_with_us <= own.cpus.len()
        && !is_rationed(endpoints, rank)
}

/// Whether a quota gives this rank, and those that share it, less than a CPU each.
pub(super) fn is_rationed(endpoints: &[Endpoint], rank: Rank) -> bool {
    let own = &endpoints[rank];
    own.cpu_quotas.iter().any(|quota| {
        let shares = |it: &&Endpoint| it.machine == own.machine && it.cpu_quotas.contains(quota);
        endpoints.iter().filter(shares).count() as u64 > quota.cpus
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(hostname: &str, last_octet: u8, machine: &str, cpus: &[usize]) -> Endpoint {
        Endpoint {
            hostname: hostname.into(),
            machine: machine.into(),
            cpus: cpus.to_vec(),
            cpu_quotas: Vec::new(),
            ..Endpoint::new(&Settings::new(), [10, 0, 0, last_octet].into(), Addresses::default())
        }
    }

    #[test]
    fn another_wire_version_is_named() {
        let mut endpoints = [endpoint("a", 1, "m", &[0]), endpoint("b", 2, "n", &[0])];
        check_agreement(&endpoints, &Settings::new()).unwrap();
        endpoints[1].shared_settings[0] = "999".into();
        let error = check_agreement(&endpoints, &Settings::new()).unwrap_err().to_string();
        assert!(error.contains("the wire version is") && error.contains("999 on rank 1 (b)"));
    }

    #[test]
    fn a_speed_that_was_set_comes_before_the_slowest_nics() {
        let agreed = |speeds: [[Option<u64>; 2]; 3]| {
            link_speed(
                &speeds.map(|link_speeds| Endpoint { link_speeds, ..endpoint("a", 1, "m", &[]) }),
            )
        };
        assert_eq!(agreed([[None; 2]; 3]), None);
        assert_eq!(agreed([[None, Some(25)], [None, None], [None, Some(10)]]), Some(10));
        assert_eq!(agreed([[None, Some(25)], [Some(40), None], [None, Some(10)]]), Some(40));
    }

    #[test]
    fn hosts_with_one_name_stay_apart() {
        let endpoints =
            [("a", 1), ("a", 1), ("b", 2), ("b", 3)].map(|(name, ip)| endpoint(name, ip, "", &[]));
        assert_eq!(hosts(&endpoints), ["a", "a", "b at 10.0.0.2", "b at 10.0.0.3"].map(Arc::from));
    }

    #[test]
    fn ranks_spin_only_with_a_cpu_each() {
        let pinned =
            [endpoint("a", 1, "m", &[0]), endpoint("a", 1, "m", &[1]), endpoint("b", 2, "n", &[0])];
        assert!((0..3).all(|rank| may_spin(&pinned, rank)));

        let containers = [1, 2, 3].map(|ip| endpoint("c", ip, "m", &[0, 1]));
        assert!(may_spin(&containers[..2], 0) && !may_spin(&containers, 0));

        let crowded = [&[0][..], &[0], &[1, 2, 3]].map(|cpus| endpoint("a", 1, "m", cpus));
        assert!(!may_spin(&crowded, 0) && may_spin(&crowded, 2));

        let mut rationed =
            pinned.map(|it| Endpoint { cpu_quotas: vec![Quota { group: 1, cpus: 1 }], ..it });
        assert!(!may_spin(&rationed, 0) && may_spin(&rationed, 2));
        rationed[1].cpu_quotas[0].group = 2;
        assert!(may_spin(&rationed, 0));
    }
}
