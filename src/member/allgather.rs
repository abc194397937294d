//! A rank's part in the allgathers of `init`.
//!
//! The hub announces a short table to everyone. A long one crosses the network once for each host.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

#[cfg(target_os = "linux")]
use super::relay::Relay;
use super::{Member, start_error};
use crate::control::BEATS;
use crate::control::table::Table;
use crate::control::wire::{Down, Up};

impl Member {
    /// Gives this rank's endpoint info, and returns every rank's. All may repeat it with other bytes.
    pub fn allgather(&mut self, endpoint: Vec<u8>, timeout: Duration) -> io::Result<Table> {
        self.rounds += 1;
        let relay = Relay::join(&self.key, self.rounds);
        self.sender.send(&Up::Endpoint { endpoint, timeout });
        match self.next() {
            Ok(Down::Endpoints(packed)) => return Table::unpack(&packed, self.size),
            Ok(Down::Gathered) => {}
            other => return Err(start_error(other)),
        }
        // A leader that takes longer than this is stopped.
        for _ in 0..BEATS {
            match relay.receive(self.size, self.liveness / BEATS) {
                Ok(table) => return Ok(table),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.sender.send(&Up::Beat);
                }
                Err(_) => break,
            }
        }
        let table = self.fetch()?;
        let _ = relay.pass_on(&table);
        Ok(table)
    }

    /// Ranks that already have the table may leave or die meanwhile. That news is kept for later.
    fn fetch(&mut self) -> io::Result<Table> {
        self.sender.send(&Up::Fetch);
        let mut news = VecDeque::new();
        loop {
            match self.next() {
                Ok(Down::Endpoints(packed)) => {
                    self.deferred = news;
                    return Table::unpack(&packed, self.size);
                }
                answer @ (Ok(Down::Refused(_)) | Err(_)) => return Err(start_error(answer)),
                Ok(message) => news.push_back(message),
            }
        }
    }
}

/// Other systems have no abstract sockets, so each of their ranks fetches the table.
#[cfg(not(target_os = "linux"))]
struct Relay;

#[cfg(not(target_os = "linux"))]
impl Relay {
    fn join(_: &rankwire_runtime::transport::JobKey, _: u8) -> Self {
        Self
    }

    fn receive(&self, _: usize, _: Duration) -> io::Result<Table> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn pass_on(self, _: &Table) -> io::Result<()> {
        Ok(())
    }
}
