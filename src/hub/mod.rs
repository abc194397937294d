//! The launcher's end of the control channel: passes frames between the connections and the roster.
//!
//! Announcements are encoded once, and reach every rank in the same order.

mod announcements;
mod connection;
pub(crate) mod roster;
mod trace;

use std::collections::HashMap;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwire_runtime::transport::JobKey;
use tokio::sync::mpsc;

use crate::Rank;
use crate::control::heartbeat::ProbeFlag;
use crate::control::wire::{Caller, Down, Role, Up, frame};
use crate::system::sleep_until;
pub(crate) use connection::Connection;
use connection::{ConnectionId, Event};
use roster::Roster;
use trace::Collector;

/// An announcement costs a write and a wake-up for each rank, some 20 us. Leaving this long for each
/// between announcements keeps the hub's share of a core under half, where N ranks that finish one by
/// one would otherwise cost N² wake-ups.
const PAUSE_PER_RANK: Duration = Duration::from_micros(50);

/// The longest table that every rank is sent. It fits one packet, and so costs no more than word of it.
const SHORT_TABLE: usize = 1024;

/// An event on an agent's connection, which the launcher handles.
#[derive(Debug)]
pub(crate) enum AgentEvent {
    Arrived(usize, Connection),
    Frame(usize, Up),
    Lost(usize, io::Error),
}

pub(crate) struct Hub {
    pub roster: Roster,
    port: u16,
    one_host: bool,
    events: mpsc::Receiver<Event>,
    ranks: HashMap<ConnectionId, (Rank, Connection)>,
    agents: HashMap<ConnectionId, usize>,
    probe_flags: HashMap<Caller, (ConnectionId, ProbeFlag)>,
    /// Announcements that wait for `quiet_until`.
    held: Vec<Down>,
    quiet_until: Instant,
    /// The frame of the latest long table, for the ranks that ask.
    table: Option<Arc<[u8]>>,
    trace: Collector,
}

impl Hub {
    /// Serves a non-blocking listener. `hosts` names the host of each rank.
    pub fn open(listener: TcpListener, key: JobKey, hosts: Vec<String>) -> io::Result<Self> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let port = listener.local_addr()?.port();
        let (sender, events) = mpsc::channel(256);
        tokio::spawn(connection::admit(listener, key, hosts.len(), sender));
        Ok(Self {
            one_host: hosts.iter().all(|host| *host == hosts[0]),
            roster: Roster::new(hosts),
            port,
            events,
            ranks: HashMap::new(),
            agents: HashMap::new(),
            probe_flags: HashMap::new(),
            held: Vec::new(),
            quiet_until: Instant::now(),
            table: None,
            trace: Collector::default(),
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The ranks whose connections are open.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        self.ranks.values().map(|&(rank, _)| rank)
    }

    /// Sends what is due, then handles one event or timer. Cancel safe.
    pub async fn progress(&mut self) -> Option<AgentEvent> {
        self.announce();
        let flush = (!self.held.is_empty()).then_some(self.quiet_until);
        tokio::select! {
            // Frames that have arrived count before any timer that they would have stopped.
            biased;
            Some(event) = self.events.recv() => self.handle(event),
            () = sleep_until(self.roster.deadline().into_iter().chain(flush).min()) => {
                self.roster.expire(Instant::now());
                None
            }
        }
    }

    fn announce(&mut self) {
        let mut announcements = self.roster.take_announcements();
        self.trace.note_deaths(&announcements);
        for announcement in &mut announcements {
            if matches!(announcement, Down::Endpoints(table) if table.len() > SHORT_TABLE) {
                self.table = Some(frame(&std::mem::replace(announcement, Down::Gathered)).into());
            }
        }
        self.held.append(&mut announcements);
        let now = Instant::now();
        if !self.held.is_empty() && (now >= self.quiet_until || self.roster.all_gone()) {
            let frames: Arc<[u8]> = announcements::encode(&std::mem::take(&mut self.held)).into();
            self.ranks.values().for_each(|(_, connection)| connection.send_frames(frames.clone()));
            self.quiet_until = now + PAUSE_PER_RANK * self.ranks.len() as u32;
        }
    }

    fn handle(&mut self, event: Event) -> Option<AgentEvent> {
        let now = Instant::now();
        let flag = |connection: &Connection| (connection.id, connection.probed.clone());
        match event {
            Event::Opened(connection, Role::Rank { rank, size, host }) => {
                match self.roster.enter(rank, size, host, now) {
                    Ok(()) => {
                        connection.send(&Down::Welcome { one_host: self.one_host });
                        self.probe_flags.insert(Caller::Rank(rank), flag(&connection));
                        self.ranks.insert(connection.id, (rank, connection));
                    }
                    Err(reason) => connection.send(&Down::Refused(reason)),
                }
                None
            }
            Event::Opened(connection, Role::Agent { index }) => {
                self.agents.insert(connection.id, index);
                self.probe_flags.insert(Caller::Agent(index), flag(&connection));
                Some(AgentEvent::Arrived(index, connection))
            }
            Event::Opened(connection, Role::Probe(caller)) => {
                let (id, probed) = self.probe_flags.get(&caller)?;
                if self.ranks.contains_key(id) || self.agents.contains_key(id) {
                    probed.raise();
                    connection.send(&Down::Beat);
                }
                None
            }
            Event::Frame(id, Up::Trace(piece)) => {
                let (rank, connection) = self.ranks.get(&id)?;
                connection.send(&self.trace.take(*rank, piece)?);
                None
            }
            Event::Frame(id, Up::Fetch) => {
                self.ranks.get(&id)?.1.send_frames(self.table.clone()?);
                None
            }
            Event::Frame(id, message) => match self.ranks.get(&id) {
                Some((rank, connection)) => {
                    if matches!(message, Up::Exiting(_)) {
                        connection.send(&Down::Farewell);
                    }
                    self.roster.heard(*rank, message, now);
                    None
                }
                None => self.agents.get(&id).map(|&index| AgentEvent::Frame(index, message)),
            },
            Event::Closed(id, cause) => match self.ranks.remove(&id) {
                Some((rank, _)) => {
                    self.roster.disconnected(rank, &cause, now);
                    None
                }
                None => self.agents.remove(&id).map(|index| AgentEvent::Lost(index, cause)),
            },
        }
    }
}
