//! What to change, concluded from the hosts' limits and the trials. Each rule names its hosts once.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use ipnet::IpNet;

use super::facts::{Facts, Interface, WANTED_BUFFER};
use super::measure::{Measurement, gigabits, medians};
use super::sentence::{list, short_of};
use super::{AUTO, LOCAL, Trial, kernel};

/// What a rank needs in the largest job: two for each of 4096 peers, and 32.
const DESCRIPTORS: u64 = 2 * 4096 + 32;
/// Bulk keeps this many seconds' worth of bytes in flight, and they must fit a socket's buffer.
const WINDOW: f64 = 1.5e-3;
/// All peers share a UDP socket, which should hold an eager message of 64 KiB from 32 of them.
const SHARED_BUFFER: u64 = 2 << 20;
/// A few large messages are registered at once, by each rank of the host.
const LOCKED_MEMORY: u64 = 256 << 20;
/// The least that the datagram transports need.
const MIN_MTU: u64 = 1280;
/// Above this many Mbit/s, 1500-byte frames come faster than a million a second.
const JUMBO_SPEED: u64 = 12_000;
/// A healthy link loses far less than one full frame in a thousand.
const BYTES_PER_LOSS: u64 = 1000 * 1500;
/// Short trials differ by a fifth from run to run, so only this factor is a difference.
const CLEARLY: f64 = 1.5;

pub(super) fn give(hosts: &[Facts], trials: &[Trial]) -> Vec<String> {
    let between_hosts = trials.iter().filter(|trial| hosts.len() > 1 && trial.name != LOCAL);
    let worked: Vec<_> =
        between_hosts.filter_map(|it| Some((&*it.name, it.result.as_deref().ok()?))).collect();
    let mut advice = limits(hosts, &worked);
    advice.extend(kernel::advise(hosts));
    advice.extend(frames(hosts));
    advice.extend(links(&worked));
    advice.extend(transports(trials, &worked));
    advice
}

fn limits(hosts: &[Facts], worked: &[(&str, &[Measurement])]) -> Vec<String> {
    let mut advice = Vec::new();
    if let Some((hosts, limit)) = short_of(hosts, DESCRIPTORS, |facts| facts.descriptors) {
        advice.push(format!(
            "On {hosts}, a process may open {limit} files, which limits a job to at most {} ranks. \
             Run `echo '* hard nofile 65536' >/etc/security/limits.d/files.conf`, and log in again.",
            limit.saturating_sub(32) / 2
        ));
    }
    let with_rdma = |facts: &Facts| facts.locked_memory.filter(|_| !facts.rdma_devices.is_empty());
    if let Some((hosts, limit)) = short_of(hosts, LOCKED_MEMORY, with_rdma) {
        advice.push(format!(
            "On {hosts}, a process may lock {} of memory, and verbs locks what it sends. Run \
             `echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf`, and log in again.",
            ByteSize(limit)
        ));
    }
    // The buffers may be what held the trials back, so what the network claims counts too.
    let measured = worked.iter().map(|(_, pairs)| medians(pairs).1);
    let claimed = hosts.iter().flat_map(|facts| &facts.interfaces).filter_map(|it| it.megabits);
    let rate = claimed.map(|megabits| megabits as f64 * 125e3).chain(measured).fold(0.0, f64::max);
    let (wanted, speed) = (((rate * WINDOW) as u64).min(WANTED_BUFFER), gigabits(rate));
    let shared = wanted.max(SHARED_BUFFER);
    if let Some((hosts, limit)) = short_of(hosts, shared, |facts| facts.udp_buffer) {
        advice.push(format!(
            "On {hosts}, a UDP socket's buffer is limited to {}, and udp and quic need {} for full \
             speed. Run `sysctl -w net.core.rmem_max={WANTED_BUFFER} net.core.wmem_max={WANTED_BUFFER}`.",
            ByteSize(limit),
            ByteSize(shared)
        ));
    }
    if let Some((hosts, limit)) = short_of(hosts, wanted, |facts| facts.tcp_buffer) {
        advice.push(format!(
            "On {hosts}, a TCP connection's buffer is limited to {}, and {speed} needs {}. Run `sysctl \
             -w net.ipv4.tcp_rmem='4096 131072 {WANTED_BUFFER}' net.ipv4.tcp_wmem='4096 16384 \
             {WANTED_BUFFER}'`.",
            ByteSize(limit),
            ByteSize(wanted)
        ));
    }
    advice
}

fn frames(hosts: &[Facts]) -> Vec<String> {
    let mut networks = BTreeMap::<IpNet, Vec<(&String, &Interface)>>::new();
    for facts in hosts {
        for interface in &facts.interfaces {
            if let Ok(network) = IpNet::new(interface.ip, interface.prefix) {
                networks.entry(network.trunc()).or_default().push((&facts.host, interface));
            }
        }
    }
    let judge = |(network, members): (IpNet, Vec<(&String, &Interface)>)| {
        // Hosts with the same address, as on container bridges, are not on one network.
        let addresses: BTreeSet<_> = members.iter().map(|(_, interface)| interface.ip).collect();
        let mtus = || members.iter().filter_map(|(_, interface)| interface.mtu);
        let (least, most) =
            (mtus().min()?, mtus().max().filter(|_| addresses.len() == members.len())?);
        let with = |mtu| list(members.iter().filter(|it| it.1.mtu == Some(mtu)).map(|it| it.0));
        let is_fast = members.iter().all(|(_, interface)| interface.megabits > Some(JUMBO_SPEED));
        if least < MIN_MTU {
            let hosts = with(least);
            Some(format!(
                "On {hosts}, {network} has an MTU of {least}. Raise it to {MIN_MTU} or more for udp and quic."
            ))
        } else if least != most {
            Some(format!(
                "On {network}, the MTU is {most} on {} and {least} on {}, so large frames are lost. \
                 Give all the same, with `ip link set DEVICE mtu N`.",
                with(most),
                with(least)
            ))
        } else {
            (is_fast && most <= 1500).then(|| {
                format!("On {network}, an MTU of 9000 in place of {most} would save CPU time, if its switches allow it.")
            })
        }
    };
    networks.into_iter().filter_map(judge).collect()
}

fn links(worked: &[(&str, &[Measurement])]) -> Vec<String> {
    // Every transport would report the same faulty link, so one sentence is kept for each pair.
    let mut advice = BTreeMap::new();
    for &(name, pairs) in worked.iter().rev() {
        let usual = medians(pairs).1;
        for Measurement { from, to, bytes_per_second: rate, bytes, retransmits, .. } in pairs {
            let symptom = if *retransmits > bytes / BYTES_PER_LOSS + 10 {
                format!("{name} sent {retransmits} packets again in {}", ByteSize(*bytes))
            } else if rate * CLEARLY < usual {
                format!("{name} moves {}, and elsewhere {}", gigabits(*rate), gigabits(usual))
            } else {
                continue;
            };
            let cure = "Check their load, cables and ports (`ethtool -S`, `ip -s link`).";
            advice.insert((from, to), format!("From {from} to {to}, {symptom}. {cure}"));
        }
    }
    advice.into_values().collect()
}

fn transports(trials: &[Trial], worked: &[(&str, &[Measurement])]) -> Vec<String> {
    let mut advice = Vec::new();
    let trial = |name| trials.iter().find(|trial| trial.name == name).map(|trial| &trial.result);
    if let Some(Ok(pairs)) = trial("udp")
        && pairs.iter().any(|pair| pair.transport != "udp")
    {
        advice.push(
            "udp works without io_uring, which needs Linux 6.1, the sysctl \
             kernel.io_uring_disabled=0, and in a container a seccomp profile that allows it."
                .into(),
        );
    }
    let default = worked.iter().find(|(name, _)| *name == AUTO).map(|(_, pairs)| *pairs);
    let is_better = |pairs: &[Measurement]| {
        let Some(default) = default else { return matches!(trial(AUTO), Some(Err(_))) };
        let ((latency, rate), (usual_latency, usual_rate)) = (medians(pairs), medians(default));
        let gains = [usual_latency.div_duration_f64(latency), rate / usual_rate];
        pairs[0].transport != default[0].transport
            && gains.iter().any(|&gain| gain > CLEARLY)
            && gains.iter().all(|&gain| gain > 0.9)
    };
    if let Some((name, _)) = worked.iter().find(|(_, pairs)| is_better(pairs)) {
        advice.push(format!("{name} did better than the default here. Try `--transport {name}`."));
    }
    advice
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// With the limits that Linux has by default, and `megabits` on its one network.
    fn host(number: u8, megabits: u64) -> Facts {
        let interface = |name: &str, ip: [u8; 4], mtu| Interface {
            name: name.into(),
            ip: ip.into(),
            prefix: 24,
            mtu: Some(mtu),
            megabits: Some(megabits),
            queues: Vec::new(),
            ignores_udp_ports: false,
        };
        let bridge = interface("docker0", [172, 17, 0, 1], 1400 + u64::from(number));
        Facts {
            host: format!("node{number}"),
            descriptors: Some(524_288),
            locked_memory: Some(8 << 20),
            udp_buffer: Some(212_992),
            tcp_buffer: Some(4 << 20),
            interfaces: vec![interface("eth0", [10, 0, 0, number], 1500), bridge],
            ..Facts::default()
        }
    }

    fn trial(name: &str, rates: &[f64]) -> Trial {
        let pair = |(at, &bytes_per_second)| Measurement {
            from: format!("node{}", 2 * at),
            to: format!("node{}", 2 * at + 1),
            transport: name.replace(AUTO, "tcp"),
            latency: Duration::from_micros(20),
            bytes_per_second,
            ..Measurement::default()
        };
        Trial { name: name.into(), result: Ok(rates.iter().enumerate().map(pair).collect()) }
    }

    #[test]
    fn of_linuxs_defaults_only_the_udp_buffer_is_short_at_a_gigabit() {
        let trials = [trial(AUTO, &[118e6]), trial("udp", &[117e6])];
        let advice = give(&[host(1, 1000), host(2, 1000)], &trials);
        assert!(advice.len() == 1 && advice[0].contains("limited to 208.0 KiB"), "{advice:?}");

        let mut fast = [host(1, 100_000), host(2, 100_000)];
        fast[1].rdma_devices.push("mlx5_0".into());
        let advice = give(&fast, &trials).join("\n");
        for part in
            ["On node2, a process may lock 8.0 MiB", "rmem_max=16777216", "tcp_rmem", "9000"]
        {
            assert!(advice.contains(part), "{part}: {advice}");
        }
    }

    #[test]
    fn one_slow_pair_and_a_better_transport_are_named() {
        let trials = [trial(AUTO, &[50e6, 50e6, 12e6]), trial("udp", &[118e6; 3])];
        let tuned = [1, 2].map(|at| Facts { udp_buffer: Some(WANTED_BUFFER), ..host(at, 1000) });
        let advice = give(&tuned, &trials);
        assert!(advice[0].starts_with("From node4 to node5, auto moves 0.10 Gbit/s"), "{advice:?}");
        assert!(advice[1].contains("--transport udp") && advice.len() == 2, "{advice:?}");
    }
}
