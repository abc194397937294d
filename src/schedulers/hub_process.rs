//! The control hub as a child process of rank 0, which it outlives if it must.
//!
//! One socket, the lifeline, joins the two. It carries the orders and the hub's port, and closes
//! when rank 0 has left the job. The hub ends once no other rank needs it either.
//!
//! A container or a batch step takes its stray processes with it when it ends. So a rank 0 that
//! exits successfully first waits for the hub to end.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::early;
use super::hub_main::{Opened, Orders};
use crate::control::wire::{MAX_FRAME, frame, read_frame};

/// Rank 0's end, for as long as it is connected to the hub. A process joins one job.
static LIFELINE: Mutex<Option<UnixStream>> = Mutex::new(None);
static DISCONNECTED: Condvar = Condvar::new();

fn lifeline() -> MutexGuard<'static, Option<UnixStream>> {
    LIFELINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it tells the hub that rank 0 has left.
pub(super) struct HubProcess(Option<Child>);

impl HubProcess {
    /// Returns the hub's port too.
    pub fn start(orders: &Orders, timeout: Duration) -> io::Result<(Self, u16)> {
        let start = || {
            let (mut ours, theirs) = UnixStream::pair()?;
            let child = (early::hub_command()?.arg0("rankwire-hub"))
                .stdin(OwnedFd::from(theirs))
                .stderr(Stdio::null())
                .spawn()?;
            let hub = Self(Some(child));
            ours.set_read_timeout(Some(timeout))?;
            ours.set_write_timeout(Some(timeout))?;
            ours.write_all(&frame(orders))?;
            let opened: Opened =
                read_frame(&ours, MAX_FRAME).map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => io::Error::other("it ended at once"),
                    _ => error,
                })?;
            let port = opened.map_err(io::Error::other)?;
            *lifeline() = Some(ours);
            io::Result::Ok((hub, port))
        };
        start().map_err(|error| {
            io::Error::other(format!("rank 0 cannot run its program again as the hub: {error}"))
        })
    }
}

impl Drop for HubProcess {
    fn drop(&mut self) {
        lifeline().take();
        DISCONNECTED.notify_all();
        if let Some(mut child) = self.0.take() {
            // Leaves no zombie in a program that goes on.
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}

/// In rank 0, waits until the hub has ended or is lost. Elsewhere it returns at once.
pub(crate) fn wait_for_hub() {
    let lifeline = lifeline();
    if let Some(stream) = &*lifeline {
        let _ = stream.shutdown(Shutdown::Write);
    }
    drop(DISCONNECTED.wait_while(lifeline, |lifeline| lifeline.is_some()));
}
