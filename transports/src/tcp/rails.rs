//! The networks that join two ranks. Each is a *rail*, and carries one connection of the bulk lane.
//!
//! The first rail joins the two ranks' own addresses, and may be routed. Each further one joins two
//! interfaces on one subnet. Both ranks work out the same list from their addresses.
//!
//! An address lists the rank's interfaces, each as: the IP's length u8, the IP, the port u16, the
//! subnet's prefix u8, and Mbit/s u32. Numbers are little-endian.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut};

/// The most interfaces that a rank uses. Each costs a descriptor for every peer that gets bulk.
pub const MAX_INTERFACES: usize = 8;

/// A rail that is this many times slower than the best adds too little to be worth waiting for.
pub(super) const TOO_SLOW: u64 = 5;

/// A network interface that a rank may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// For errors.
    pub name: String,
    /// Its address.
    pub ip: IpAddr,
    /// The bits of that address which name its subnet.
    pub prefix: u8,
    /// Its speed in Mbit/s, or zero if that is unknown.
    pub megabits: u32,
    /// How far it is from this rank's CPUs, in any unit.
    pub distance: u32,
}

impl Interface {
    /// One of which only the address is known.
    pub fn at(ip: IpAddr) -> Self {
        Self { name: String::new(), ip, prefix: 0, megabits: 0, distance: 0 }
    }
}

/// Where a rank listens on one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Port {
    pub address: SocketAddr,
    pub prefix: u8,
    pub megabits: u32,
}

impl Port {
    fn reaches(&self, other: &Self) -> bool {
        let common = match (self.address.ip(), other.address.ip()) {
            // A container bridge has the same address on every host.
            (ours, theirs) if ours == theirs => return false,
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.prefix.max(other.prefix).into()
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let len = bytes.try_get_u8().ok()?;
        let ip = bytes.split_off(..len.into())?;
        let v4 = <[u8; 4]>::try_from(ip).map(IpAddr::from);
        let ip = v4.or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from)).ok()?;
        Some(Self {
            address: SocketAddr::new(ip, bytes.try_get_u16_le().ok()?),
            prefix: bytes.try_get_u8().ok()?,
            megabits: bytes.try_get_u32_le().ok()?,
        })
    }
}

pub(super) fn encode(ports: &[Port]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for port in ports {
        match port.address.ip() {
            IpAddr::V4(ip) => bytes.extend([4].into_iter().chain(ip.octets())),
            IpAddr::V6(ip) => bytes.extend([16].into_iter().chain(ip.octets())),
        }
        bytes.put_u16_le(port.address.port());
        bytes.put_u8(port.prefix);
        bytes.put_u32_le(port.megabits);
    }
    bytes
}

pub(super) fn parse(mut bytes: &[u8]) -> Option<Box<[Port]>> {
    let mut ports = vec![Port::take(&mut bytes)?];
    while !bytes.is_empty() && ports.len() < MAX_INTERFACES {
        ports.push(Port::take(&mut bytes)?);
    }
    bytes.is_empty().then(|| ports.into())
}

/// A rail's two ends, as indices into each rank's ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    pub ours: usize,
    pub theirs: usize,
    /// The slower end's, or zero if either is unknown.
    pub megabits: u32,
}

/// The rails to a peer, in the order of the lower rank's ports. There is always a first.
pub(super) fn between(ours: &[Port], theirs: &[Port], is_lower: bool) -> Vec<Route> {
    if !is_lower {
        let flip = |it: Route| Route { ours: it.theirs, theirs: it.ours, ..it };
        return between(theirs, ours, true).into_iter().map(flip).collect();
    }
    let (Some(first), Some(other)) = (ours.first(), theirs.first()) else {
        return vec![Route::default()];
    };
    let route = |a: usize, b: usize| Route {
        ours: a,
        theirs: b,
        megabits: ours[a].megabits.min(theirs[b].megabits),
    };
    let mut routes = vec![route(0, 0)];
    if first.address.ip() == other.address.ip() {
        return routes;
    }
    for (a, port) in ours.iter().enumerate().skip(1) {
        let is_free = |b: &usize| routes.iter().all(|route| route.theirs != *b);
        let found = (0..theirs.len()).filter(is_free).find(|&b| port.reaches(&theirs[b]));
        routes.extend(found.map(|b| route(a, b)));
    }
    let best = routes.iter().map(|route| route.megabits).max().unwrap_or(0);
    routes.retain(|route| route.ours == 0 || !is_too_slow(route.megabits, best));
    routes
}

pub(super) fn is_too_slow(megabits: u32, best: u32) -> bool {
    megabits > 0 && u64::from(megabits) * TOO_SLOW < best.into()
}

/// The rail for a rank's priority lane: the fastest, and of those the nearest. Ranks take equals in
/// turn. Without speeds to compare it is the first, since another may be a management network.
pub(super) fn home(routes: &[Route], interfaces: &[Interface], rank: usize) -> usize {
    if routes[0].megabits == 0 {
        return 0;
    }
    let merit = |rail: &usize| {
        let Route { ours, megabits, .. } = routes[*rail];
        (megabits, Reverse(interfaces[ours].distance))
    };
    let best = (0..routes.len()).map(|rail| merit(&rail)).max();
    let equals: Vec<_> = (0..routes.len()).filter(|rail| Some(merit(rail)) == best).collect();
    equals[rank % equals.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(list: &[(&str, u32)]) -> Vec<Port> {
        let port = |&(ip, megabits): &(&str, u32)| Port {
            address: SocketAddr::new(ip.parse().unwrap(), 7),
            prefix: if ip.contains(':') { 64 } else { 24 },
            megabits,
        };
        list.iter().map(port).collect()
    }

    /// Also checks that the peer sees the same rails.
    fn ends(ours: &[(&str, u32)], theirs: &[(&str, u32)]) -> Vec<(usize, usize)> {
        let (ours, theirs) = (ports(ours), ports(theirs));
        let ends = Vec::from_iter(between(&ours, &theirs, true).iter().map(|r| (r.ours, r.theirs)));
        let seen = between(&theirs, &ours, false).into_iter().map(|r| (r.theirs, r.ours));
        assert_eq!(ends, Vec::from_iter(seen));
        ends
    }

    #[test]
    fn an_address_reads_back_and_a_cut_one_is_refused() {
        let ports = ports(&[("10.0.0.1", 1000), ("fd00::1", 0)]);
        let bytes = encode(&ports);
        assert_eq!(*parse(&bytes).unwrap(), ports);
        assert!((0..bytes.len()).all(|len| parse(&bytes[..len]).is_some() == (len == 12)));
        assert!(parse(&bytes.repeat(MAX_INTERFACES)).is_none());
    }

    #[test]
    fn rails_join_interfaces_on_one_subnet_whatever_their_order() {
        let ours = [("10.0.0.1", 0), ("10.1.0.1", 0), ("10.2.0.1", 0), ("fd00::1", 0)];
        let theirs = [("10.9.0.2", 0), ("fd00::2", 0), ("10.3.0.2", 0), ("10.1.0.2", 0)];
        assert_eq!(ends(&ours, &theirs), [(0, 0), (1, 3), (3, 1)]);
        assert_eq!(ends(&ours, &[]), [(0, 0)]);
    }

    #[test]
    fn neither_a_bridge_that_both_have_nor_a_peer_on_this_host_makes_a_rail() {
        let ours = [("10.0.0.1", 0), ("172.17.0.1", 0)];
        assert_eq!(ends(&ours, &[("10.0.0.2", 0), ("172.17.0.1", 0)]), [(0, 0)]);
        assert_eq!(ends(&ours, &[("10.0.0.1", 0), ("172.17.0.2", 0)]), [(0, 0)]);
    }

    #[test]
    fn a_network_that_is_far_slower_at_either_end_is_left_out() {
        let ours = [("10.0.0.1", 100_000), ("10.1.0.1", 25_000), ("10.2.0.1", 100_000)];
        let theirs = [("10.0.0.2", 100_000), ("10.1.0.2", 25_000), ("10.2.0.2", 1000)];
        assert_eq!(ends(&ours, &theirs), [(0, 0), (1, 1)]);
    }

    #[test]
    fn the_priority_lane_takes_the_nearest_of_the_fastest() {
        let homes = |rails: &[(u32, u32)]| {
            let route = |ours| Route { ours, theirs: ours, megabits: rails[ours].0 };
            let at = |&(_, distance)| Interface { distance, ..Interface::at([0; 4].into()) };
            let routes = Vec::from_iter((0..rails.len()).map(route));
            [0, 1].map(|rank| home(&routes, &Vec::from_iter(rails.iter().map(at)), rank))
        };
        assert_eq!(homes(&[(1000, 10), (25_000, 21), (25_000, 12)]), [2, 2]);
        assert_eq!(homes(&[(25_000, 10), (25_000, 10), (25_000, 21)]), [0, 1]);
        assert_eq!(homes(&[(0, 21), (1000, 10)]), [0, 0]);
    }
}
