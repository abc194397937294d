//! Finding the rail that has been cut, on links that have several.
//!
//! The control channel and the engine's pings watch only one rail, and TCP would wait a quarter of an
//! hour. A peer's kernel answers even while the peer is stopped, so silence means a cut.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use socket2::Socket;

use super::{Tcp, kernel};

const CHECKS_PER_PATIENCE: u32 = 16;
/// TCP doubles its pauses, so it may resume twice as late as a cable that was back just in time.
/// The engine gives up after three times the patience, and could name no rail.
const MAX_SILENT_CHECKS: u32 = 9 * CHECKS_PER_PATIENCE / 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// The links that may have unanswered packets.
#[derive(Default)]
pub(super) struct Silence {
    peers: BTreeSet<Rank>,
    pub due: Option<Instant>,
}

impl Tcp {
    fn check_period(&self) -> Duration {
        (self.setup.patience / CHECKS_PER_PATIENCE).max(SHORTEST_PERIOD)
    }

    #[cold]
    pub(super) fn watch_for_silence(&mut self, peer: Rank, now: Instant) {
        if self.link(peer).is_striped() {
            self.silence.peers.insert(peer);
            self.silence.due = self.silence.due.or(now.checked_add(self.check_period()));
        }
    }

    /// Counting checks and not the time lets a job that was suspended resume unharmed.
    pub(super) fn check_silence(&mut self, now: Instant) {
        let period = self.check_period();
        self.silence.due = None;
        for peer in std::mem::take(&mut self.silence.peers) {
            let (link, mut is_busy, mut longest) = (self.link(peer), false, 0);
            for lane in link.lanes() {
                let channel = link.channel(lane);
                let Some(counters) = channel.connection.socket().map(kernel::counters) else {
                    continue;
                };
                let is_silent = counters.is_repeating && counters.since_last_ack >= period;
                channel.silent_checks = if is_silent { channel.silent_checks + 1 } else { 0 };
                longest = longest.max(channel.silent_checks);
                is_busy |=
                    counters.has_unacked || counters.has_unsent || channel.tails.is_watched();
            }
            if longest >= MAX_SILENT_CHECKS {
                self.check(peer, Err(io::ErrorKind::TimedOut.into()));
            } else if is_busy {
                self.watch_for_silence(peer, now);
            }
        }
    }

    /// Names the rail that has gone silent, which is also why a peer that noticed first has hung up.
    pub(super) fn blame_silence(&self, peer: Rank) -> Option<io::Error> {
        let link = self.links[peer].as_deref()?;
        let silent = link.channels().filter(|channel| channel.silent_checks > 0);
        let socket = silent.max_by_key(|channel| channel.silent_checks)?.connection.socket()?;
        let (ours, theirs) = self.ends_of(peer, socket)?;
        let (ours, theirs) = (&self.interfaces[ours], self.addresses[peer][theirs].address.ip());
        let cause = format!(
            "the link from {} ({}) to {theirs} has gone silent; check its cables and switch, or \
             choose another with RANKWIRE_INTERFACE",
            ours.name, ours.ip
        );
        Some(io::Error::new(io::ErrorKind::TimedOut, cause))
    }

    /// The priority lane may have been dialled by the peer, on a rail of its choice.
    fn ends_of(&self, peer: Rank, socket: &Socket) -> Option<(usize, usize)> {
        let local = socket.local_addr().ok()?.as_socket()?.ip();
        let mut routes = self.links[peer].as_deref()?.rails.iter().map(|rail| rail.route);
        let first = routes.next()?;
        let route = routes.find(|route| self.interfaces[route.ours].ip == local).unwrap_or(first);
        Some((route.ours, route.theirs))
    }
}
