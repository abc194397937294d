//! When dialling fails. The first rail is tried again while its host can't be reached, since its cable
//! may be back in time. Any other is left out, and holds nothing up.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rustix::io::Errno;

use super::connection::{Connection, Stage};
use super::{Lane, State, Tcp};

/// With no route, dialling fails at once. An unanswered address takes the kernel 3 s by itself.
/// This is also how long the priority lane waits for a rail other than the first.
const PAUSE: Duration = Duration::from_millis(250);

/// The lanes to look at after a pause, earliest first.
pub(super) type Redials = VecDeque<(Instant, Rank, Lane)>;

impl Tcp {
    /// Has the lane do without its rail or try again later if that may help, and otherwise gives the failure.
    pub(super) fn dial_failed(
        &mut self,
        peer: Rank,
        lane: Lane,
        cause: &io::Error,
    ) -> io::Result<()> {
        if self.link(peer).rail_of(lane) > 0 {
            return self.leave_out(peer, lane, cause);
        }
        let (now, patience) = (Instant::now(), self.setup.patience);
        let began = *self.link(peer).channel(lane).first_dialled.get_or_insert(now);
        if !may_pass(cause) || now - began >= patience {
            let address = self.addresses[peer][0].address;
            let advice = match Errno::from_io_error(cause) {
                Some(Errno::MFILE) => "; raise `ulimit -n`",
                _ => "",
            };
            let what = format!("connecting to {address} failed: {cause}{advice}");
            return Err(io::Error::new(cause.kind(), what));
        }
        // Meanwhile the peer's own connection is accepted.
        self.replace(peer, lane, Connection::Pausing);
        self.look_later(peer, lane);
        Ok(())
    }

    pub(super) fn look_later(&mut self, peer: Rank, lane: Lane) {
        self.redials.push_back((Instant::now() + PAUSE, peer, lane));
    }

    fn leave_out(&mut self, peer: Rank, lane: Lane, cause: &io::Error) -> io::Result<()> {
        let link = self.link(peer);
        let ours = link.rails[link.rail_of(lane)].route.ours;
        tracing::info!(peer, interface = self.interfaces[ours].name, %cause, "a link is left out");
        self.doubted[ours] = true;
        self.replace(peer, lane, Connection::Crossed);
        if lane != Lane::Priority {
            return Ok(());
        }
        self.link(peer).home = 0;
        self.dial(peer, lane, 1)
    }

    #[cold]
    pub(super) fn redial(&mut self, now: Instant) {
        while let Some(&(_, peer, lane)) = self.redials.front().filter(|due| due.0 <= now) {
            self.redials.pop_front();
            let link = self.link(peer);
            let (is_good, is_first) = (matches!(link.state, State::Good), link.rail_of(lane) == 0);
            let result = match &link.channel(lane).connection {
                Connection::Pausing if is_good => self.dial(peer, lane, 1),
                // This rank may have slept while the kernel connected.
                Connection::Dialling { socket, stage: Stage::Connecting, .. }
                    if is_good && !is_first && socket.peer_addr().is_err() =>
                {
                    self.leave_out(peer, lane, &ErrorKind::TimedOut.into())
                }
                _ => Ok(()),
            };
            self.check(peer, result);
        }
    }
}

/// Whether a cable that is put back, or an accept queue that empties, would mend this.
pub(super) fn may_pass(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown
            | ErrorKind::TimedOut
    )
}
