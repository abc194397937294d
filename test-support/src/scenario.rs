//! Runs a test's body with one rank on each host of a test cluster of its own.
//!
//! The test's executable plays every part: it builds the cluster, then starts itself on the first
//! host as the launcher, which starts it on each host as the agent, which starts it as the rank.

use std::env;
use std::process::{self, Command, ExitCode};

use rankwire::launch::{Job, serve_agent};
use rankwire::{Communicator, Result};

use crate::cluster::{Cluster, TESTBED, Topology};
use crate::output_of;

const PART: &str = "SCENARIO_PART";
const DEADLINE_SECONDS: f64 = 90.0;

pub struct Scenario {
    pub hosts: usize,
    pub loss_per_mille: u32,
    /// A script that runs before the job. `$TESTBED` is the cluster's name.
    pub prepare: &'static str,
}

/// Runs a script, in which `$TESTBED` is the cluster's name and `$0` the command that manages it.
pub fn shell(script: &str) {
    output_of(Command::new("sh").args(["-ec", script, TESTBED])).unwrap();
}

/// One of the counters of this host's interface, such as `tx_bytes`.
pub fn interface_counter(interface: &str, name: &str) -> u64 {
    let path = format!("/sys/class/net/{interface}/statistics/{name}");
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// Ends this rank with success, whether or not it has shut down.
pub fn finish() -> ! {
    println!("rank finished");
    process::exit(0)
}

impl Scenario {
    /// Runs `body` in a job on each transport. A test may call this only once.
    pub fn run(&self, transports: &[&str], body: fn(&Communicator) -> Result<()>) {
        self.run_on(|topology| topology, &[], transports, body);
    }

    /// The same, on a cluster that differs from the usual gigabit one, and with these variables.
    pub fn run_on(
        &self,
        change: fn(Topology) -> Topology,
        settings: &[(&str, &str)],
        transports: &[&str],
        body: fn(&Communicator) -> Result<()>,
    ) {
        let test = std::thread::current().name().unwrap().to_owned();
        let program = env::current_exe().unwrap().into_os_string().into_string().unwrap();
        let this_test = [&program, &test, "--exact", "--nocapture", "--quiet"];

        if env::var_os("RANKWIRE_RANK").is_some() {
            let world = rankwire::init().wait().unwrap();
            assert!(transports.contains(&world.transport((world.rank() + 1) % world.size())));
            body(&world).unwrap();
            world.shutdown().wait().unwrap();
            finish();
        }
        match env::var(PART).as_deref() {
            Ok("agent") => process::exit((serve_agent() != ExitCode::SUCCESS).into()),
            Ok(transport) => Job::new(&program, self.hosts)
                .args(this_test[1..].iter().copied())
                .env("RANKWIRE_TRANSPORT", transport)
                .hosts((1..=self.hosts).map(|host| format!("10.77.0.{host}")))
                .rsh([TESTBED, "rsh"])
                .agent(["env", &format!("{PART}=agent")].into_iter().chain(this_test))
                .run()
                .unwrap()
                .exit(),
            Err(_) => {
                let topology = change(Topology::gigabit(self.hosts).losing(self.loss_per_mille));
                self.conduct(topology, settings, transports, &this_test)
            }
        }
    }

    fn conduct(
        &self,
        topology: Topology,
        settings: &[(&str, &str)],
        transports: &[&str],
        this_test: &[&str],
    ) {
        for transport in transports {
            let Some(cluster) = Cluster::up(topology) else { return };
            cluster.configure(&[1], self.prepare);

            let mut launcher = cluster.within(DEADLINE_SECONDS, "exec 1");
            launcher.envs(settings.iter().copied());
            let output = launcher.args(this_test).env(PART, transport).output().unwrap();
            let said =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success(), "over {transport}, {}: {said}", output.status);
            assert_eq!(said.matches("rank finished").count(), self.hosts, "{said}");
        }
    }
}

/// Around one datagram, one GSO batch, the eager limit and the window.
const SIZES: [usize; 9] = [0, 8, 1400, 1500, 9000, 32 << 10, 64 << 10, 200_001, 1 << 20];

fn payload(from: usize, to: usize, index: usize) -> Vec<u8> {
    let mut bytes = vec![0; SIZES[index % SIZES.len()]];
    fastrand::Rng::with_seed((index << 16 | from << 8 | to) as u64).fill(&mut bytes);
    bytes
}

/// Every rank sends every other `rounds` messages of each size, all at once and with one tag.
pub fn exchange(world: &Communicator, rounds: usize) -> Result<()> {
    let me = world.rank();
    let peers = || (0..world.size()).filter(move |&peer| peer != me);
    let all = || (0..rounds * SIZES.len()).flat_map(|index| peers().map(move |peer| (index, peer)));
    let sends: Vec<_> =
        all().map(|(index, to)| world.send(to, 0, payload(me, to, index))).collect();
    let receives: Vec<_> = all().map(|(_, from)| world.recv::<u8>(from, 0)).collect();
    for ((index, from), receive) in all().zip(receives) {
        assert!(receive.wait()?.data == payload(from, me, index), "message {index} of {from}");
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}

/// Shows that the loss was real. A full queue or a slow rank causes some repeats too, so this asks
/// for half of those that the loss must have caused.
pub fn assert_repeated(world: &Communicator, loss_per_mille: u32) {
    let peers = world.counters().peers.into_values();
    let (bytes, repeated) = peers.fold((0, 0), |(bytes, repeated), peer| {
        (bytes + peer.priority.bytes_sent + peer.bulk.bytes_sent, repeated + peer.retransmits)
    });
    let lost = bytes / 1500 * u64::from(loss_per_mille) / 1000;
    assert!(repeated > lost / 2, "{repeated} packets were repeated, where {lost} should be lost");
}
