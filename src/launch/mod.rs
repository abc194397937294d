//! Starting a job from a program of your own, as `rankwire run` does.
//!
//! ```
//! use rankwire::launch::Job;
//!
//! let outcome = Job::new("sh", 3).args(["-c", "exit $((RANKWIRE_RANK == 2 ? 7 : 0))"]).run()?;
//! assert_eq!(outcome.exit_code(), 7);
//! assert!(outcome.failure().is_some_and(|cause| cause.starts_with("rank 2")));
//! # Ok::<(), std::io::Error>(())
//! ```

mod agent;
mod children;
mod decoy;
mod environment;
mod hosts;
mod input;
mod interrupts;
mod limits;
mod options;
mod output;
mod program;
mod remote;
mod staging;
mod supervisor;
mod work;

use std::ffi::OsString;
use std::io::{self, Write};
use std::{process, thread};

pub use crate::system::cores::Binding;
pub use agent::serve_agent;
pub(crate) use supervisor::{Mode, RankReport, Report};

/// One program or several, and where to run their ranks.
///
/// Each rank gets `RANKWIRE_RANK`, `RANKWIRE_SIZE`, `RANKWIRE_LOCAL_RANK`, `RANKWIRE_LOCAL_SIZE` and
/// an even share of its host's cores. Rank 0 gets this process's input, and the ranks' lines reach its
/// output whole.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    programs: Vec<program::Program>,
    env: Vec<(OsString, OsString)>,
    hosts: hosts::Hosts,
    rsh: Vec<OsString>,
    agent: Vec<OsString>,
    options: options::Options,
    limits: limits::Limits,
}

fn words(words: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<OsString> {
    words.into_iter().map(Into::into).collect()
}

impl Job {
    /// A job of `ranks` processes of `program`, on this host.
    pub fn new(program: impl Into<OsString>, ranks: usize) -> Self {
        let job = Self {
            programs: Vec::new(),
            env: Vec::new(),
            hosts: hosts::Hosts::Even(Vec::new()),
            rsh: words(["ssh"]),
            agent: words(["rankwire", "agent"]),
            options: options::Options::default(),
            limits: limits::Limits::default(),
        };
        job.and(program, ranks)
    }

    /// Sets a variable in every rank. Ranks on this host inherit the rest of the environment, and
    /// those on other hosts its `RANKWIRE_*` settings, or [more](Self::forward_env).
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        let name = name.into();
        self.env.retain(|(earlier, _)| *earlier != name);
        self.env.push((name, value.into()));
        self
    }

    /// Spreads the ranks evenly over these hosts, in blocks. A host named twice gets two shares.
    pub fn hosts(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.hosts = hosts::Hosts::Even(hosts.into_iter().map(Into::into).collect());
        self
    }

    /// Runs each rank on the host at its place in this list, which must have one for every rank.
    pub fn host_of_each(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.hosts = hosts::Hosts::ByRank(hosts.into_iter().map(Into::into).collect());
        self
    }

    /// The command that reaches another host, `ssh` by default. It is given the host and a line for
    /// that host's shell.
    pub fn rsh(mut self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.rsh = words(command);
        self
    }

    /// The command that calls [`serve_agent`] on another host, `rankwire agent` by default.
    pub fn agent(mut self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.agent = words(command);
        self
    }

    /// Runs the job, and blocks until no rank is left.
    ///
    /// When a rank fails, the others have two seconds to end before they are killed. Those that had
    /// already left the job may run to their end. During the call, `SIGINT`, `SIGTERM` and `SIGHUP`
    /// end the job and not this process: they are passed on, and all ranks have two seconds, or after
    /// `SIGTERM` their [grace](Self::grace). `SIGUSR1` and `SIGUSR2` reach the ranks that catch them.
    ///
    /// # Errors
    ///
    /// If the job is ill described, or this process lacks the means to launch it. What goes wrong
    /// with a rank or a host is in the [`Outcome`].
    pub fn run(&self) -> io::Result<Outcome> {
        let Report { failure, interrupt, .. } = self.run_as(Mode::Command)?;
        Ok(Outcome {
            failure: failure.map(|failure| (failure.cause, failure.exit_code)),
            interrupt,
        })
    }

    pub(crate) fn run_as(&self, mode: Mode) -> io::Result<Report> {
        on_own_runtime(|| supervisor::supervise(self, mode))
    }
}

/// Runs a future on a thread of its own, since the caller may be inside another runtime. Children
/// are signalled when that thread ends.
fn on_own_runtime<T: Send, F: Future<Output = io::Result<T>>>(
    start: impl FnOnce() -> F + Send,
) -> io::Result<T> {
    let unable = |error| io::Error::other(format!("cannot start the launcher: {error}"));
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(unable)?.block_on(start())
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("rankwire-launch".into()).spawn_scoped(scope, run);
        thread.map_err(unable)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// How a job ended.
#[derive(Clone, Debug)]
#[must_use = "the job may have failed"]
pub struct Outcome {
    failure: Option<(String, u8)>,
    interrupt: Option<i32>,
}

impl Outcome {
    /// The first thing that went wrong, such as "rank 3 (node2) was killed by SIGKILL".
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(cause, _)| cause.as_str())
    }

    /// Zero on success. Otherwise the failed rank's status, 128 plus its signal, or 1.
    pub fn exit_code(&self) -> u8 {
        self.failure.as_ref().map_or(0, |&(_, code)| code)
    }

    /// Prints the failure, if any, and ends this process as the job ended.
    pub fn exit(self) -> ! {
        if let Some(cause) = self.failure() {
            let _ = writeln!(io::stderr(), "rankwire: {cause}");
        }
        if let Some(signal) = self.interrupt {
            // A shell stops its loop or script only if the child died of the signal.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        process::exit(self.exit_code().into())
    }
}
