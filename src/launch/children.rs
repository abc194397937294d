//! A set of child processes whose output is collected and whose endings are awaited.
//!
//! Children stay in the launcher's process group, so a terminal treats the job as one program.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Weak};

use rustix::process::Signal;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::decoy::Decoy;
use super::output::Output;
use crate::control::wire::End;
use crate::system::tree;

/// Descriptors that a child costs its parent: two pipes and a process handle.
pub(super) const DESCRIPTORS: usize = 3;

#[derive(Default)]
pub(super) struct Children {
    /// A process id is known only until it is reaped, after which it may be someone else's.
    pids: Vec<(usize, Weak<u32>)>,
    waiting: JoinSet<(usize, End)>,
    pub decoy: Decoy,
}

impl Children {
    /// `id` names the child here, and to `output`.
    pub fn spawn(
        &mut self,
        id: usize,
        mut command: Command,
        output: &mut Output,
    ) -> io::Result<()> {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let running = output.collect(id, &mut child);
        let pid = child.id().map(Arc::new);
        self.pids.extend(pid.iter().map(|pid| (id, Arc::downgrade(pid))));
        self.waiting.spawn(async move {
            let end = child.wait().await.into();
            drop((pid, running));
            (id, end)
        });
        Ok(())
    }

    /// The next child to end. Cancel safe, and pending while there is none.
    pub async fn next(&mut self) -> (usize, End) {
        tokio::select! {
            Some(ended) = self.waiting.join_next() => {
                ended.expect("waiting for a child neither panics nor is aborted")
            }
            // The roster keeps a rank's first end, so the signal is not blamed.
            caller = self.decoy.next() => {
                self.signal(Signal::KILL, |id| id == caller.rank);
                (caller.rank, End::Lost(caller.cause.into()))
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Signals the chosen ranks, and those of their descendants that the signal [is for](tree::signal).
    pub fn signal(&self, signal: Signal, chosen: impl Fn(usize) -> bool) {
        tree::signal(self.pids(chosen), signal, true);
    }

    pub fn signal_all(&self, signal: Signal) {
        self.signal(signal, |_| true);
    }

    /// Sends `SIGTERM` to the chosen remote shells and all their descendants.
    pub fn hang_up(&self, chosen: impl Fn(usize) -> bool) {
        tree::signal(self.pids(chosen), Signal::TERM, false);
    }

    fn pids(&self, chosen: impl Fn(usize) -> bool) -> impl Iterator<Item = u32> {
        let chosen = self.pids.iter().filter(move |(id, _)| chosen(*id));
        chosen.filter_map(|(_, pid)| pid.upgrade().map(|pid| *pid))
    }
}
