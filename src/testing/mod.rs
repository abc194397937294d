//! Runs a test's body in several real processes, under `cargo test` or nextest.
//!
//! [`#[rankwire::test]`](crate::test) covers most tests. [`Ranks`] is the same as a call, which one
//! test may make many times:
//!
//! ```no_run
//! use rankwire::testing::{Ranks, TRANSPORTS};
//!
//! # /*
//! #[test]
//! # */
//! fn barriers_complete() {
//!     for transport in TRANSPORTS {
//!         Ranks::new(3).transport(transport).run(|world| world.barrier().wait());
//!     }
//! }
//! ```
//!
//! Each rank is the test's own executable, running that one test up to that one call. So code
//! before the call runs in every rank too, and must come to the same calls in the same order. Pass
//! what differs from run to run, such as a temporary folder, with [`Ranks::env`].

mod ending;
mod rank;
#[doc(hidden)]
pub mod stand_in;

use std::cell::Cell;
use std::ffi::OsString;
use std::process::Termination;
use std::time::Duration;
use std::{env, thread};

use crate::Communicator;
use crate::launch::{Job, Mode};
pub use crate::settings::transports::NAMED as TRANSPORTS;
use crate::system::variables;
pub use ending::Ending;

/// A job for a test. Call its methods on the thread of a plain `#[test]` function.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ranks {
    size: usize,
    deadline: Duration,
    env: Vec<(OsString, OsString)>,
}

impl Ranks {
    /// A job of `size` ranks.
    pub fn new(size: usize) -> Self {
        Self { size, deadline: Duration::from_secs(60), env: Vec::new() }
    }

    /// How long the job may take before it is killed and the test fails. The default is a minute.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Uses the named transport.
    pub fn transport(self, name: &str) -> Self {
        self.env("RANKWIRE_TRANSPORT", name)
    }

    /// Sets a variable, such as a [setting](crate::Settings), in every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs `body` in every rank, then shuts down. The body returns `()` or a `Result`.
    ///
    /// # Panics
    ///
    /// If a rank panics, fails or dies, with the first cause. If the deadline passes, with the ranks
    /// that were still running.
    #[track_caller]
    pub fn run<T: Termination>(&self, body: impl FnOnce(Communicator) -> T) {
        self.launch(false, || rank::run_and_shut_down(body));
    }

    /// Like [`run`](Self::run), for a body that runs on a multi-threaded tokio runtime.
    #[track_caller]
    pub fn run_async<F: Future<Output: Termination>>(&self, body: impl FnOnce(Communicator) -> F) {
        self.run(|world| {
            let runtime = tokio::runtime::Runtime::new().expect("cannot start a tokio runtime");
            runtime.block_on(async { body(world).await })
        });
    }

    /// Runs `body` as the `main` of every rank, and gives `check` each rank's ending.
    ///
    /// This is for testing failures: nothing shuts down after the body, a rank that fails does not
    /// fail the test, and the others run on. `check` runs only in the test's own process.
    ///
    /// ```no_run
    /// rankwire::testing::Ranks::new(2).observe(
    ///     |world| match world.rank() {
    ///         0 => world.barrier().wait(),
    ///         _ => std::process::exit(3),
    ///     },
    ///     |endings| {
    ///         assert_eq!(endings[1].code(), Some(3));
    ///         assert!(endings[0].stderr().contains("rank 1"));
    ///     },
    /// );
    /// ```
    ///
    /// # Panics
    ///
    /// If the deadline passes.
    #[track_caller]
    pub fn observe<T: Termination>(
        &self,
        body: impl FnOnce(Communicator) -> T,
        check: impl FnOnce(&[Ending]),
    ) {
        if let Some(endings) = self.launch(true, || rank::run_as_main(body)) {
            check(&endings);
        }
    }

    /// In the test's own process, runs the job. In a rank of this call, runs `rank` and exits. In a
    /// rank of a later call, does nothing.
    #[track_caller]
    fn launch(&self, keep_going: bool, rank: impl FnOnce() -> i32) -> Option<Vec<Ending>> {
        thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
        let call = CALLS.replace(CALLS.get() + 1);
        if let Ok(wanted) = env::var(variables::TEST_CALL) {
            let wanted = wanted.parse().unwrap_or(0);
            assert!(call <= wanted, "a rank cannot start ranks of its own");
            if call == wanted {
                std::process::exit(rank());
            }
            return None;
        }

        let report = match self.job(call).run_as(Mode::Test { deadline: self.deadline, keep_going })
        {
            Ok(report) => report,
            Err(error) => panic!("{error}"),
        };
        let stray = report.ranks.iter().position(|rank| !rank.joined);
        let endings: Vec<_> = report.ranks.into_iter().map(Ending::new).collect();
        endings.iter().enumerate().for_each(|(rank, ending)| ending.replay(rank));

        let job = self.describe();
        if let Some(running) = report.overdue {
            let deadline = humantime::format_duration(self.deadline);
            panic!("{job}: the deadline of {deadline} passed with {running}");
        }
        match (report.failure, stray) {
            (Some(failure), _) if !keep_going || stray.is_some() => {
                let words =
                    failure.rank.map(|rank| endings[rank].stderr_tail()).unwrap_or_default();
                panic!("{job}: {}{words}", failure.cause);
            }
            (_, Some(rank)) => panic!(
                "{job}: rank {rank} never came to this call; make it on the test's own thread, \
                 and whatever the environment"
            ),
            _ => Some(endings),
        }
    }

    #[track_caller]
    fn job(&self, call: usize) -> Job {
        // The standard test runner names each test's thread after the test.
        let thread = thread::current();
        let Some(test) = thread.name().filter(|&name| name != "main") else {
            panic!("ranks can be started only on the thread of a #[test] function");
        };
        let program = env::current_exe().expect("cannot find the test's executable");
        let job = Job::new(program, self.size)
            .args([
                test,
                "--exact",
                "--include-ignored",
                "--nocapture",
                "--quiet",
                "--test-threads=1",
            ])
            .env(variables::TEST_CALL, call.to_string());
        self.env.iter().fold(job, |job, (name, value)| job.env(name, value))
    }

    /// Tells one of a test's jobs from the others.
    fn describe(&self) -> String {
        let variables = self
            .env
            .iter()
            .map(|(name, value)| format!(", {}={}", name.display(), value.display()));
        format!("a job of {}{}", self.size, variables.collect::<String>())
    }
}
