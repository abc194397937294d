//! What Linux says of a network interface: the NIC under it, its speed, and how near that is.

use std::fs;
use std::path::{Path, PathBuf};

use crate::system::cores::Cpu;

/// `ARPHRD_ETHER`.
const ETHERNET: u32 = 1;

/// The kernel's description of the host. Other systems have none, and so no NICs.
pub(super) struct Sysfs<'a>(pub &'a Path);

impl Sysfs<'_> {
    pub fn of_this_host() -> Self {
        Self(Path::new("/sys"))
    }

    fn path(&self, interface: &str, file: &str) -> PathBuf {
        // An alias such as `eth0:1` is only a label on an address.
        let device = interface.split(':').next().unwrap_or(interface);
        self.0.join("class/net").join(device).join(file)
    }

    fn number(&self, interface: &str, file: &str) -> Option<u32> {
        fs::read_to_string(self.path(interface, file)).ok()?.trim().parse().ok()
    }

    /// In Mbit/s, or zero if the driver doesn't say. A virtual device's figure means nothing.
    pub fn speed(&self, interface: &str) -> u32 {
        self.number(interface, "speed").unwrap_or(0)
    }

    /// The interface itself if it is a NIC, and the first NIC under a bond, bridge or VLAN.
    pub fn nic(&self, interface: &str) -> Option<String> {
        if self.path(interface, "device").exists() {
            return interface.split(':').next().map(String::from);
        }
        names(&self.path(interface, ""), "lower_").filter_map(|lower| self.nic(&lower)).min()
    }

    pub fn is_wireless(&self, interface: &str) -> bool {
        self.path(interface, "wireless").exists()
    }

    /// Whether it is a plain Ethernet port, such as a container is given, and no bridge or tunnel.
    pub fn is_port(&self, interface: &str) -> bool {
        self.number(interface, "type") == Some(ETHERNET)
            && !["bridge", "tun_flags"].iter().any(|file| self.path(interface, file).exists())
    }

    /// The NUMA distance from a NIC to the nearest of these CPUs.
    pub fn distance(&self, nic: &str, cpus: &[Cpu]) -> Option<u32> {
        let (folder, home) =
            (self.0.join("devices/system/node"), self.number(nic, "device/numa_node")?);
        let mut nodes: Vec<u32> = names(&folder, "node").filter_map(|id| id.parse().ok()).collect();
        nodes.sort_unstable();
        let distances = fs::read_to_string(folder.join(format!("node{home}/distance"))).ok()?;
        let is_ours = |node: u32| {
            let mut its = names(&folder.join(format!("node{node}")), "cpu");
            its.any(|cpu| cpu.parse().is_ok_and(|cpu| cpus.contains(&cpu)))
        };
        let near = nodes.into_iter().zip(distances.split_whitespace()).filter(|it| is_ours(it.0));
        near.filter_map(|(_, distance)| distance.parse().ok()).min()
    }
}

/// What follows `prefix` in the names of a folder's entries.
fn names(folder: &Path, prefix: &'static str) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| Some(entry.file_name().to_str()?.strip_prefix(prefix)?.into()))
}
