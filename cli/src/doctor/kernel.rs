//! Advice on the kernel's settings that cost speed, each with the command that mends it.

use std::collections::BTreeMap;

use super::facts::{Facts, Interface};
use super::nic::Queue;
use super::sentence::{list, short_of};

/// Every rank of the largest job may call one port at once. It is the default since Linux 5.4.
const ACCEPT_QUEUE: u64 = 4096;

pub(super) fn advise(hosts: &[Facts]) -> Vec<String> {
    let mut advice = Vec::new();
    if let Some((hosts, limit)) = short_of(hosts, ACCEPT_QUEUE, |facts| facts.accept_queue) {
        advice.push(format!(
            "On {hosts}, a port holds {limit} waiting connections, so a larger job is slow to start \
             and to open its links. Run `sysctl -w net.core.somaxconn={ACCEPT_QUEUE}`."
        ));
    }
    // Hosts for which a rule has the same words share one sentence.
    let mut sentences = BTreeMap::<String, Vec<&String>>::new();
    for facts in hosts {
        let of_interfaces = facts.interfaces.iter().flat_map(|it| [queue(it), hashing(it)]);
        for sentence in [yama(facts), quota(facts)].into_iter().chain(of_interfaces).flatten() {
            let hosts = sentences.entry(sentence).or_default();
            // An interface is listed for each of its addresses.
            hosts.extend((hosts.last() != Some(&&facts.host)).then_some(&facts.host));
        }
    }
    advice.extend(sentences.into_iter().map(|(text, hosts)| format!("On {}, {text}", list(hosts))));
    advice
}

/// Under scope 1, ranks admit their launcher's processes by themselves.
fn yama(facts: &Facts) -> Option<String> {
    let cure = match facts.ptrace_scope? {
        0 | 1 => return None,
        2 => "Run `sysctl -w kernel.yama.ptrace_scope=1`.",
        _ => "Set `kernel.yama.ptrace_scope=1` in /etc/sysctl.d, and reboot.",
    };
    Some(format!(
        "Yama keeps ranks from reading each other, so large messages within a host are copied \
         twice. {cure}"
    ))
}

fn quota(facts: &Facts) -> Option<String> {
    let (granted, cpus) = facts.cpu_quota?;
    Some(format!(
        "a CPU quota grants the time of {granted} of the {cpus} CPUs, and ranks beyond that are \
         frozen in turns. Use `--ranks-per-host {granted}`, or lift it: `systemctl set-property UNIT \
         CPUQuota=`, or no CPU limit on the container."
    ))
}

/// `pfifo_fast`, which every kernel has, serves the priority lane first. Fair queues favour it too.
fn queue(Interface { name, queues, .. }: &Interface) -> Option<String> {
    let commands = queues.iter().filter_map(|Queue { kind, handle, parent }| {
        let place = match (&**kind, parent) {
            // A shaper keeps its rate, and gets the new queue below it.
            ("tbf", _) => format!("parent {handle}1"),
            ("pfifo" | "bfifo" | "pfifo_head_drop", Some(parent)) => format!("parent {parent}"),
            ("pfifo" | "bfifo" | "pfifo_head_drop", None) => "root".into(),
            _ => return None,
        };
        Some((kind, format!("tc qdisc replace dev {name} {place} pfifo_fast")))
    });
    let (kinds, commands): (Vec<_>, Vec<_>) = commands.unzip();
    Some(format!(
        "{name} sends in order of arrival ({}), so small messages wait behind large ones. Run `{}`.",
        kinds.first()?,
        commands.join("; ")
    ))
}

fn hashing(interface @ Interface { name, .. }: &Interface) -> Option<String> {
    interface.ignores_udp_ports.then(|| {
        format!(
            "{name} spreads UDP over its receive queues by address alone, so over udp or quic one \
             core receives all that a host sends. Run `ethtool -N {name} rx-flow-hash {} sdfn`.",
            interface.udp_flow()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_named_only_where_ranks_cannot_get_past_it() {
        let host = |scope: u64| Facts {
            host: format!("node{scope}"),
            ptrace_scope: Some(scope.min(3)),
            ..Facts::default()
        };
        let advice = advise(&[0, 1, 2, 3, 4].map(host));
        assert!(advice[0].starts_with("On node2, Yama") && advice[0].contains("sysctl -w"));
        assert!(advice[1].starts_with("On node3, node4, Yama") && advice[1].contains("reboot"));
        assert_eq!(advice.len(), 2);
    }
}
