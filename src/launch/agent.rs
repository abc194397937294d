//! The process that starts and watches one host's ranks for a launcher on another.
//!
//! Its input begins with its orders: the control version (`u32`, little-endian) and one frame. What
//! follows is rank 0's. Its ranks never outlive it, and it never outlives its control connection.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::children::{self, Children};
use super::interrupts::Interrupts;
use super::on_own_runtime;
use super::output::Output;
use super::work::Work;
use crate::control::encrypted::{Stream, WriteHalf};
use crate::control::heartbeat::Probe;
use crate::control::reader::Reader;
use crate::control::search::{self, find_hub};
use crate::control::wire::{
    Caller, Down, Hello, Role, Up, VERSION, frame, read_frame, signal_name,
};
use crate::system::limits::{GRACE, reserve_descriptors};
use crate::system::signals::Catcher;
use crate::system::{self, sleep_until, variables};
use crate::{Rank, Settings};

/// Linux allows a command's arguments and environment 6 MiB together.
const MAX_ORDERS: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub index: usize,
    pub ranks: Vec<Rank>,
    /// Where the hub may be reachable.
    pub hubs: Vec<SocketAddr>,
    pub directory: OsString,
    pub work: Work,
}

impl Orders {
    pub fn encode(&self) -> Vec<u8> {
        [&VERSION.to_le_bytes()[..], &frame(self)].concat()
    }

    /// Reads no byte beyond the orders.
    fn read(mut input: impl Read) -> io::Result<Self> {
        let mut version = [0; 4];
        input.read_exact(&mut version)?;
        if u32::from_le_bytes(version) != VERSION {
            return Err(io::Error::other("install the same release of Rankwire on every host"));
        }
        read_frame(input, MAX_ORDERS)
    }
}

/// Runs one host's ranks for a launcher on another, which sends the job on standard input. This is
/// all that the command given to [`Job::agent`](super::Job::agent) should do.
pub fn serve_agent() -> ExitCode {
    match on_own_runtime(serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "rankwire agent on {}: {error}", system::hostname());
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> io::Result<()> {
    let mut orders = (io::stdin().as_fd().try_clone_to_owned())
        .and_then(|input| Orders::read(File::from(input)))
        .map_err(|error| io::Error::other(format!("cannot read the launcher's orders: {error}")))?;
    let settings = Settings::new().overridden(orders.work.env.iter().cloned())?;
    let copy = env::var_os(variables::COPY).filter(|_| orders.work.options.copy);
    match env::set_current_dir(&orders.directory) {
        Err(error) if copy.is_none() => {
            return Err(io::Error::other(format!(
                "cannot enter the launcher's directory {:?}: {error}; without a shared disk, use --copy",
                orders.directory
            )));
        }
        _ => copy.into_iter().for_each(|folder| orders.work.run_copies(folder.as_ref())),
    }
    let needed = children::DESCRIPTORS * orders.ranks.len() + 32;
    reserve_descriptors(needed, &format!("the agent of {} ranks", orders.ranks.len()))?;

    let stream = find_hub(orders.hubs.clone(), &orders.work.key(), settings.start_timeout).await?;
    let mut interrupts = Interrupts::catch()?;
    let mut agent = Agent {
        orders,
        children: Children::default(),
        survey: JoinSet::new(),
        user_signals: Catcher::new([Signal::USR1, Signal::USR2])?,
        output: Output::forwarded()?,
    };
    let outcome = agent.serve(stream, settings.liveness_timeout, &mut interrupts).await;
    agent.children.signal_all(Signal::KILL);
    let written = agent.output.finish();
    match outcome {
        Ok(()) => tokio::select! {
            written = written => written.map(drop),
            _ = interrupts.next() => Err(io::Error::other("interrupted")),
        },
        Err(error) => {
            let _ = tokio::time::timeout(GRACE, written).await;
            Err(io::Error::other(format!("the ranks here were ended: {error}")))
        }
    }
}

struct Agent {
    orders: Orders,
    children: Children,
    survey: JoinSet<Vec<bool>>,
    user_signals: Catcher,
    output: Output,
}

impl Agent {
    /// Returns once the hub knows how every rank ended, or with the reason to end them now.
    async fn serve(
        &mut self,
        stream: Stream,
        liveness: Duration,
        interrupts: &mut Interrupts,
    ) -> io::Result<()> {
        let (key, caller) = (self.orders.work.key(), Caller::Agent(self.orders.index));
        let probe = Probe { hub: stream.peer_addr()?, key, caller, liveness };
        let (reader, mut writer) = stream.into_split()?;
        let mut reader = Reader::new(reader, liveness);
        reader.heartbeat.probe = Some(probe);
        let hello = Hello { role: Role::Agent { index: self.orders.index }, liveness };
        writer.write_all(&frame(&hello)).await?;

        let (mut started, mut kill_at) = (false, None);
        while !started || !self.children.is_empty() {
            let replies = tokio::select! {
                order = reader.next() => {
                    let order = order.map_err(|error| io::Error::other(format!("the launcher was lost: {error}")))?;
                    started |= matches!(order, Down::Start(_));
                    self.execute(order)
                }
                (rank, end) = self.children.next() => vec![Up::Ended { rank, end }],
                Some(reached) = self.survey.join_next() => vec![Up::Reaches(reached.unwrap_or_default())],
                error = self.output.fault() => {
                    return Err(io::Error::other(format!("cannot write their output: {error}")));
                }
                signal = interrupts.next() => {
                    if !started {
                        return Ok(());
                    }
                    if signal != Signal::TERM {
                        return Err(received(signal));
                    }
                    // A scheduler warns every process so. The launcher may be gone, so the limit is ours.
                    if kill_at.is_none() {
                        kill_at = Instant::now().checked_add(self.orders.work.options.grace);
                        self.children.signal_all(signal);
                    }
                    Vec::new()
                }
                () = sleep_until(kill_at) => return Err(received(Signal::TERM)),
                signal = self.user_signals.next() => vec![Up::Signalled(signal.as_raw())],
            };
            writer.write_all(&replies.iter().flat_map(frame).collect::<Vec<_>>()).await?;
        }
        hang_up(reader, writer).await
    }

    fn execute(&mut self, order: Down) -> Vec<Up> {
        match order {
            Down::Beat => vec![Up::Beat],
            Down::Survey => {
                let (hubs, key) = (self.orders.hubs.clone(), self.orders.work.key());
                self.survey.spawn_blocking(move || search::survey(&hubs, &key));
                Vec::new()
            }
            Down::Start(hub) => {
                let Orders { ranks, work, .. } = &self.orders;
                let failed = work.start(ranks, hub, &mut self.children, &mut self.output);
                failed.into_iter().map(|(rank, end)| Up::Ended { rank, end }).collect()
            }
            Down::Signal(signal, spared) => {
                let signal = Signal::from_named_raw(signal).unwrap_or(Signal::KILL);
                self.children.signal(signal, |rank| !spared.contains(rank));
                Vec::new()
            }
            _ => Vec::new(),
        }
    }
}

fn received(signal: Signal) -> io::Error {
    io::Error::other(format!("the agent received {}", signal_name(signal.as_raw())))
}

/// Lets the hub close first, since closing with unread bytes discards what is still to be sent.
async fn hang_up(mut reader: Reader, mut writer: WriteHalf) -> io::Result<()> {
    writer.shutdown().await?;
    while reader.next::<Down>().await.is_ok() {}
    Ok(())
}
