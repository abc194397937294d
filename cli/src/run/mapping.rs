//! The value of `--map-by`, in Open MPI's spelling.

use std::num::NonZeroUsize;
use std::str::FromStr;

use rankwire::launch::Binding;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mapping {
    /// Hosts take turns, a rank each.
    pub by_node: bool,
    /// Sockets or NUMA nodes, over which a host's ranks are spread.
    pub spread: Option<Binding>,
    pub ranks_per_host: Option<NonZeroUsize>,
    pub cpus_per_rank: Option<NonZeroUsize>,
    /// Those CPUs are hardware threads, and not cores.
    pub counts_threads: bool,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |text: &str| {
            text.parse().map(Some).map_err(|_| format!("{text:?} is not a number from 1 up"))
        };
        let (text, mut mapping) = (text.to_ascii_lowercase(), Self::default());
        let mut parts = text.split([':', ',']);
        match parts.next().unwrap_or_default() {
            "" | "slot" | "core" => {}
            "hwthread" => mapping.counts_threads = true,
            "node" => mapping.by_node = true,
            "socket" | "package" => mapping.spread = Some(Binding::Socket),
            "numa" => mapping.spread = Some(Binding::Numa),
            "ppr" => {
                mapping.ranks_per_host = count(parts.next().unwrap_or_default())?;
                if parts.next() != Some("node") {
                    return Err("ppr counts only by node; use --ranks-per-host, with --map-by \
                                socket or numa"
                        .into());
                }
            }
            "seq" => return Err("leave it out, since ranks follow a hostfile's lines".into()),
            _ => return Err("use slot, node, socket, numa or ppr:N:node".into()),
        }
        for modifier in parts {
            match (modifier, modifier.strip_prefix("pe=")) {
                (_, Some(number)) => mapping.cpus_per_rank = count(number)?,
                ("hwtcpus", _) => mapping.counts_threads = true,
                ("oversubscribe" | "corecpus", _) => {}
                _ => return Err(format!("{modifier} is not supported; use PE=N, or leave it out")),
            }
        }
        Ok(mapping)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_read_with_its_modifiers_or_refused() {
        let (none, two, four) = (Mapping::default(), NonZeroUsize::new(2), NonZeroUsize::new(4));
        for (text, expected) in [
            (":OVERSUBSCRIBE", none),
            ("node:PE=4", Mapping { by_node: true, cpus_per_rank: four, ..none }),
            ("ppr:2:node:pe=4", Mapping { ranks_per_host: two, cpus_per_rank: four, ..none }),
            ("Package", Mapping { spread: Some(Binding::Socket), ..none }),
        ] {
            assert_eq!(text.parse(), Ok(expected));
        }
        for text in ["ppr:2:socket", "ppr:0:node", "ppr", "l3cache", "slot:PE=x", "node:span"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}
