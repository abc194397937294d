//! The launcher's side of other hosts: one remote shell and one agent for each.
//!
//! The shell carries the orders, with the key, and the ranks' input and output. The agent's control
//! connection carries the rest. No rank starts until every agent has called, because only their
//! calls show which of this host's addresses the others can reach. If they called at different ones,
//! each tries them all, so that the ranks can listen on a network that every host is on.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::time::Instant;
use std::{env, ffi::OsString, thread};

use rankwire_runtime::os::spawn_masked;
use rankwire_runtime::recovery::RankSet;
use rustix::process::Signal;
use tokio::process::Command;

use super::Job;
use super::agent::Orders;
use super::children::Children;
use super::hosts::Block;
use super::output::Output;
use super::staging::Staging;
use super::work::Work;
use crate::Rank;
use crate::control::wire::{Down, End, Up};
use crate::hub::roster::Roster;
use crate::hub::{AgentEvent, Connection};
use crate::system::process;

struct Host {
    name: String,
    ranks: Vec<Rank>,
    connection: Option<Connection>,
    arrived: bool,
    /// Which of the hub's addresses it reaches, once a survey has told.
    reaches: Option<Vec<bool>>,
}

#[derive(Default)]
pub(super) struct Remote {
    hosts: Vec<Host>,
    /// The addresses that the agents were offered, best first.
    hubs: Vec<SocketAddr>,
    surveyed: bool,
    staging: Option<Arc<Staging>>,
    /// The remote shells. Each is known by its host's first rank.
    pub shells: Children,
}

impl Remote {
    /// Starts an agent for each block that is not this host's. One that fails is told to the roster.
    pub fn open(
        job: &Job,
        work: &Work,
        blocks: &[Block],
        hubs: Vec<SocketAddr>,
        roster: &mut Roster,
        output: &mut Output,
    ) -> io::Result<Self> {
        let staging = (job.options.copy && !hubs.is_empty()).then(|| Staging::pack(job));
        let mut remote =
            Self { hubs, staging: staging.transpose()?.map(Arc::new), ..Self::default() };
        for Block { host, ranks } in blocks {
            let Some(name) = host else { continue };
            let index = remote.hosts.len();
            remote.hosts.push(Host {
                name: name.clone(),
                ranks: ranks.clone(),
                connection: None,
                arrived: false,
                reaches: None,
            });
            let started = env::current_dir().and_then(|directory| {
                let (work, hubs, ranks) = (work.clone(), remote.hubs.clone(), ranks.clone());
                let orders = Orders { index, ranks, hubs, directory: directory.into(), work };
                remote.start_shell(job, name, &orders, output)
            });
            if let Err(error) = started {
                let rsh = job.rsh.join(" ".as_ref());
                roster.fail(
                    format!("cannot run {rsh:?} to reach {name}: {error}"),
                    1,
                    Instant::now(),
                );
                break;
            }
        }
        Ok(remote)
    }

    fn start_shell(
        &mut self,
        job: &Job,
        host: &str,
        orders: &Orders,
        output: &mut Output,
    ) -> io::Result<()> {
        let (program, options) = job.rsh.split_first().ok_or(io::ErrorKind::NotFound)?;
        let staging = self.staging.clone();
        let agent = staging.as_ref().map_or(&job.agent, |staging| &staging.command);
        let line = shlex::bytes::try_join(agent.iter().map(|word| word.as_bytes()));
        let line = OsString::from_vec(line.map_err(io::Error::other)?);
        let (input, mut feed) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(options).arg(host).arg(line).stdin(input);
        process::tie_to_parent(&mut command, &[], Signal::TERM);
        self.shells.spawn(orders.ranks[0], command, output)?;

        let (encoded, has_rank_zero) = (orders.encode(), orders.ranks[0] == 0);
        // Whoever stops reading this is reported by its exit.
        spawn_masked(thread::Builder::new().name("rankwire-input".into()), move || {
            staging.map_or(Ok(()), |staging| staging.send(&mut feed))?;
            feed.write_all(&encoded)?;
            if has_rank_zero { super::input::forward(feed) } else { Ok(()) }
        })?;
        Ok(())
    }

    /// The hosts whose agents have not called yet, or not answered the survey.
    pub fn awaited(&self) -> Vec<&str> {
        let is_late = |host: &&Host| !host.arrived || (self.surveyed && host.reaches.is_none());
        self.hosts.iter().filter(is_late).map(|host| host.name.as_str()).collect()
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.hosts.iter().filter_map(|host| host.connection.as_ref())
    }

    fn survey_if_divided(&mut self) {
        if self.awaited().is_empty() {
            let reached: Vec<_> = self.connections().filter_map(reached_remotely).collect();
            self.surveyed = reached.iter().any(|&ip| ip != reached[0]);
            self.connections()
                .filter(|_| self.surveyed)
                .for_each(|connection| connection.send(&Down::Survey));
        }
    }

    /// The best address that a survey found every host to reach.
    fn common_address(&self) -> Option<IpAddr> {
        let reaches = |host: &Host, index: usize| {
            host.reaches.as_ref().is_some_and(|all| all.get(index) == Some(&true))
        };
        let is_common = |&index: &usize| self.hosts.iter().all(|host| reaches(host, index));
        (0..self.hubs.len()).find(is_common).map(|index| self.hubs[index].ip())
    }

    /// Tells the agents to start their ranks, and returns the hub's address for ranks on this host.
    pub fn start_ranks(&self, port: u16) -> SocketAddr {
        // With no common address, the hosts' networks may still be routed to each other.
        let common = self.common_address();
        let here = common.or_else(|| self.connections().find_map(reached_remotely));
        let here = here.unwrap_or(Ipv4Addr::LOCALHOST.into());
        for connection in self.connections() {
            let hub = common.or(reached_remotely(connection)).unwrap_or(here);
            connection.send(&Down::Start(SocketAddr::new(hub, port)));
        }
        SocketAddr::new(here, port)
    }

    pub fn handle(&mut self, event: AgentEvent, roster: &mut Roster) {
        let now = Instant::now();
        let (AgentEvent::Arrived(index, _)
        | AgentEvent::Frame(index, _)
        | AgentEvent::Lost(index, _)) = event;
        let Some(host) = self.hosts.get_mut(index) else { return };
        match event {
            AgentEvent::Arrived(_, connection) if !host.arrived => {
                (host.connection, host.arrived) = (Some(connection), true);
                self.survey_if_divided();
            }
            AgentEvent::Frame(_, Up::Reaches(reaches)) => host.reaches = Some(reaches),
            AgentEvent::Frame(_, Up::Ended { rank, end }) if host.ranks.contains(&rank) => {
                roster.ended(rank, end, now);
            }
            AgentEvent::Lost(_, cause) => {
                host.connection = None;
                if host.ranks.iter().any(|&rank| roster.end(rank).is_none()) {
                    let end = End::Lost(format!("was lost with the agent on its host: {cause}"));
                    host.ranks.iter().for_each(|&rank| roster.ended(rank, end.clone(), now));
                    self.shells.hang_up(|first| first == host.ranks[0]);
                }
            }
            AgentEvent::Arrived(..) | AgentEvent::Frame(..) => {}
        }
    }

    pub fn shell_ended(&mut self, first_rank: Rank, end: &End, roster: &mut Roster) {
        let Some(host) = self.hosts.iter_mut().find(|host| host.ranks[0] == first_rank) else {
            return;
        };
        let cause = match (host.arrived, end) {
            (true, End::Code(0)) => return,
            // The deaths of its ranks say more, and may be survived.
            (true, _) if host.ranks.iter().any(|&rank| roster.was_lost(rank)) => return,
            // An agent that is cut off may give up a moment before the hub does.
            (true, _)
                if roster.keep_going && host.ranks.iter().any(|&it| roster.end(it).is_none()) =>
            {
                let lost = End::Lost(format!("was lost with the remote shell, which {end}"));
                host.connection = None;
                return host
                    .ranks
                    .iter()
                    .for_each(|&it| roster.ended(it, lost.clone(), Instant::now()));
            }
            (true, _) => format!("the remote shell for {} {end}", host.name),
            // A shell's status for a command that it can't find.
            (false, End::Code(127)) if self.staging.is_none() => format!(
                "cannot start ranks on {}: the remote shell {end}; install rankwire there at the \
                 same path, or use --copy",
                host.name
            ),
            (false, _) => format!("cannot start ranks on {}: the remote shell {end}", host.name),
        };
        roster.fail(cause, 1, Instant::now());
    }

    pub fn signal_ranks(&self, signal: Signal, spared: &RankSet) {
        self.connections()
            .for_each(|connection| connection.send(&Down::Signal(signal.as_raw(), spared.clone())));
    }
}

/// The address that an agent reached, unless it is on this host under some other name, and so
/// reaches any of them.
fn reached_remotely(connection: &Connection) -> Option<IpAddr> {
    (connection.from != connection.reached).then_some(connection.reached)
}
