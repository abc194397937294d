//! The options of a job that concern its processes: their CPUs, their output and their files.

use serde::{Deserialize, Serialize};

use super::{Binding, Job};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Options {
    pub binding: Binding,
    pub tag_output: bool,
    pub copy: bool,
}

impl Job {
    /// Chooses the CPUs of each rank.
    pub fn bind(mut self, binding: Binding) -> Self {
        self.options.binding = binding;
        self
    }

    /// Begins each line that a rank writes with its number, as in `[3] text`.
    pub fn tag_output(mut self, tag: bool) -> Self {
        self.options.tag_output = tag;
        self
    }

    /// Copies the program, and the executable of the [`agent`](Self::agent), to a temporary
    /// directory on each other host for the length of the job. Where the working directory is
    /// missing, ranks start in the remote shell's.
    pub fn copy(mut self, copy: bool) -> Self {
        self.options.copy = copy;
        self
    }
}
