//! What each rank tells all the others when they meet, and what they conclude from it.
//!
//! Every rank sees the same cards, so all reach the same conclusions.

use std::collections::{HashMap, HashSet};
use std::env;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rankwire_runtime::node::WIRE_VERSION;
use serde::{Deserialize, Serialize};

use super::transports::Addresses;
use crate::system::{self, cores, variables};
use crate::{Rank, Settings};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    /// The values of what must agree, in the order of [`terms`].
    terms: Vec<String>,
    hostname: String,
    ip: IpAddr,
    machine: String,
    cpus: Vec<cores::Cpu>,
    cpu_quota: Option<usize>,
    pub addresses: Addresses,
}

fn terms(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    [("the wire version", WIRE_VERSION.to_string())].into_iter().chain(settings.terms())
}

impl Card {
    pub fn new(settings: &Settings, ip: IpAddr, addresses: Addresses) -> Self {
        Self {
            terms: terms(settings).map(|(_, value)| value).collect(),
            hostname: system::hostname(),
            ip,
            machine: cores::machine(),
            cpus: cores::allowed(),
            cpu_quota: env::var(variables::CPU_QUOTA).ok().and_then(|text| text.parse().ok()),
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

    fn same_host(&self, other: &Self) -> bool {
        self.hostname == other.hostname && self.ip == other.ip
    }
}

pub(super) fn check_agreement(cards: &[Card], settings: &Settings) -> io::Result<()> {
    for (index, (name, _)) in terms(settings).enumerate() {
        let value = |rank: Rank| cards[rank].terms.get(index).map_or("unknown", String::as_str);
        if let Some(rank) = (1..cards.len()).find(|&rank| value(rank) != value(0)) {
            return Err(io::Error::other(format!(
                "{name} is {} on rank 0 ({}) but {} on rank {rank} ({}); all ranks must agree",
                value(0),
                cards[0].hostname,
                value(rank),
                cards[rank].hostname,
            )));
        }
    }
    Ok(())
}

/// Each rank's host. Hosts that have the same name are told apart by their addresses.
pub(super) fn hosts(cards: &[Card]) -> Vec<Arc<str>> {
    let mut by_name = HashMap::<&str, HashMap<IpAddr, Arc<str>>>::new();
    for card in cards {
        by_name.entry(&card.hostname).or_default().insert(card.ip, card.hostname.as_str().into());
    }
    for (ip, name) in by_name.values_mut().filter(|namesakes| namesakes.len() > 1).flatten() {
        *name = format!("{name} at {ip}").into();
    }
    cards.iter().map(|card| by_name[&*card.hostname][&card.ip].clone()).collect()
}

/// Whether there is a CPU for every rank that competes with this one.
pub(super) fn may_spin(cards: &[Card], rank: Rank) -> bool {
    let own = &cards[rank];
    let rivals = || cards.iter().filter(|card| card.machine == own.machine);
    let cpus: HashSet<_> = rivals().flat_map(|card| &card.cpus).collect();
    let confined_with_us = rivals().filter(|card| card.cpus == own.cpus).count();
    let on_host = cards.iter().filter(|card| card.same_host(own)).count();
    rivals().count() <= cpus.len()
        && confined_with_us <= own.cpus.len()
        && own.cpu_quota.is_none_or(|quota| on_host <= quota)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(hostname: &str, last_octet: u8, machine: &str, cpus: &[usize]) -> Card {
        Card {
            hostname: hostname.into(),
            machine: machine.into(),
            cpus: cpus.to_vec(),
            cpu_quota: None,
            ..Card::new(&Settings::new(), [10, 0, 0, last_octet].into(), Addresses::default())
        }
    }

    #[test]
    fn another_wire_version_is_named() {
        let mut cards = [card("a", 1, "m", &[0]), card("b", 2, "n", &[0])];
        check_agreement(&cards, &Settings::new()).unwrap();
        cards[1].terms[0] = "999".into();
        let error = check_agreement(&cards, &Settings::new()).unwrap_err().to_string();
        assert!(error.contains("the wire version is") && error.contains("999 on rank 1 (b)"));
    }

    #[test]
    fn hosts_with_one_name_stay_apart() {
        let cards =
            [("a", 1), ("a", 1), ("b", 2), ("b", 3)].map(|(name, ip)| card(name, ip, "", &[]));
        assert_eq!(hosts(&cards), ["a", "a", "b at 10.0.0.2", "b at 10.0.0.3"].map(Arc::from));
    }

    #[test]
    fn ranks_spin_only_with_a_cpu_each() {
        let pinned = [card("a", 1, "m", &[0]), card("a", 1, "m", &[1]), card("b", 2, "n", &[0])];
        assert!((0..3).all(|rank| may_spin(&pinned, rank)));

        let containers = [1, 2, 3].map(|ip| card("c", ip, "m", &[0, 1]));
        assert!(may_spin(&containers[..2], 0) && !may_spin(&containers, 0));

        let crowded = [&[0][..], &[0], &[1, 2, 3]].map(|cpus| card("a", 1, "m", cpus));
        assert!(!may_spin(&crowded, 0) && may_spin(&crowded, 2));

        let rationed = pinned.map(|card| Card { cpu_quota: Some(1), ..card });
        assert!(!may_spin(&rationed, 0) && may_spin(&rationed, 2));
    }
}
