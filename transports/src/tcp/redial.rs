//! Dialling again while a host can't be reached, since its cable may be back in time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;

use super::{Connection, Lane, State, Tcp};

/// With no route, dialling fails at once. An unanswered address takes the kernel 3 s by itself.
const PAUSE: Duration = Duration::from_millis(250);

/// The lanes that pause before their next attempt, earliest first.
pub(super) type Redials = VecDeque<(Instant, Rank, Lane)>;

impl Tcp {
    /// Has the lane try again later if that may help, and otherwise gives the failure.
    pub(super) fn dial_later(
        &mut self,
        peer: Rank,
        lane: Lane,
        cause: &io::Error,
    ) -> io::Result<()> {
        let (now, patience) = (Instant::now(), self.setup.patience);
        let began = *self.link(peer).first_dialled[lane as usize].get_or_insert(now);
        let may_pass = matches!(
            cause.kind(),
            ErrorKind::HostUnreachable
                | ErrorKind::NetworkUnreachable
                | ErrorKind::NetworkDown
                | ErrorKind::TimedOut
        );
        if !may_pass || now - began >= patience {
            return Err(self.dial_failure(peer, cause));
        }
        // Meanwhile the peer's own connection is accepted.
        self.replace(peer, lane, Connection::Crossed);
        self.redials.push_back((now + PAUSE, peer, lane));
        Ok(())
    }

    #[cold]
    pub(super) fn redial(&mut self, now: Instant) {
        while let Some(&(_, peer, lane)) = self.redials.front().filter(|due| due.0 <= now) {
            self.redials.pop_front();
            let link = self.link(peer);
            if let (Connection::Crossed, State::Good) =
                (&link.connections[lane as usize], &link.state)
            {
                let result = self.dial(peer, lane, 1);
                self.check(peer, result);
            }
        }
    }
}
