//! Joining a job that Rankwire's launcher did not start.
//!
//! Every way in ends at the same place, a [`Ticket`] to a control hub:
//!
//! 1. [`detect`] reads from the environment who started this process.
//! 2. The ranks learn where rank 0 listens: from an address that the user gave, or through an
//!    [`exchange`] over [`pmi`], [`pmix`] or the program's own allgather.
//! 3. Each connects as a [`client`] to rank 0's bootstrap [`server`]. That shows whether the job
//!    has several hosts, and with a [`survey`] which of rank 0's addresses they all reach.
//! 4. Rank 0 starts the hub in a process of its own ([`hub_process`]), and gives out its address.
//!
//! From then on the scheduler is not spoken to, and rank 0 is a rank like any other.

mod bootstrap;
mod client;
mod descriptors;
pub(crate) mod detect;
mod early;
pub(crate) mod exchange;
mod hub_main;
mod hub_process;
mod pmi;
mod pmix;
mod program;
mod server;
mod survey;

use std::net::Ipv4Addr;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use crate::member::Ticket;
use crate::system::limits::MAX_RANKS;
use crate::{Rank, Settings};
use bootstrap::Meeting;
use hub_process::HubProcess;
pub(crate) use hub_process::wait_for_hub;

/// How a rank finds the others.
#[derive(Debug)]
pub(crate) enum Scheduler {
    Pmi(pmi::Server),
    Pmix(pmix::Server),
    /// The place is known already.
    Meeting(Meeting),
}

/// What a rank holds for as long as it is connected to a hub that rank 0 started.
pub(crate) struct HubHandle {
    hub_host: String,
    _hub: Option<HubProcess>,
}

impl HubHandle {
    /// What the rank's operations fail with once the hub is gone.
    pub fn hub_lost(&self, cause: &io::Error) -> String {
        format!("the job's hub, which runs beside rank 0 ({}), was lost: {cause}", self.hub_host)
    }
}

impl Scheduler {
    /// The rank, and the most ranks that its job may have.
    pub fn place(&self) -> (Rank, usize) {
        match *self {
            Self::Pmi(pmi::Server { rank, size, .. })
            | Self::Meeting(Meeting { rank, size, .. }) => (rank, size),
            Self::Pmix(pmix::Server { rank, .. }) => (rank, MAX_RANKS),
        }
    }

    /// Blocks until every rank has come, or the start timeout has passed.
    pub fn admit(self, settings: &Settings) -> io::Result<(Ticket, HubHandle)> {
        let (own, timeout) = (settings.clone(), settings.start_timeout);
        let meeting = match self {
            Self::Pmi(server) => within(timeout, "PMI", move || server.arrange(&own))?,
            Self::Pmix(server) => within(timeout, "PMIx", move || server.arrange(&own))?,
            Self::Meeting(meeting) => meeting,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let admitted = runtime.block_on(async {
            if meeting.rank == 0 {
                server::serve(meeting, settings).await
            } else {
                client::join(&meeting, timeout).await
            }
        });
        // A name lookup can't be interrupted.
        runtime.shutdown_background();
        admitted
    }
}

/// Where a job on one host listens.
const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// Limits an exchange that blocks for as long as any rank stays away. It is left behind on its
/// thread if it takes too long.
fn within(
    timeout: Duration,
    protocol: &str,
    arrange: impl FnOnce() -> io::Result<Meeting> + Send + 'static,
) -> io::Result<Meeting> {
    let (report, outcome) = mpsc::channel();
    thread::Builder::new()
        .name("rankwire-pmi".into())
        .spawn(move || report.send(arrange()).ok())?;
    outcome.recv_timeout(timeout).map_err(|_| {
        io::Error::other(format!(
            "not every rank joined the job over {protocol} within {}; {}",
            humantime::format_duration(timeout),
            bootstrap::TOO_SHORT,
        ))
    })?
}
