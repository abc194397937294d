//! How one rank of a test ended, and what it printed.

use crate::Rank;
use crate::control::wire::End;
use crate::launch::RankReport;

/// What the test runner prints in each rank before the test starts.
const RUNNER_BANNER: &str = "\nrunning 1 test\n";

/// How a rank's process ended, and what it printed. Of more than 16 MiB, only the end is kept.
#[derive(Clone, Debug)]
pub struct Ending {
    end: End,
    stdout: String,
    stderr: String,
}

impl Ending {
    pub(super) fn new(report: RankReport) -> Self {
        let [stdout, stderr] =
            report.output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { end: report.end, stdout: stdout.replacen(RUNNER_BANNER, "", 1), stderr }
    }

    /// Whether it exited with status 0.
    pub fn success(&self) -> bool {
        self.code() == Some(0)
    }

    /// Its exit status, if it exited: 1 after an `Err`, and 101 after a panic.
    pub fn code(&self) -> Option<i32> {
        match self.end {
            End::Code(code) => Some(code),
            _ => None,
        }
    }

    /// The signal that killed it, if one did.
    pub fn signal(&self) -> Option<i32> {
        match self.end {
            End::Signal(signal) => Some(signal),
            _ => None,
        }
    }

    /// Its standard output.
    pub fn stdout(&self) -> &str {
        &self.stdout
    }

    /// Its standard error.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// Prints the rank's output as the test's own, which the runner shows or hides as usual.
    pub(super) fn replay(&self, rank: Rank) {
        self.stdout.lines().for_each(|line| println!("[rank {rank}] {line}"));
        self.stderr.lines().for_each(|line| eprintln!("[rank {rank}] {line}"));
    }

    /// The end of its errors, unless it panicked and the cause has them already.
    pub(super) fn stderr_tail(&self) -> String {
        const LINES: usize = 10;
        if self.code() == Some(101) {
            return String::new();
        }
        let skipped = self.stderr.lines().count().saturating_sub(LINES);
        self.stderr.lines().skip(skipped).flat_map(|line| ["\n  ", line]).collect()
    }
}
