//! Runs a test's body with one rank on each host of a test cluster of its own.
//!
//! The test's executable plays every part: it builds the cluster, then starts itself on the first
//! host as the launcher, which starts it on each host as the agent, which starts it as the rank.

use std::env;
use std::io::{self, Write};
use std::process::{self, Command, ExitCode, Stdio};

use rankwire::launch::{Job, serve_agent};
use rankwire::{Communicator, Result};

const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/testbed");
const PART: &str = "UDP_TEST_PART";
const DEADLINE_SECONDS: &str = "90";

pub struct Cluster {
    pub hosts: usize,
    pub loss_per_mille: u32,
    /// Runs before the job, as by [`shell`].
    pub prepare: &'static str,
}

/// Runs a script, in which `$TESTBED` is the cluster's name and `$0` the command that manages it.
pub fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script, TESTBED]));
}

/// Ends this rank with success, whether or not it has shut down.
pub fn finish() -> ! {
    println!("rank finished");
    process::exit(0)
}

fn run(command: &mut Command) {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&said));
}

/// Takes the cluster down when dropped.
struct Bed(String);

impl Bed {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("TESTBED", &self.0);
        command
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        let _ = self.command(TESTBED).arg("down").status();
    }
}

impl Cluster {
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
            Err(_) => self.conduct(&test, &this_test),
        }
    }

    fn conduct(&self, test: &str, this_test: &[&str]) {
        if !rustix::process::geteuid().is_root() {
            assert!(env::var("CI").as_deref() != Ok("true"), "the test cluster needs root");
            // Not `eprintln`, which the runner hides.
            return io::stderr().write_all(b"skipped: the test cluster needs root\n").unwrap();
        }
        for transport in ["udp", "udp-plain"] {
            let bed = Bed(format!("udp{}-{test}", process::id()));
            let (hosts, loss) = (self.hosts.to_string(), self.loss_per_mille.to_string());
            run(bed.command(TESTBED).args(["up", &hosts, "1gbit", &loss]));
            run(bed.command("sh").args(["-ec", self.prepare, TESTBED]));

            let mut launcher = bed.command("timeout");
            launcher.args(["-k5", DEADLINE_SECONDS, TESTBED, "exec", "1"]).args(this_test);
            let output = launcher.env(PART, transport).stdin(Stdio::null()).output().unwrap();
            let said =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success(), "over {transport}, {}: {said}", output.status);
            assert_eq!(said.matches("rank finished").count(), self.hosts, "{said}");
        }
    }
}
