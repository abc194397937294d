//! The signals that ask a launcher or an agent to end its job.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::system::process::ignores;

/// The default catches nothing.
#[derive(Default)]
pub(super) struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    /// Catches those that this process does not ignore, so that `nohup` keeps working.
    pub fn catch() -> io::Result<Self> {
        let listen = |signal: Signal| {
            unix::signal(SignalKind::from_raw(signal.as_raw()))
                .map(|stream| (signal, stream))
                .map_err(|error| io::Error::other(format!("cannot catch signals: {error}")))
        };
        if ignores(Signal::CHILD) {
            // The kernel would discard the children's statuses.
            drop(listen(Signal::CHILD)?);
        }
        let wanted = [Signal::INT, Signal::TERM, Signal::HUP];
        wanted
            .into_iter()
            .filter(|&signal| !ignores(signal))
            .map(listen)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
