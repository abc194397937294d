//! The test cluster, through `benches/testbed`. It goes away with this process, however that ends.

use std::process::{Child, Command, Stdio};

use crate::model::Link;
use crate::{Result, output_of};

pub const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/testbed");

pub struct Cluster {
    name: String,
    shape: Option<(Link, usize)>,
    /// Takes the cluster down when its standard input closes.
    sweeper: Child,
}

pub fn address(host: usize) -> String {
    format!("10.77.0.{}", host + 1)
}

pub fn addresses(hosts: usize) -> String {
    (0..hosts).map(address).collect::<Vec<_>>().join(",")
}

impl Cluster {
    pub fn new() -> Result<Cluster> {
        let name = format!("compare{}", std::process::id());
        let sweeper = crate::sweeper::start(TESTBED, &name)?;
        Ok(Cluster { name, shape: None, sweeper })
    }

    fn testbed(&self, words: &[&str]) -> Result<String> {
        output_of(Command::new(TESTBED).args(words).env("TESTBED", &self.name))
    }

    pub fn arrange(&mut self, link: Link, ranks: usize) -> Result<()> {
        let (hosts, rate, loss_per_mille) = match link {
            Link::OneHost => (1, "none", "0"),
            Link::Unshaped => (ranks, "none", "0"),
            Link::Gigabit => (ranks, "1gbit", "0"),
            Link::Lossy => (ranks, "1gbit", "10"),
        };
        if self.shape.replace((link, hosts)) != Some((link, hosts)) {
            self.testbed(&["up", &hosts.to_string(), rate, loss_per_mille]).map_err(|error| {
                format!("the test cluster needs root, iproute2, nftables and ethtool: {error}")
            })?;
        }
        Ok(())
    }

    /// The start of a command that runs on a host for at most `seconds`.
    pub fn on_host(&self, host: usize, seconds: f64) -> Command {
        let mut command = Command::new("timeout");
        command.args(["-k", "1", &seconds.to_string(), TESTBED, "exec", &address(host)]);
        command.env("TESTBED", &self.name).stdin(Stdio::null());
        command
    }

    pub fn stop_all_processes(&self) -> Result<()> {
        self.testbed(&["stop"]).map(drop)
    }

    pub fn bytes_sent_by_first_host(&self) -> Result<f64> {
        Ok(self
            .testbed(&["exec", &address(0), "cat", "/sys/class/net/eth0/statistics/tx_bytes"])?
            .trim()
            .parse()?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes the sweeper's standard input first.
        _ = self.sweeper.wait();
    }
}
