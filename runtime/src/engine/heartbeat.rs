//! Pings, whose answers show that a link works and that all that was sent before has been read.
//!
//! The control channel finds dead ranks. It can't see a network that fails only between two live
//! ones, and transports are patient because they can't tell that from a stopped peer.

use super::Protocol;
use super::state::{Heartbeat, Unanswered};
use crate::base::{ErrorKind, Rank};
use crate::wire::{Frame, Violation};

/// TCP doubles its pauses, so it may resume only twice as late as a cable that was out for almost a
/// whole timeout.
const TIMEOUTS: u32 = 3;

impl Protocol {
    /// Counts one heartbeat of the control channel, which has `per_timeout` in a liveness timeout.
    /// Counting those and not the time lets a job that was suspended resume unharmed.
    pub fn watch_links(&mut self, per_timeout: u32) {
        if self.port.membership.is_done() {
            return;
        }
        let Heartbeat { unanswered, beats } = &mut self.heartbeat;
        *beats = (*beats + 1) % per_timeout;
        let is_ping_due = *beats == 0;
        unanswered.values_mut().for_each(|link| link.beats += 1);
        let overdue = unanswered.iter().filter(|(_, link)| link.beats >= TIMEOUTS * per_timeout);
        for peer in overdue.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            let what = format_args!(
                "can't be reached: its link has been silent for {TIMEOUTS} times \
                 RANKWIRE_LIVENESS_TIMEOUT; check the network between the two hosts"
            );
            self.cut_off(peer, ErrorKind::PeerDied, what);
        }
        if is_ping_due {
            self.ping_all();
        }
    }

    pub fn ping_all(&mut self) {
        for peer in self.port.links.open().map(|(peer, _)| peer).collect::<Vec<_>>() {
            if peer != self.port.rank && self.port.membership.is_reachable(peer) {
                self.heartbeat.unanswered.entry(peer).or_default().pings += 1;
                self.port.links.send(peer, Frame::Ping);
            }
        }
    }

    pub fn are_pings_answered(&self) -> bool {
        self.heartbeat.unanswered.is_empty()
    }

    pub(super) fn on_pong(&mut self, peer: Rank) -> Result<(), Violation> {
        let heartbeat = &mut self.heartbeat;
        let link =
            heartbeat.unanswered.get_mut(&peer).ok_or("an answer to a ping that was not sent")?;
        *link = Unanswered { pings: link.pings - 1, beats: 0 };
        if link.pings == 0 {
            heartbeat.forget(peer);
        }
        Ok(())
    }
}
