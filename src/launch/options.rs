//! The options of a job that concern its processes: their CPUs, variables, output, files and end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Binding, Job};

/// What Slurm and Kubernetes leave between `SIGTERM` and `SIGKILL` by default.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Options {
    pub binding: Binding,
    pub spread: Binding,
    pub report_bindings: bool,
    pub forward_env: bool,
    pub tag_output: bool,
    pub copy: bool,
    pub grace: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            binding: Binding::default(),
            spread: Binding::None,
            report_bindings: false,
            forward_env: false,
            tag_output: false,
            copy: false,
            grace: GRACE,
        }
    }
}

impl Job {
    /// Chooses the CPUs of each rank.
    pub fn bind(mut self, binding: Binding) -> Self {
        self.options.binding = binding;
        self
    }

    /// With [`Binding::Socket`] or [`Binding::Numa`], spreads ranks that are bound to cores or threads
    /// evenly over those units. They otherwise fill a host from its first core.
    pub fn spread_over(mut self, unit: Binding) -> Self {
        self.options.spread = unit;
        self
    }

    /// Prints each rank's CPUs as it starts.
    pub fn report_bindings(mut self, report: bool) -> Self {
        self.options.report_bindings = report;
        self
    }

    /// Gives ranks on other hosts this process's environment, less what describes this host or login,
    /// such as `HOME`, `TMPDIR` and `SSH_*`.
    pub fn forward_env(mut self, forward: bool) -> Self {
        self.options.forward_env = forward;
        self
    }

    /// How long ranks have after `SIGTERM`, as for a checkpoint, before they are killed. The default is
    /// 30 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.options.grace = grace;
        self
    }

    /// Begins each line that a rank writes with its number, as in `[3] text`.
    pub fn tag_output(mut self, tag: bool) -> Self {
        self.options.tag_output = tag;
        self
    }

    /// Copies the programs, and the executable of the [`agent`](Self::agent), to a temporary
    /// directory on each other host for the length of the job. Where the working directory is
    /// missing, ranks start in the remote shell's.
    pub fn copy(mut self, copy: bool) -> Self {
        self.options.copy = copy;
        self
    }
}
