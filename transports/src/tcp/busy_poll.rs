//! Busy-polling the one peer that a polling caller keeps hearing from.
//!
//! Its priority socket leaves the poller and is read directly. That saves the receiver a system
//! call on each message, and the sender's kernel the poller's bookkeeping.

use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::os::Interest;

use super::connection::Connection;
use super::{Lane, Tcp, Token};

/// Reads in a row from one peer that start busy-polling. Starting and ending cost two system calls.
const STREAK: u32 = 8;

#[derive(Default)]
pub(super) struct BusyPoll {
    peer: Rank,
    streak: u32,
}

impl BusyPoll {
    #[inline]
    pub fn peer(&self) -> Option<Rank> {
        (self.streak == STREAK).then_some(self.peer)
    }
}

impl Tcp {
    /// Notes that the poller found this peer's priority socket readable.
    pub(super) fn note_readable(&mut self, peer: Rank) -> io::Result<()> {
        if self.busy_poll.peer != peer {
            self.end_busy_poll();
            self.busy_poll.peer = peer;
        }
        let Some(link) = &self.links[peer] else { return Ok(()) };
        if let Connection::Open { socket, interest: Interest::READ } = &link.priority.connection {
            self.busy_poll.streak += 1;
            if self.busy_poll.streak == STREAK {
                self.poller.remove(socket)?;
            }
        }
        Ok(())
    }

    /// Puts every socket back in the poller.
    #[inline]
    pub(super) fn end_busy_poll(&mut self) {
        let Some(peer) = std::mem::take(&mut self.busy_poll).peer() else { return };
        let Some(link) = &self.links[peer] else { return };
        if let Connection::Open { socket, interest } = &link.priority.connection {
            let result =
                self.poller.add(socket, Token::Peer(peer, Lane::Priority).pack(), *interest);
            self.check(peer, result);
        }
    }
}
