//! The ways to give each rank a home port, best first. Every rank works out the same ones.
//!
//! All home ports must reach each other. The nearest ones do where the networks are routed. Where
//! each *rail* is a network of its own, all ranks have to share one.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::address::PortInfo;

/// How many rails are tried. Each that fails delays the start by two seconds.
const RAILS: usize = 3;

/// A rank that takes part.
pub(super) struct Offer<'a> {
    pub host: &'a str,
    pub ports: Vec<PortInfo>,
}

/// For each rank, the index of its home port. Zero for one that takes no part.
pub(super) type Homes = Vec<usize>;

pub(super) fn candidates(offers: &[Option<Offer<'_>>]) -> Vec<Homes> {
    let mut turns = HashMap::<_, usize>::default();
    let mut nearest = |offer: &Offer<'_>| {
        let ports = &offer.ports;
        let near: Vec<_> = (0..ports.len()).filter(|&index| ports[index].is_nearest).collect();
        // A host's ranks take turns among equals.
        let turn = turns.entry((offer.host.to_owned(), near.clone())).or_default();
        *turn += 1;
        near.get((*turn - 1) % near.len().max(1)).copied().unwrap_or(0)
    };
    let mut all: Vec<Homes> =
        vec![offers.iter().map(|offer| offer.as_ref().map_or(0, &mut nearest)).collect()];
    let first = offers.iter().flatten().next();
    for (rail, anchor) in first.iter().flat_map(|offer| offer.ports.iter().enumerate()).take(RAILS)
    {
        let on_rail = |offer: &Option<Offer<'_>>| {
            let ports = offer.iter().flat_map(|offer| offer.ports.iter().enumerate());
            let best =
                ports.min_by_key(|(index, port)| (Reverse(port.closeness(anchor)), *index != rail));
            best.map_or(0, |(index, _)| index)
        };
        let homes = offers.iter().map(on_rail).collect();
        if !all.contains(&homes) {
            all.push(homes);
        }
    }
    all
}
