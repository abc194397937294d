//! The test cluster of `benches/testbed`: a network namespace for each host. It needs root.
//!
//! Hosts count from 1, and host `n` is 10.77.0.`n`. Launchers run on the first.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::needs::{is_root, skip};
use crate::output::{Result, output_of};
use crate::process::{RANKWIRE, finish};

pub const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/testbed");

#[derive(Clone, Copy, PartialEq)]
pub struct Topology {
    pub hosts: usize,
    /// Whether links are limited to 1 Gbit.
    pub is_shaped: bool,
    pub loss_per_mille: u32,
    /// Whether the switch has only 128 KiB for each port.
    pub has_small_buffers: bool,
    /// The rate of each host's `eth1`, as `tc` spells it, or `none`. Host `n` is 10.88.0.`n` there.
    pub second_link: Option<&'static str>,
    /// Whether hosts have a distribution's defaults: 208 KiB socket buffers, a `somaxconn` of 128, and `pfifo_fast`.
    pub is_stock: bool,
}

impl Topology {
    pub fn unshaped(hosts: usize) -> Self {
        Self {
            hosts,
            is_shaped: false,
            loss_per_mille: 0,
            has_small_buffers: false,
            second_link: None,
            is_stock: false,
        }
    }

    pub fn gigabit(hosts: usize) -> Self {
        Self { is_shaped: true, ..Self::unshaped(hosts) }
    }

    pub fn cheap_switch(hosts: usize) -> Self {
        Self { has_small_buffers: true, ..Self::gigabit(hosts) }
    }

    pub fn losing(self, loss_per_mille: u32) -> Self {
        Self { loss_per_mille, ..self }
    }

    pub fn with_second_link(self, rate: &'static str) -> Self {
        Self { second_link: Some(rate), ..self }
    }

    pub fn stock(self) -> Self {
        Self { is_stock: true, ..self }
    }
}

/// The addresses of the first `hosts` hosts, between commas.
pub fn addresses(hosts: usize) -> String {
    Vec::from_iter((1..=hosts).map(|host| format!("10.77.0.{host}"))).join(",")
}

/// Finds a counter in the text of `/proc/net/snmp` or `/proc/net/netstat`.
pub fn kernel_counter(table: &str, group: &str, name: &str) -> Option<u64> {
    let mut lines =
        table.lines().filter(|line| line.starts_with(group)).map(|line| line.split(' '));
    let (names, values) = (lines.next()?, lines.next()?);
    names.zip(values).find(|(known, _)| *known == name)?.1.parse().ok()
}

/// It goes away with its processes when it is dropped, or when this process ends in any way.
pub struct Cluster {
    name: String,
    topology: Option<Topology>,
    /// Takes the cluster down when its standard input closes.
    cleaner: Child,
}

impl Cluster {
    /// A cluster that has no hosts until it is [arranged](Self::arrange).
    pub fn new() -> Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("bed{}x{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let cleaner = Command::new("sh")
            .args(["-c", r#"read -r _; "$0" stop; "$0" down"#, TESTBED])
            .env("TESTBED", &name)
            .stdin(Stdio::piped())
            // `ip` complains about namespaces that other tests remove while it lists them.
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { name, topology: None, cleaner })
    }

    /// A cluster for a test, which is skipped if there can be none.
    #[track_caller]
    pub fn up(topology: Topology) -> Option<Self> {
        let mut cluster = is_root().then(|| Self::new().unwrap())?;
        if let Err(error) = cluster.arrange(topology) {
            skip(&format!("a cluster, but {error}"));
            return None;
        }
        Some(cluster)
    }

    /// Builds the cluster anew, unless it already has this topology.
    pub fn arrange(&mut self, topology: Topology) -> Result<()> {
        if self.topology.replace(topology) != Some(topology) {
            let Topology { hosts, is_shaped, loss_per_mille, has_small_buffers, .. } = topology;
            let rate = if is_shaped { "1gbit" } else { "none" };
            let mut up = self.within(60.0, &format!("up {hosts} {rate} {loss_per_mille}"));
            up.envs(topology.second_link.map(|rate| ("SECOND_LINK", rate)));
            up.envs(topology.is_stock.then_some(("STOCK", "1")));
            output_of(up.envs(has_small_buffers.then_some(("PORT_BUFFER", "128kb")))).map_err(
                |error| {
                    format!("the test cluster needs root, iproute2, nftables and ethtool: {error}")
                },
            )?;
        }
        Ok(())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("TESTBED", &self.name).stdin(Stdio::null());
        command
    }

    /// `testbed LINE`.
    pub fn testbed(&self, line: &str) -> Command {
        let mut command = self.command(TESTBED);
        command.args(line.split_whitespace());
        command
    }

    /// The same, for at most `seconds`.
    pub fn within(&self, seconds: f64, line: &str) -> Command {
        let mut command = self.command("timeout");
        command.args(["-k", "1", &seconds.to_string(), TESTBED]).args(line.split_whitespace());
        command
    }

    /// Runs a script on each of `hosts`, with its number in `$n`. The switch's namespace is
    /// `$TESTBED-switch`.
    #[track_caller]
    pub fn configure(&self, hosts: &[u8], script: &str) {
        for host in hosts {
            let mut shell = self.testbed(&format!("exec {host} sh -ec"));
            finish(shell.arg(script).env("n", host.to_string())).lines();
        }
    }

    pub fn stop_all_processes(&self) -> Result<()> {
        output_of(&mut self.testbed("stop")).map(drop)
    }

    pub fn bytes_sent_by_first_host(&self) -> Result<u64> {
        let mut read = self.testbed("exec 1 sh -c");
        let counts = output_of(read.arg("cat /sys/class/net/eth*/statistics/tx_bytes"))?;
        counts.lines().map(|count| Ok(count.parse::<u64>()?)).sum()
    }

    /// How many datagrams have found a UDP socket of the first host full.
    pub fn overflows_at_first_host(&self) -> Result<u64> {
        let table = output_of(&mut self.testbed("exec 1 cat /proc/net/snmp"))?;
        Ok(kernel_counter(&table, "Udp:", "RcvbufErrors")
            .ok_or("the kernel counts no overflows")?)
    }

    /// A remote shell that passes on no variables, as ssh doesn't.
    pub fn rsh(&self) -> String {
        let bed = format!("TESTBED={}", self.name);
        let path = format!("PATH={}", env::var("PATH").unwrap());
        shlex::try_join(["env", "-i", "-C", "/", &bed, &path, TESTBED, "rsh"]).unwrap()
    }

    /// `rankwire run --rsh RSH OPTIONS`.
    pub fn launch(&self, rsh: &str, options: &str) -> Command {
        let mut command = self.testbed("exec 1");
        command.args([*RANKWIRE, "run", "--rsh", rsh]).args(options.split(' '));
        command
    }

    /// A job of `size` ranks on `hosts`.
    pub fn run(&self, size: usize, hosts: &[u8], program: &[String]) -> Command {
        self.run_through(&self.rsh(), size, hosts, program)
    }

    pub fn run_through(&self, rsh: &str, size: usize, hosts: &[u8], program: &[String]) -> Command {
        let hosts = Vec::from_iter(hosts.iter().map(|host| format!("10.77.0.{host}")));
        let mut command = self.launch(rsh, &format!("-n {size} --hosts {}", hosts.join(",")));
        command.args(program);
        command
    }

    /// `rankwire SUBCOMMAND` over all hosts. Their remote shell runs under `wrapper`.
    pub fn on_all_hosts(&self, subcommand: &str, wrapper: &[&str]) -> Command {
        let rsh = shlex::try_join(wrapper.iter().copied().chain([TESTBED, "rsh"])).unwrap();
        let hosts = addresses(self.topology.map_or(0, |topology| topology.hosts));
        let mut command = self.testbed("exec 1");
        command.args([*RANKWIRE, subcommand, "--hosts", &hosts, "--rsh", &rsh]);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes the cleaner's standard input first.
        _ = self.cleaner.wait();
    }
}
