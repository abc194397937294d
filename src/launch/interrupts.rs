//! The signals that ask a launcher or an agent to end its job.

use std::io;

use rustix::process::Signal;

use crate::system::signals::{Catcher, ignores};

/// The default catches nothing.
#[derive(Default)]
pub(super) struct Interrupts {
    caught: Catcher,
    /// While `SIGCHLD` is ignored, the kernel discards the children's statuses.
    _children: Catcher,
}

impl Interrupts {
    /// Catches those that this process does not ignore, so that `nohup` keeps working.
    pub fn catch() -> io::Result<Self> {
        let wanted = [Signal::INT, Signal::TERM, Signal::HUP];
        Ok(Self {
            caught: Catcher::new(wanted.into_iter().filter(|&signal| !ignores(signal)))?,
            _children: Catcher::new(Some(Signal::CHILD).filter(|&signal| ignores(signal)))?,
        })
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Signal {
        self.caught.next().await
    }
}
