//! Choosing the device, port, GID and MTU, and saying why when there is nothing to choose.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

const MTUS: [usize; 5] = [256, 512, 1024, 2048, 4096];

/// What the user has set. The rest is found automatically.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A name that `rdma link` lists.
    pub device: Option<String>,
    /// The device's port, from 1.
    pub port: Option<usize>,
    /// An index into the port's table of addresses.
    pub gid: Option<usize>,
    /// The most payload in a packet.
    pub mtu: Option<usize>,
    /// The priority lane's DSCP.
    pub priority_dscp: Option<usize>,
    /// The bulk lane's DSCP.
    pub bulk_dscp: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Port {
    pub device: String,
    pub number: u8,
    pub is_up: bool,
    pub mtu: Mtu,
    pub max_message: usize,
    /// Only those of RoCE v2.
    pub gids: Vec<Gid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
}

/// As verbs number them: 1 is 256 bytes, and 5 is 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mtu(u8);

/// Where this rank's packets leave.
#[derive(Clone, Debug)]
pub(super) struct PortChoice {
    pub port: Port,
    pub gid: Gid,
    pub mtu: Mtu,
    /// Of the priority lane, then the bulk lane.
    pub traffic_classes: [u8; 2],
}

impl Mtu {
    pub fn from_code(code: u32) -> Option<Self> {
        (1..=5).contains(&code).then_some(Self(code as u8))
    }

    pub fn code(self) -> u8 {
        self.0
    }

    pub fn bytes(self) -> usize {
        MTUS[usize::from(self.0) - 1]
    }
}

impl Port {
    pub fn name(&self) -> String {
        format!("port {} of {}", self.number, self.device)
    }

    pub fn down(&self) -> String {
        format!("{} is down; check its cable, and `ip link set up` its interface", self.name())
    }
}

impl Options {
    /// Refuses values that no device would take.
    pub fn check(&self) -> io::Result<()> {
        if let Some(mtu) = self.mtu.filter(|mtu| !MTUS.contains(mtu)) {
            return refuse(format!("RANKWIRE_VERBS_MTU is {mtu}; choose from {MTUS:?}"));
        }
        for (lane, dscp) in [("PRIORITY", self.priority_dscp), ("BULK", self.bulk_dscp)] {
            if let Some(dscp @ 64..) = dscp {
                return refuse(format!(
                    "RANKWIRE_VERBS_{lane}_DSCP is {dscp}; choose from 0 to 63"
                ));
            }
        }
        Ok(())
    }

    /// AF42 as on TCP, and AF31, which RoCE networks usually make lossless.
    fn traffic_classes(&self) -> [u8; 2] {
        [self.priority_dscp.unwrap_or(36), self.bulk_dscp.unwrap_or(26)]
            .map(|dscp| (dscp as u8) << 2)
    }
}

/// Picks the address that the job uses anyway, or else the one most likely to be routed.
pub(super) fn choose(ports: &[Port], options: &Options, job: IpAddr) -> io::Result<PortChoice> {
    options.check()?;
    let mut ports: Vec<_> = ports.iter().collect();
    if ports.is_empty() {
        return refuse(
            "this host has no RDMA device; load the NIC's driver and install ibverbs-providers, \
             or turn on Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`"
                .into(),
        );
    }
    let all = list(ports.iter().map(|port| port.name()));
    ports.retain(|port| options.device.as_ref().is_none_or(|name| *name == port.device));
    ports.retain(|port| options.port.is_none_or(|number| number == usize::from(port.number)));
    let Some(&first) = ports.first() else {
        return refuse(format!(
            "RANKWIRE_VERBS_DEVICE and RANKWIRE_VERBS_PORT match no port; this host has {all}"
        ));
    };
    ports.retain(|port| port.is_up);
    if ports.is_empty() {
        return refuse(first.down());
    }

    let gids = || ports.iter().flat_map(|&port| port.gids.iter().map(move |&gid| (port, gid)));
    let allowed =
        gids().filter(|(_, gid)| options.gid.is_none_or(|set| set == usize::from(gid.index)));
    let Some((port, gid)) = allowed.min_by_key(|(_, gid)| {
        let address = gid.address.to_canonical();
        (address != job, address.is_ipv6(), gid.address.is_unicast_link_local())
    }) else {
        let describe = |(port, gid): (&Port, Gid)| {
            format!("{} ({} on {})", gid.index, gid.address.to_canonical(), port.device)
        };
        return refuse(match (options.gid, gids().next()) {
            (Some(set), Some(_)) => format!(
                "RANKWIRE_VERBS_GID is {set}, which is no RoCE v2 address; choose from {}",
                list(gids().map(describe))
            ),
            _ => format!(
                "{} has no RoCE v2 address; put it in Ethernet mode, and give its interface \
                 an IP address",
                ports[0].name()
            ),
        });
    };
    let wanted = options.mtu.unwrap_or(port.mtu.bytes());
    let Some(mtu) = (1..=port.mtu.0).map(Mtu).find(|mtu| mtu.bytes() == wanted) else {
        return refuse(format!(
            "RANKWIRE_VERBS_MTU is {wanted}, but {} carries {}; lower it, or raise the \
             interface's MTU",
            port.name(),
            port.mtu.bytes()
        ));
    };
    Ok(PortChoice { port: port.clone(), gid, mtu, traffic_classes: options.traffic_classes() })
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn refuse<T>(cause: String) -> io::Result<T> {
    Err(io::Error::other(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, is_up: bool, addresses: &[&str]) -> Port {
        let gid = |(index, text): (u8, &&str)| Gid { index, address: text.parse().unwrap() };
        let gids = (0..).zip(addresses).map(gid).collect();
        Port { device: device.into(), number: 1, is_up, mtu: Mtu(3), max_message: 1 << 30, gids }
    }

    fn ports() -> [Port; 4] {
        [
            port("down", false, &["::ffff:10.0.0.1"]),
            port("infiniband", true, &[]),
            port("first", true, &["fe80::1", "fd00::1", "::ffff:10.0.1.1"]),
            port("second", true, &["fe80::2", "::ffff:10.0.2.1"]),
        ]
    }

    #[test]
    fn the_jobs_own_address_is_preferred_and_then_ipv4() {
        for (job, device, index) in
            [("10.0.2.1", "second", 1), ("fd00::1", "first", 1), ("10.0.0.1", "first", 2)]
        {
            let choice = choose(&ports(), &Options::default(), job.parse().unwrap()).unwrap();
            assert_eq!((&*choice.port.device, choice.gid.index), (device, index));
            assert_eq!(choice.mtu.bytes(), 1024);
        }
    }

    #[test]
    fn a_setting_that_cannot_be_met_is_refused_with_the_choices() {
        let (any, device) = (Options::default, |name: &str| Some(name.to_owned()));
        for (options, hint) in [
            (Options { device: device("third"), ..any() }, "port 1 of first, port 1 of second"),
            (Options { port: Some(2), ..any() }, "match no port"),
            (Options { device: device("down"), ..any() }, "port 1 of down is down"),
            (Options { device: device("infiniband"), ..any() }, "Ethernet mode"),
            (Options { gid: Some(256), ..any() }, "2 (10.0.1.1 on first)"),
            (Options { mtu: Some(1500), ..any() }, "512, 1024"),
            (Options { mtu: Some(4096), ..any() }, "carries 1024"),
            (Options { bulk_dscp: Some(64), ..any() }, "0 to 63"),
        ] {
            let error = choose(&ports(), &options, [10, 0, 0, 9].into()).unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
