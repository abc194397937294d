//! The programs of a job. Each has a block of consecutive ranks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Job, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Program {
    pub path: OsString,
    pub ranks: usize,
    pub arg0: Option<OsString>,
    pub args: Vec<OsString>,
    /// Set after the job's own.
    pub env: Vec<(OsString, OsString)>,
    pub directory: Option<OsString>,
}

impl Program {
    /// Where the launcher finds it, if its name is a path.
    pub fn located(&self) -> OsString {
        match &self.directory {
            Some(directory) if self.path.as_encoded_bytes().contains(&b'/') => {
                Path::new(directory).join(&self.path).into()
            }
            _ => self.path.clone(),
        }
    }
}

impl Job {
    /// Adds `ranks` processes of another program, which get the next ranks. `RANKWIRE_PROGRAM` tells
    /// each process the number of its program, from 0.
    ///
    /// ```
    /// use rankwire::launch::Job;
    ///
    /// let job = Job::new("true", 1).and("sh", 2).args(["-c", "[ $RANKWIRE_PROGRAM$RANKWIRE_SIZE = 13 ]"]);
    /// assert_eq!(job.run()?.exit_code(), 0);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn and(mut self, program: impl Into<OsString>, ranks: usize) -> Self {
        self.programs.push(Program { path: program.into(), ranks, ..Program::default() });
        self
    }

    /// Adds arguments to the latest program. They reach every host exactly as given.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.latest().args.extend(words(args));
        self
    }

    /// Sets a variable in the latest program's ranks only, over what [`env`](Self::env) sets.
    pub fn program_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.latest().env.push((name.into(), value.into()));
        self
    }

    /// Starts the latest program's ranks in this directory. A relative path to the program starts
    /// there too.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.latest().directory = Some(directory.into().into());
        self
    }

    pub(crate) fn arg0(mut self, arg0: Option<OsString>) -> Self {
        self.latest().arg0 = arg0;
        self
    }

    pub(super) fn size(&self) -> usize {
        self.programs.iter().map(|program| program.ranks).fold(0, usize::saturating_add)
    }

    fn latest(&mut self) -> &mut Program {
        self.programs.last_mut().expect("a job is made with a program")
    }
}
