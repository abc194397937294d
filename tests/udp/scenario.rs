//! Runs a test's body with one rank on each host of a test cluster of its own.
//!
//! The test's executable plays every part: it builds the cluster, then starts itself on the first
//! host as the launcher, which starts it on each host as the agent, which starts it as the rank.

use std::env;
use std::process::{self, Command, ExitCode};

use rankwire::launch::{Job, serve_agent};
use rankwire::{Communicator, Result};
use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};
use rankwire_test_support::output_of;

const PART: &str = "UDP_TEST_PART";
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

/// Ends this rank with success, whether or not it has shut down.
pub fn finish() -> ! {
    println!("rank finished");
    process::exit(0)
}

impl Scenario {
    /// Runs `body` in a job on each of the two drivers. A test may call this only once.
    pub fn run(&self, body: fn(&Communicator) -> Result<()>) {
        let test = std::thread::current().name().unwrap().to_owned();
        let program = env::current_exe().unwrap().into_os_string().into_string().unwrap();
        let this_test = [&program, &test, "--exact", "--nocapture", "--quiet"];

        if env::var_os("RANKWIRE_RANK").is_some() {
            let world = rankwire::init().wait().unwrap();
            assert!(world.transport((world.rank() + 1) % world.size()).starts_with("udp"));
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
            Err(_) => self.conduct(&this_test),
        }
    }

    fn conduct(&self, this_test: &[&str]) {
        for transport in ["udp", "udp-plain"] {
            let topology = Topology::gigabit(self.hosts).losing(self.loss_per_mille);
            let Some(cluster) = Cluster::up(topology) else { return };
            cluster.configure(&[1], self.prepare);

            let mut launcher = cluster.within(DEADLINE_SECONDS, "exec 1");
            let output = launcher.args(this_test).env(PART, transport).output().unwrap();
            let said =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success(), "over {transport}, {}: {said}", output.status);
            assert_eq!(said.matches("rank finished").count(), self.hosts, "{said}");
        }
    }
}
