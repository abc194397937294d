//! Which of a host's addresses a job uses, and the hub's listening socket.
//!
//! Names are no guide, since a host's own often resolves to 127.0.1.1. So a hub offers its
//! addresses, callers try them, and a rank listens on the address that got through, unless
//! `RANKWIRE_INTERFACE` names another. TCP also uses the host's other networks.

mod nics;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::{fmt, io};

use if_addrs::IfAddr;
use ipnet::IpNet;
use rankwire_runtime::transport::{SAFE_SEGMENT, bind_within};
use rankwire_transports::tcp::Interface;
use socket2::{Domain, Socket, Type};

use super::cores::{self, Cpu};
use nics::Sysfs;

/// One address of one interface.
#[derive(Clone, Debug)]
struct Address {
    interface: String,
    net: IpNet,
    running: bool,
    /// In Mbit/s, or zero if the driver doesn't say.
    speed: u32,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.interface, self.net)
    }
}

/// This host's addresses, less IPv6's link-local ones, which mean nothing without an interface.
fn addresses() -> io::Result<Vec<Address>> {
    let interfaces = if_addrs::get_if_addrs().map_err(|error| {
        io::Error::other(format!("cannot list this host's network interfaces: {error}"))
    })?;
    let describe = |interface: if_addrs::Interface| {
        let prefix = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) if address.is_link_local() => return None,
            IfAddr::V6(address) => address.prefixlen,
        };
        Some(Address {
            net: IpNet::new(interface.ip(), prefix).ok()?,
            running: interface.is_oper_up(),
            speed: Sysfs::of_this_host().speed(&interface.name),
            interface: interface.name,
        })
    };
    Ok(interfaces.into_iter().filter_map(describe).collect())
}

/// The addresses that lead to this host from itself.
pub(crate) fn own() -> io::Result<Vec<IpAddr>> {
    Ok(addresses()?.iter().map(|address| address.net.addr()).collect())
}

/// The bits a second of the NIC that has this address. A virtual device's figure means nothing.
pub(crate) fn link_speed(ip: IpAddr) -> Option<u64> {
    let Address { interface, speed, .. } =
        addresses().ok()?.into_iter().find(|it| it.net.addr() == ip)?;
    let is_hardware = Sysfs::of_this_host().nic(&interface).is_some();
    (speed > 0 && is_hardware).then_some(u64::from(speed) * 1_000_000)
}

/// One item of `RANKWIRE_INTERFACE`.
enum Pattern<'a> {
    Subnet(IpNet),
    Name(&'a str),
    Prefix(&'a str),
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> io::Result<Self> {
        if let Ok(net) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Subnet(net));
        }
        let name = text.strip_suffix('*').unwrap_or(text);
        let is_foreign = |letter: char| "/*^".contains(letter) || letter.is_whitespace();
        if text.is_empty() || name.contains(is_foreign) {
            return Err(io::Error::other(format!(
                "RANKWIRE_INTERFACE: {text:?} is not an interface such as eth1 or ib*, an address, \
                 or a subnet such as 10.1.0.0/16"
            )));
        }
        Ok(if name == text { Self::Name(name) } else { Self::Prefix(name) })
    }

    fn matches(&self, address: &Address) -> bool {
        match self {
            Self::Subnet(net) => net.contains(&address.net.addr()),
            Self::Name(name) => address.interface == *name,
            Self::Prefix(prefix) => address.interface.starts_with(prefix),
        }
    }
}

fn patterns(wanted: &str) -> io::Result<Vec<Pattern<'_>>> {
    wanted.split_terminator(',').map(|item| Pattern::parse(item.trim())).collect()
}

/// Refuses a malformed value of `RANKWIRE_INTERFACE`.
pub(crate) fn check(wanted: &str) -> io::Result<()> {
    patterns(wanted).map(drop)
}

/// The addresses that the first pattern with any match selects.
fn select(all: &[Address], wanted: &str) -> io::Result<Option<Vec<Address>>> {
    let matching = |pattern: &Pattern| -> Vec<_> {
        all.iter().filter(|address| pattern.matches(address)).cloned().collect()
    };
    Ok(patterns(wanted)?.iter().map(matching).find(|found| !found.is_empty()))
}

/// The addresses at which other hosts should look for a hub on this one, best first. `wanted` is
/// `RANKWIRE_INTERFACE`, and `hosts` are those of their addresses that the user typed.
pub(crate) fn offered(wanted: &str, hosts: &[IpAddr]) -> io::Result<Vec<IpAddr>> {
    offer(addresses()?, wanted, hosts)
}

fn offer(mut all: Vec<Address>, wanted: &str, hosts: &[IpAddr]) -> io::Result<Vec<IpAddr>> {
    all.retain(|address| !address.net.addr().is_loopback());
    // A login node need not be on the network that the ranks are to use.
    let mut chosen = select(&all, wanted)?.unwrap_or(all);
    chosen.sort_by_key(|Address { net, running, speed, .. }| {
        let named = hosts.iter().any(|host| net.contains(host));
        (Reverse((*running, named, *speed)), net.addr().is_ipv6())
    });
    let ips: Vec<_> = chosen.iter().map(|address| address.net.addr()).collect();
    Ok(if ips.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { ips })
}

/// What to listen on in order to be reached at all of `offered`.
pub(crate) fn wildcard(offered: &[IpAddr]) -> IpAddr {
    if offered.iter().any(IpAddr::is_ipv6) {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    }
}

/// Where a rank listens for other hosts. `route` is its address on the way to the hub.
pub(crate) fn for_rank(wanted: &str, route: IpAddr) -> io::Result<IpAddr> {
    if wanted.is_empty() { Ok(route) } else { pick(&addresses()?, wanted, route) }
}

fn pick(all: &[Address], wanted: &str, route: IpAddr) -> io::Result<IpAddr> {
    // The IP version comes before the route, so that hosts agree on it however they found the hub.
    let order = |address: &&Address| {
        (!address.running, address.net.addr().is_ipv6(), address.net.addr() != route)
    };
    let chosen = select(all, wanted)?.unwrap_or_default();
    chosen.iter().min_by_key(order).map(|address| address.net.addr()).ok_or_else(|| {
        let present: Vec<_> = all.iter().map(Address::to_string).collect();
        io::Error::other(format!(
            "RANKWIRE_INTERFACE is {wanted:?}, and {} has only {}",
            super::hostname(),
            present.join(", ")
        ))
    })
}

/// The interface that has a rank's address `ip`, and after it the others that may carry its messages,
/// fastest first. `wanted` is `RANKWIRE_INTERFACE`.
pub(crate) fn interfaces(wanted: &str, ip: IpAddr) -> io::Result<Vec<Interface>> {
    let all = if ip.is_loopback() { Vec::new() } else { addresses().unwrap_or_default() };
    usable(&all, wanted, ip, &Sysfs::of_this_host(), &cores::allowed())
}

fn usable(
    all: &[Address],
    wanted: &str,
    ip: IpAddr,
    sysfs: &Sysfs,
    cpus: &[Cpu],
) -> io::Result<Vec<Interface>> {
    let Some(first) = all.iter().find(|it| it.net.addr() == ip) else {
        return Ok(vec![Interface::at(ip)]);
    };
    let has_nics = sysfs.nic(&first.interface).is_some();
    let is_suitable = |Address { interface, net, .. }: &&Address| {
        let is_wired = match sysfs.nic(interface) {
            Some(nic) => !sysfs.is_wireless(&nic),
            None => !has_nics && sysfs.is_port(interface),
        };
        // Messages are not encrypted, so those of a private network stay off a public one.
        is_wired && (is_private(net.addr()) || !is_private(ip))
    };
    let by_default = || all.iter().filter(is_suitable).cloned().collect();
    let mut others = select(all, wanted)?.unwrap_or_else(by_default);
    others.retain(|Address { net, running, .. }| {
        let is_link_local = matches!(net.addr(), IpAddr::V4(ip) if ip.is_link_local());
        *running
            && net.addr().is_ipv4() == ip.is_ipv4()
            && !net.addr().is_loopback()
            && !is_link_local
    });
    others.sort_by_key(|it| Reverse(it.speed));

    // Linux sends all of a subnet's packets through one NIC, and a NIC's second address adds nothing.
    let device = |it: &Address| sysfs.nic(&it.interface).unwrap_or_else(|| it.interface.clone());
    let is_apart = |a: &Address, b: &Address| {
        !a.net.contains(&b.net.addr()) && !b.net.contains(&a.net.addr()) && device(a) != device(b)
    };
    let mut chosen = vec![first];
    for other in &others {
        if chosen.iter().all(|known| is_apart(known, other)) {
            chosen.push(other);
        }
    }
    let describe = |Address { interface, net, speed, .. }: &Address| {
        let nic = sysfs.nic(interface);
        Interface {
            name: interface.clone(),
            ip: net.addr(),
            prefix: net.prefix_len(),
            megabits: if nic.is_some() { *speed } else { 0 },
            distance: nic.and_then(|nic| sysfs.distance(&nic, cpus)).unwrap_or(u32::MAX),
        }
    };
    Ok(chosen.into_iter().map(describe).collect())
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

/// Reads a value of `RANKWIRE_PORTS`.
pub(crate) fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!("{text:?} is not a range of ports such as 61000-61200")),
    }
}

/// A hub's non-blocking listener, on one of `ports`. IPv6's wildcard takes IPv4 too.
pub(crate) fn listen(ip: IpAddr, ports: &RangeInclusive<u16>) -> io::Result<TcpListener> {
    let open = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        // The last job's connections hold their port for a minute.
        socket.set_reuse_address(address.port() != 0)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // The control channel must get through a path that drops large frames. macOS allows the
        // option only on a connection.
        if !ip.is_loopback() && cfg!(target_os = "linux") {
            socket.set_tcp_mss(SAFE_SEGMENT)?;
        }
        socket.bind(&address.into())?;
        // Every rank may call before the first is accepted, and a dropped SYN costs a second.
        socket.listen(i32::MAX)?;
        Ok(socket.into())
    };
    // Ranks count from the front of the range.
    bind_within(ip, ports, ports.len().saturating_sub(1), open)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {ip}: {error}")))
}
