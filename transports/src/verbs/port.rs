//! Choosing the ports, and each one's GID, MTU and class, and saying why when there is none.

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MTUS: [usize; 5] = [256, 512, 1024, 2048, 4096];
/// The most that a rank uses.
pub(super) const MOST_PORTS: usize = 16;
/// The class that RoCE fabrics usually make lossless.
const USUAL_DSCP: u8 = 26;
/// Lets switches mark a packet in place of dropping it.
const ECN_CAPABLE: u8 = 0b10;

/// What the user has set. The rest is found automatically.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names that `rdma link` lists, with commas between them.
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
    /// The Ethernet priority of both lanes.
    pub service_level: Option<usize>,
    /// How long the NIC waits before it sends a packet again.
    pub retry_timeout: Option<Duration>,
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
    /// In gigabits a second.
    pub speed: u16,
    /// How many of this rank's CPUs are on its side of the machine.
    pub near_cpus: usize,
    /// The administrator's.
    pub traffic_class: Option<u8>,
    pub limits: Limits,
}

/// What a device says it has.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    /// For all of its host's processes.
    pub pairs: usize,
    /// In one queue.
    pub completions: usize,
    /// In a shared receive queue, or zero if it has none.
    pub shared_receives: usize,
    /// The reads and atomics that one queue pair may start, and may serve, at once.
    pub reads_started: u8,
    pub reads_served: u8,
    pub has_atomics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
}

/// As verbs number them: 1 is 256 bytes, and 5 is 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub(super) struct Mtu(u8);

/// How a lane's packets are marked, for switches that go by DSCP and those that go by priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Class {
    pub traffic_class: u8,
    pub service_level: u8,
}

/// A port that this rank's packets may leave by.
#[derive(Clone, Debug)]
pub(super) struct PortChoice {
    pub port: Port,
    pub gid: Gid,
    pub mtu: Mtu,
    /// Of the priority lane, then the bulk lane.
    pub classes: [Class; 2],
    /// No port is faster, and none as fast is nearer to this rank's CPUs.
    pub is_nearest: bool,
}

impl TryFrom<u8> for Mtu {
    type Error = &'static str;

    fn try_from(code: u8) -> Result<Self, Self::Error> {
        (1..=5).contains(&code).then_some(Self(code)).ok_or("there is no such MTU")
    }
}

impl Mtu {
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
        for (name, value, most) in [
            ("PRIORITY_DSCP", self.priority_dscp, 63),
            ("BULK_DSCP", self.bulk_dscp, 63),
            ("SERVICE_LEVEL", self.service_level, 7),
        ] {
            if let Some(value) = value.filter(|&value| value > most) {
                return refuse(format!(
                    "RANKWIRE_VERBS_{name} is {value}; choose from 0 to {most}"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn allows(&self, device: &str) -> bool {
        self.device.as_ref().is_none_or(|names| names.split(',').any(|name| name.trim() == device))
    }

    fn classes(&self, port: &Port) -> [Class; 2] {
        let marked = |dscp: u8| dscp << 2 | ECN_CAPABLE;
        [self.priority_dscp, self.bulk_dscp].map(|dscp| {
            let set = dscp.map(|dscp| marked(dscp as u8));
            let traffic_class = set.or(port.traffic_class).unwrap_or(marked(USUAL_DSCP));
            // Switches and NICs usually map eight DSCPs to each priority.
            let service_level = self.service_level.map_or(traffic_class >> 5, |level| level as u8);
            Class { traffic_class, service_level }
        })
    }
}

/// First comes the port with the job's own address, or else the one most likely to be routed.
pub(super) fn choose(
    ports: &[Port],
    options: &Options,
    job: IpAddr,
) -> io::Result<Vec<PortChoice>> {
    options.check()?;
    let ports = allowed(ports, options)?;
    let kind =
        |gid: &Gid| (gid.address.to_canonical().is_ipv6(), gid.address.is_unicast_link_local());
    let merit = |gid: &Gid| (gid.address.to_canonical() != job, kind(gid));
    let gids = || ports.iter().flat_map(|&port| port.gids.iter().map(move |&gid| (port, gid)));
    let is_set = |(_, gid): &(_, Gid)| options.gid.is_none_or(|set| set == usize::from(gid.index));
    let mut candidates: Vec<_> = gids().filter(is_set).collect();
    candidates.sort_by_key(|(_, gid)| merit(gid));
    let Some(&(first, first_gid)) = candidates.first() else {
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

    let mut chosen = Vec::<PortChoice>::new();
    for (port, gid) in candidates.into_iter().filter(|(_, gid)| kind(gid) == kind(&first_gid)) {
        let wanted = options.mtu.unwrap_or(port.mtu.bytes());
        let is_new = chosen.iter().all(|choice| choice.port.name() != port.name());
        if let Some(mtu) = (1..=port.mtu.0).map(Mtu).find(|mtu| is_new && mtu.bytes() == wanted) {
            let classes = options.classes(port);
            chosen.push(PortChoice { port: port.clone(), gid, mtu, classes, is_nearest: false });
        }
    }
    chosen.truncate(MOST_PORTS);
    let nearness = |choice: &PortChoice| (choice.port.speed, choice.port.near_cpus);
    let Some(best) = chosen.iter().map(nearness).max() else {
        return refuse(format!(
            "RANKWIRE_VERBS_MTU is {}, but {} carries {}; lower it, or raise the interface's MTU",
            options.mtu.unwrap_or_default(),
            first.name(),
            first.mtu.bytes()
        ));
    };
    chosen.iter_mut().for_each(|choice| choice.is_nearest = nearness(choice) == best);
    Ok(chosen)
}

/// Those that the options name, and that are up. There is at least one.
fn allowed<'a>(ports: &'a [Port], options: &Options) -> io::Result<Vec<&'a Port>> {
    if ports.is_empty() {
        return refuse(
            "this host has no RDMA device; load the NIC's driver and install ibverbs-providers, \
             or turn on Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`"
                .into(),
        );
    }
    let mut named: Vec<_> = ports.iter().filter(|port| options.allows(&port.device)).collect();
    named.retain(|port| options.port.is_none_or(|number| number == usize::from(port.number)));
    let Some(&first) = named.first() else {
        return refuse(format!(
            "RANKWIRE_VERBS_DEVICE and RANKWIRE_VERBS_PORT match no port; this host has {}",
            list(ports.iter().map(Port::name))
        ));
    };
    named.retain(|port| port.is_up);
    if named.is_empty() { refuse(first.down()) } else { Ok(named) }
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
        Port {
            device: device.into(),
            number: 1,
            is_up,
            mtu: Mtu(3),
            max_message: 1 << 30,
            gids: (0..).zip(addresses).map(gid).collect(),
            speed: 100,
            near_cpus: 0,
            traffic_class: None,
            limits: Limits::default(),
        }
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
    fn the_jobs_own_address_comes_first_and_then_ipv4() {
        for (job, expected) in [
            ("10.0.2.1", &[("second", 1), ("first", 2)][..]),
            ("fd00::1", &[("first", 1)]),
            ("10.0.0.1", &[("first", 2), ("second", 1)]),
        ] {
            let chosen = choose(&ports(), &Options::default(), job.parse().unwrap()).unwrap();
            let names = chosen.iter().map(|choice| (&*choice.port.device, choice.gid.index));
            assert_eq!(Vec::from_iter(names), expected);
            assert_eq!(chosen[0].mtu.bytes(), 1024);
        }
    }

    #[test]
    fn the_nearest_ports_are_the_fastest_on_the_ranks_side_of_the_machine() {
        let ports = [(25, 8), (100, 0), (100, 8), (100, 8)].into_iter().enumerate();
        let ports = ports.map(|(index, (speed, near_cpus))| Port {
            speed,
            near_cpus,
            ..port(&index.to_string(), true, &[&format!("::ffff:10.0.{index}.1")])
        });
        let chosen = choose(&Vec::from_iter(ports), &Options::default(), [10, 0, 0, 1].into());
        let nearest = chosen.unwrap().into_iter().map(|choice| choice.is_nearest);
        assert_eq!(Vec::from_iter(nearest), [false, false, true, true]);
    }

    #[test]
    fn a_setting_that_cannot_be_met_is_refused_with_the_choices() {
        let (any, device) = (Options::default, |name: &str| Some(name.to_owned()));
        for (options, hint) in [
            (Options { device: device("third"), ..any() }, "port 1 of first, port 1 of second"),
            (Options { port: Some(2), ..any() }, "match no port"),
            (Options { device: device("down"), ..any() }, "port 1 of down is down"),
            (Options { device: device("down, infiniband"), ..any() }, "Ethernet mode"),
            (Options { gid: Some(256), ..any() }, "2 (10.0.1.1 on first)"),
            (Options { mtu: Some(1500), ..any() }, "512, 1024"),
            (Options { mtu: Some(4096), ..any() }, "carries 1024"),
            (Options { bulk_dscp: Some(64), ..any() }, "0 to 63"),
            (Options { service_level: Some(8), ..any() }, "0 to 7"),
        ] {
            let error = choose(&ports(), &options, [10, 0, 0, 9].into()).unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
