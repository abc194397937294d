//! Repairing a lost last packet, which Linux would repeat only after 200 ms.
//!
//! The kernel repairs a gap in a round trip, but only a later packet shows one. So when the *tail* of
//! a lane stays unacknowledged, a few bytes of padding follow it. A delayed ack looks the same, and
//! padding wakes the peer. So a rank is quick to pad only while it has lately seen real loss.

use std::io;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::{Connection, Lane, Tcp, kernel};

/// How long a tail is left alone where packets are being lost: a few round trips.
const LOSSY_PAUSE: Duration = Duration::from_micros(80);
/// The same elsewhere, and so what the first loss costs.
const CLEAN_PAUSE: Duration = Duration::from_millis(5);
/// Pauses double, and end where the kernel's own timer takes over.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a loss is remembered.
const LOSSY_FOR: Duration = Duration::from_secs(30);

/// The lanes whose last bytes may not have arrived.
#[derive(Default)]
pub(super) struct Tails {
    /// Written to since the last flush, which is when the time is known.
    written: Vec<(Rank, Lane)>,
    watched: Vec<(Rank, Lane)>,
    /// No later than any of theirs.
    pub due: Option<Instant>,
    lossy_until: Option<Instant>,
}

/// One lane's.
#[derive(Default)]
pub(super) struct Tail {
    /// When to look at it, while it is watched.
    due: Option<Instant>,
    pause: Duration,
    /// The next write is the padding that was asked for, which starts no new tail.
    is_padding: bool,
    /// As of the last look at this tail.
    bytes_acked: Option<u64>,
    losses: u32,
    has_short_timeouts: bool,
}

impl Tails {
    #[inline]
    pub fn note_written(&mut self, peer: Rank, lane: Lane) {
        self.written.push((peer, lane));
    }

    fn first_pause(&self) -> Duration {
        if self.lossy_until.is_some() { LOSSY_PAUSE } else { CLEAN_PAUSE }
    }

    #[inline]
    fn look_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Tcp {
    /// Starts the pause of each lane that has been written to.
    #[inline]
    pub(super) fn watch_tails(&mut self, now: Instant) {
        while let Some((peer, lane)) = self.tails.written.pop() {
            let pause = self.tails.first_pause();
            let tail = &mut self.link(peer).tails[lane as usize];
            if std::mem::take(&mut tail.is_padding) && tail.due.is_some() {
                continue;
            }
            (tail.pause, tail.bytes_acked) = (pause, None);
            if tail.due.replace(now + pause).is_none() {
                self.tails.watched.push((peer, lane));
            }
            self.tails.look_by(now + pause);
        }
    }

    /// Pads the tails that are overdue, and forgets those that have arrived.
    #[inline(never)]
    pub(super) fn repair_tails(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        self.tails.lossy_until.take_if(|until| *until <= now);
        self.tails.due = None;
        let mut watched = std::mem::take(&mut self.tails.watched);
        watched.retain(|&(peer, lane)| {
            if self.link(peer).tails[lane as usize].due.take_if(|due| *due <= now).is_some() {
                let result = self.look_at_tail(peer, lane, now, inbox);
                self.check(peer, result);
            }
            let due = self.link(peer).tails[lane as usize].due;
            due.inspect(|&due| self.tails.look_by(due)).is_some()
        });
        self.tails.watched = watched;
    }

    fn look_at_tail(
        &mut self,
        peer: Rank,
        lane: Lane,
        now: Instant,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        let Some(link) = self.links[peer].as_deref_mut() else { return Ok(()) };
        let Connection::Open { socket, .. } = &link.connections[lane as usize] else {
            return Ok(());
        };
        let (state, tail) = (kernel::send_state(socket), &mut link.tails[lane as usize]);
        let losses = state.retransmits.saturating_sub(state.needless);
        if losses > std::mem::replace(&mut tail.losses, losses) {
            self.tails.lossy_until = Some(now + LOSSY_FOR);
            tail.pause = LOSSY_PAUSE;
        }
        if self.tails.lossy_until.is_some()
            && !std::mem::replace(&mut tail.has_short_timeouts, true)
        {
            kernel::shorten_timeouts(socket);
        }
        if !(state.has_unacked || state.has_unsent) || tail.pause > LONGEST_PAUSE {
            return Ok(());
        }
        let before = tail.bytes_acked.replace(state.bytes_acked);
        // Bulk is often only queued, so it must be seen to stand still.
        let is_stuck = before.map_or(lane == Lane::Priority, |before| before == state.bytes_acked);
        if is_stuck {
            tail.pause *= 2;
        }
        tail.due = Some(now + tail.pause);
        match lane {
            _ if !is_stuck || state.has_unsent => {}
            Lane::Priority => {
                tail.is_padding = true;
                inbox.pad(peer);
            }
            Lane::Bulk => link.writer.pad(socket)?,
        }
        Ok(())
    }
}
