//! What a host's ranks are given, as one of them finds it.

use std::error::Error;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::{env, fs};

use bytesize::ByteSize;
use if_addrs::IfAddr;
use rustix::net::{AddressFamily, SocketType, socket, sockopt};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::nic::{self, Queue};

/// What the datagram transports ask for.
pub const WANTED_BUFFER: u64 = 16 << 20;

/// A limit that is `None` is absent, or unknown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    pub rank: usize,
    pub host: String,
    /// The hard limit, up to which ranks raise the soft one.
    pub descriptors: Option<u64>,
    pub locked_memory: Option<u64>,
    /// The smaller direction of what a socket gets if it asks for [`WANTED_BUFFER`].
    pub udp_buffer: Option<u64>,
    /// The smaller direction of what the kernel lets a connection grow to.
    pub tcp_buffer: Option<u64>,
    /// `somaxconn`.
    pub accept_queue: Option<u64>,
    /// Yama's.
    pub ptrace_scope: Option<u64>,
    /// The CPUs' worth of time that a cgroup grants, and the greater number that it may run on.
    pub cpu_quota: Option<(usize, usize)>,
    pub rdma_devices: Vec<String>,
    pub interfaces: Vec<Interface>,
}

/// One address of an interface that is up and may lead to other hosts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub ip: IpAddr,
    pub prefix: u8,
    pub mtu: Option<u64>,
    pub megabits: Option<u64>,
    pub queues: Vec<Queue>,
    pub ignores_udp_ports: bool,
}

impl Interface {
    /// ethtool's name for UDP to this address.
    pub fn udp_flow(&self) -> &'static str {
        if self.ip.is_ipv4() { "udp4" } else { "udp6" }
    }
}

/// The last number in a file of the kernel's.
fn read_number(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().next_back()?.parse().ok()
}

impl Facts {
    pub fn gather() -> Result<Self, Box<dyn Error>> {
        let devices = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
        let tcp = ["rmem", "wmem"].map(|way| read_number(&format!("/proc/sys/net/ipv4/tcp_{way}")));
        Ok(Self {
            rank: env::var("RANKWIRE_RANK")?.parse()?,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            descriptors: getrlimit(Resource::Nofile).maximum,
            locked_memory: getrlimit(Resource::Memlock).current,
            udp_buffer: udp_buffer().ok(),
            tcp_buffer: tcp.into_iter().flatten().min(),
            accept_queue: read_number("/proc/sys/net/core/somaxconn"),
            ptrace_scope: read_number("/proc/sys/kernel/yama/ptrace_scope"),
            cpu_quota: cpu_quota(),
            rdma_devices: devices.map(|it| it.file_name().to_string_lossy().into()).collect(),
            interfaces: if_addrs::get_if_addrs()?.into_iter().filter_map(describe).collect(),
        })
    }
}

fn describe(interface: if_addrs::Interface) -> Option<Interface> {
    let (IfAddr::V4(if_addrs::Ifv4Addr { prefixlen, .. })
    | IfAddr::V6(if_addrs::Ifv6Addr { prefixlen, .. })) = interface.addr;
    let number = |file| read_number(&format!("/sys/class/net/{}/{file}", interface.name));
    let leads_out =
        interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local();
    let mut described = leads_out.then(|| Interface {
        name: interface.name.clone(),
        ip: interface.ip(),
        prefix: prefixlen,
        mtu: number("mtu"),
        megabits: number("speed"),
        queues: nic::queues(&interface.name),
        ignores_udp_ports: false,
    })?;
    described.ignores_udp_ports = nic::ignores_ports(&interface.name, described.udp_flow());
    Some(described)
}

#[cfg(target_os = "linux")]
fn cpu_quota() -> Option<(usize, usize)> {
    let cpus = rustix::thread::sched_getaffinity(None).ok()?.count() as usize;
    let granted = std::thread::available_parallelism().ok()?.get();
    (granted < cpus).then_some((granted, cpus))
}

#[cfg(not(target_os = "linux"))]
fn cpu_quota() -> Option<(usize, usize)> {
    None
}

fn udp_buffer() -> io::Result<u64> {
    let socket: OwnedFd = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    sockopt::set_socket_recv_buffer_size(&socket, WANTED_BUFFER as usize)?;
    sockopt::set_socket_send_buffer_size(&socket, WANTED_BUFFER as usize)?;
    let given = sockopt::socket_recv_buffer_size(&socket)?;
    // Linux reports twice the limit, since it charges its own bookkeeping to the buffer.
    Ok(given.min(sockopt::socket_send_buffer_size(&socket)?) as u64 / 2)
}

pub fn print(out: &mut impl Write, hosts: &[Facts]) -> io::Result<()> {
    let size =
        |bytes: Option<u64>, none: &str| bytes.map_or(none.into(), |it| ByteSize(it).to_string());
    let header = ["", "descriptors", "locked memory", "UDP buffer", "TCP buffer", "networks"];
    let rows = hosts.iter().map(|facts| {
        let networks =
            facts.interfaces.iter().map(|Interface { name, ip, mtu, megabits, queues, .. }| {
                let mtu = mtu.map(|mtu| format!(" MTU {mtu}")).unwrap_or_default();
                let speed = megabits.map(|it| format!(" {} Gbit/s", it as f64 / 1e3));
                let queue = queues.first().map(|it| format!(" {}", it.kind)).unwrap_or_default();
                format!("{name} {ip}{mtu}{}{queue}", speed.unwrap_or_default())
            });
        let devices = facts.rdma_devices.iter().map(|device| format!("RDMA {device}"));
        let networks = networks.chain(devices).collect::<Vec<_>>().join(", ");
        [
            facts.host.clone(),
            facts.descriptors.map_or("unlimited".into(), |limit| limit.to_string()),
            size(facts.locked_memory, "unlimited"),
            size(facts.udp_buffer, "unknown"),
            size(facts.tcp_buffer, "unknown"),
            if networks.is_empty() { "none".into() } else { networks },
        ]
    });
    let width = hosts.iter().map(|facts| facts.host.len()).max().unwrap_or(0);
    writeln!(out, "Hosts")?;
    for [host, descriptors, locked, udp, tcp, networks] in
        [header.map(str::to_owned)].into_iter().chain(rows)
    {
        writeln!(
            out,
            "  {host:<width$}  {descriptors:>11}  {locked:>13}  {udp:>10}  {tcp:>10}  {networks}"
        )?;
    }
    Ok(())
}
