//! Repairing a lost last packet, which Linux would repeat only after 200 ms.
//!
//! The kernel repairs a gap in a round trip, but only a later packet shows one. So when the *tail* of
//! a lane stays unacknowledged, a few bytes of padding follow it. And when the rest of a message stays
//! away, padding goes back: it repeats the last ack, for which a sender with a full window may be waiting.
//!
//! A delayed ack looks like a loss, and padding wakes the peer. So a rank is quick to pad only while it
//! has lately seen real loss.

use std::io;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::link::Channel;
use super::tails::Tail;
use super::{Lane, Tcp, kernel};

/// How long a tail is left alone where packets are being lost: a few round trips.
const LOSSY_PAUSE: Duration = Duration::from_micros(80);
/// The same elsewhere, and so what the first loss costs.
const CLEAN_PAUSE: Duration = Duration::from_millis(5);
/// Pauses double, and end where the kernel's own timer takes over.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// This little may be padding, and is no progress.
const TRICKLE: u64 = 256;

/// This rank's end of a lane's one direction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Sending,
    Receiving,
}

type Key = (Rank, Lane, End);

/// The tails that may not have arrived.
#[derive(Default)]
pub(super) struct Repairs {
    /// Begun since the last flush, which is when the time is known.
    begun: Vec<Key>,
    watched: Vec<Key>,
    /// No later than any of theirs.
    pub due: Option<Instant>,
}

impl Repairs {
    #[inline]
    pub fn watch(&mut self, peer: Rank, lane: Lane, end: End) {
        self.begun.push((peer, lane, end));
    }

    #[inline]
    fn look_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Tcp {
    #[inline]
    fn tail(&mut self, (peer, lane, end): Key) -> &mut Tail {
        &mut self.link(peer).channel(lane).tails.ends[end as usize]
    }

    /// Starts the pause of each new tail.
    #[inline]
    pub(super) fn watch_tails(&mut self, now: Instant, inbox: &dyn Inbox) {
        while let Some(key) = self.repairs.begun.pop() {
            let pause = if inbox.expects_loss() { LOSSY_PAUSE } else { CLEAN_PAUSE };
            let tail = self.tail(key);
            if take(&mut tail.is_padding) && tail.due.is_some() {
                continue;
            }
            (tail.pause, tail.delivered) = (pause, None);
            if tail.due.replace(now + pause).is_none() {
                self.repairs.watched.push(key);
                self.watch_for_silence(key.0, now);
            }
            self.repairs.look_by(now + pause);
        }
    }

    /// Pads the tails that are overdue, and forgets those that have arrived.
    #[inline(never)]
    pub(super) fn repair_tails(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        self.repairs.due = None;
        let mut watched = take(&mut self.repairs.watched);
        watched.retain(|&key| {
            if self.tail(key).due.take_if(|due| *due <= now).is_some() {
                let result = self.look_at_tail(key, now, inbox);
                self.check(key.0, result);
            }
            self.tail(key).due.inspect(|&due| self.repairs.look_by(due)).is_some()
        });
        self.repairs.watched = watched;
        if self.silence.due.is_some_and(|due| due <= now) {
            self.check_silence(now);
        }
        self.silence.due.into_iter().for_each(|due| self.repairs.look_by(due));
    }

    fn look_at_tail(
        &mut self,
        (peer, lane, end): Key,
        now: Instant,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        let Some(link) = self.links[peer].as_deref_mut() else { return Ok(()) };
        let (Channel { connection, tails, .. }, writer) = match lane {
            Lane::Priority => (&mut link.priority, None),
            Lane::Bulk(rail) => {
                let rail = &mut link.rails[usize::from(rail)];
                (&mut rail.bulk, Some(&mut rail.writer))
            }
        };
        let Some(socket) = connection.socket() else { return Ok(()) };
        let counters = kernel::counters(socket);
        let tail = &mut tails.ends[end as usize];
        if tails.losses.have_grown(&counters, now) {
            tail.pause = LOSSY_PAUSE;
            inbox.lost(peer);
        }
        if inbox.expects_loss() && !replace(&mut tails.has_short_timeouts, true) {
            kernel::shorten_timeouts(socket);
        }
        let (is_open, delivered) = match (end, lane) {
            (End::Sending, _) => {
                (counters.has_unacked || counters.has_unsent, counters.bytes_acked)
            }
            (_, Lane::Priority) => (inbox.priority_target(peer).is_some(), counters.bytes_received),
            (_, Lane::Bulk(_)) => (!link.sinks.is_empty(), counters.bytes_received),
        };
        if !is_open || tail.pause > LONGEST_PAUSE {
            return Ok(());
        }
        // Bulk is often only queued, so it must be seen to stand still.
        let before = tail.delivered.replace(delivered);
        let is_stuck =
            before.map_or(lane == Lane::Priority, |before| delivered <= before + TRICKLE);
        if is_stuck {
            tail.pause *= 2;
        }
        tail.due = Some(now + tail.pause);
        match writer {
            _ if !is_stuck || counters.has_unsent => {}
            None => {
                tails.ends[End::Sending as usize].is_padding = true;
                inbox.pad(peer);
            }
            Some(writer) => writer.pad(socket)?,
        }
        Ok(())
    }
}
