//! How a network interface queues what it sends, and spreads what it receives.
//!
//! Both come from the tools that would change them. Where a tool is missing, nothing is known.

use std::process::Command;
use std::{env, fs};

use serde::{Deserialize, Serialize};

/// A queueing discipline that holds packets itself, and has none below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub kind: String,
    pub handle: String,
    /// `None` at the root.
    pub parent: Option<String>,
}

/// An ordinary user's path often lacks the `sbin` folders.
fn output_of(tool: &str, arguments: &[&str]) -> Option<String> {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let output = Command::new(tool).args(arguments).env("PATH", path).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn queues(interface: &str) -> Vec<Queue> {
    let listed = output_of("tc", &["-json", "qdisc", "show", "dev", interface]);
    leaves(listed.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

fn leaves(all: Vec<Queue>) -> Vec<Queue> {
    let is_leaf = |queue: &&Queue| {
        let is_child =
            |it: &Queue| it.parent.as_ref().is_some_and(|at| at.starts_with(&queue.handle));
        !["mq", "mqprio", "ingress", "clsact"].contains(&&*queue.kind) && !all.iter().any(is_child)
    };
    all.iter().filter(is_leaf).cloned().collect()
}

/// Whether it has several receive queues, and picks one for this `flow`, `udp4` or `udp6`, by the
/// addresses alone.
pub fn ignores_ports(interface: &str, flow: &str) -> bool {
    let is_known = |fields: &String| fields.contains("IP SA") && !fields.contains("L4 bytes");
    fs::exists(format!("/sys/class/net/{interface}/queues/rx-1")).unwrap_or(false)
        && output_of("ethtool", &["-n", interface, "rx-flow-hash", flow])
            .as_ref()
            .is_some_and(is_known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_disciplines_that_hold_packets_count() {
        let kinds = |json| {
            Vec::from_iter(
                leaves(serde_json::from_str(json).unwrap()).into_iter().map(|it| it.kind),
            )
        };
        let several = r#"[{"kind":"mq","handle":"0:","root":true},
            {"kind":"pfifo_fast","handle":"0:","parent":":1"},
            {"kind":"clsact","handle":"ffff:","parent":"ffff:fff1"}]"#;
        assert_eq!(kinds(several), ["pfifo_fast"]);
        let shaped = r#"[{"kind":"tbf","handle":"1:","root":true},
            {"kind":"fq_codel","handle":"8001:","parent":"1:1"}]"#;
        assert_eq!(kinds(shaped), ["fq_codel"]);
    }
}
