//! What a rank can tell about itself: counters, `tracing` spans and events, and a timeline.
//!
//! Counters are always kept, by plain additions. Everything else hangs on one flag, so a message
//! that nobody observes pays one predictable branch.

mod counters;
mod recorder;
mod regions;
mod stopwatch;

use std::time::{Duration, Instant};

use tracing::Span;
use tracing::level_filters::LevelFilter;

use crate::base::{CollectiveId, Map, Rank, Standing, Tag};
pub use counters::{Counters, LaneCounters, PeerCounters};
pub(crate) use recorder::Call;
use recorder::Recorder;
pub use recorder::{Batch, Event, Row, monotonic};
pub use regions::Spent;
use stopwatch::Stopwatch;

/// The target of the spans and events here.
const TARGET: &str = "rankwire";

/// One end's view of a message.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Passage {
    /// The other end.
    pub peer: Rank,
    /// Counts the messages in this direction between the two, so both ends give the same number.
    pub number: u64,
    /// The payload's length.
    pub bytes: u64,
    /// Whether the payload takes the bulk lane.
    pub bulk: bool,
    /// Only a user's own message has one.
    pub tag: Option<Tag>,
}

pub(crate) struct Observer {
    /// Whether there is a recorder, or a subscriber that may want spans. Renewed at each wait.
    is_on: bool,
    stopwatch: Stopwatch,
    recorder: Option<Box<Recorder>>,
    wait: Option<Span>,
    collectives: Map<CollectiveId, Span>,
}

#[inline]
fn has_subscriber() -> bool {
    tracing::level_filters::STATIC_MAX_LEVEL >= LevelFilter::DEBUG
        && LevelFilter::current() >= LevelFilter::DEBUG
}

impl Observer {
    pub fn new(now: Instant, timeline: Option<usize>) -> Self {
        Self {
            is_on: timeline.is_some() || has_subscriber(),
            stopwatch: Stopwatch::new(now),
            recorder: timeline.map(|events| Box::new(Recorder::new(events))),
            wait: None,
            collectives: Map::default(),
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn take_batch(&mut self, is_over: bool) -> Option<Batch> {
        self.recorder.as_mut().map(|recorder| recorder.take(monotonic(), is_over))
    }

    /// How many callers and futures wait.
    #[inline(always)]
    pub fn waiters(&self) -> usize {
        self.stopwatch.waiters
    }

    pub fn waited(&self, now: Instant) -> Duration {
        self.stopwatch.read(now)
    }

    /// One more caller or future waits. The time is asked for only if it is the first.
    #[inline]
    pub fn begin_wait(&mut self, now: impl FnOnce() -> Instant) {
        let is_first = self.stopwatch.start(now);
        if self.is_on || (is_first && has_subscriber()) {
            self.open_wait(is_first);
        }
    }

    /// One fewer waits. Unless its operation `has_ended`, it is likely to be back at once.
    #[inline]
    pub fn end_wait(&mut self, now: Instant, has_ended: bool) {
        let is_last = self.stopwatch.stop(now);
        if self.is_on {
            self.close_wait(is_last, has_ended);
        }
    }

    /// The program is running, whatever requests are pending.
    #[inline]
    pub fn note_call(&mut self, call: Call) {
        if self.is_on {
            self.note(move |recorder, now| recorder.note_call(now, call));
        }
    }

    #[cold]
    fn open_wait(&mut self, is_first: bool) {
        if is_first {
            self.is_on =
                self.recorder.is_some() || has_subscriber() || !self.collectives.is_empty();
            self.wait = self.is_on.then(|| tracing::debug_span!(target: TARGET, "wait"));
        }
        self.note(Recorder::begin_wait);
    }

    #[cold]
    fn close_wait(&mut self, is_last: bool, has_ended: bool) {
        self.wait.take_if(|_| is_last);
        self.note(|recorder, now| recorder.end_wait(now, has_ended));
    }

    /// Something that an operation needed has come from this peer.
    #[inline]
    pub fn heard(&mut self, peer: Rank) {
        if self.is_on {
            self.note(move |recorder, now| recorder.heard(now, peer));
        }
    }

    /// A death ends a wait. `shutdown` hears of every peer, and has waited for the last.
    pub fn note_standing(&mut self, peer: Rank, standing: &Standing) {
        match (standing, &mut self.recorder) {
            (Standing::Dead(_), _) => self.heard(peer),
            (_, Some(recorder)) => recorder.noticed(peer),
            (_, None) => {}
        }
    }

    pub fn sent(&mut self, passage: Passage) {
        let Passage { peer, bytes, bulk, tag, .. } = passage;
        tracing::trace!(target: TARGET, peer, bytes, lane = lane(bulk), tag, "sent");
        self.note(|recorder, now| recorder.sent(now, passage));
    }

    pub fn received(&mut self, passage: Passage, was_awaited: bool) {
        let Passage { peer, bytes, bulk, tag, .. } = passage;
        tracing::trace!(target: TARGET, peer, bytes, lane = lane(bulk), tag, "received");
        self.note(|recorder, now| recorder.received(now, passage, was_awaited));
    }

    #[inline]
    pub fn begin_collective(&mut self, id: CollectiveId, name: impl FnOnce() -> &'static str) {
        if self.is_on {
            self.open_collective(id, name());
        }
    }

    #[inline]
    pub fn end_collective(&mut self, id: CollectiveId) {
        if self.is_on {
            self.close_collective(id);
        }
    }

    #[cold]
    fn open_collective(&mut self, id: CollectiveId, operation: &'static str) {
        let CollectiveId { context: communicator, sequence } = id;
        let span =
            tracing::debug_span!(target: TARGET, "collective", operation, communicator, sequence);
        self.collectives.insert(id, span);
        self.note_call(Call::Step);
        self.note(|recorder, now| recorder.begin_collective(now, id, operation));
    }

    #[cold]
    fn close_collective(&mut self, id: CollectiveId) {
        self.collectives.remove(&id);
        self.note(|recorder, now| recorder.end_collective(now, id));
    }

    /// Whether a long message is under way.
    #[inline]
    pub fn note_bulk(&mut self, is_moving: bool) {
        if self.recorder.as_ref().is_some_and(|recorder| recorder.is_moving_bulk != is_moving) {
            self.note(|recorder, _| recorder.is_moving_bulk = is_moving);
        }
    }

    /// Returns nothing if there is no timeline.
    pub fn open_region(&mut self, name: &str) -> Option<u64> {
        self.recorder.as_mut().map(|recorder| recorder.regions.open(monotonic(), name))
    }

    pub fn close_region(&mut self, number: u64) {
        self.note(|recorder, now| recorder.close_region(now, number));
    }

    /// The engine's own time may be some microseconds old, so the timeline reads the clock itself.
    #[cold]
    fn note(&mut self, change: impl FnOnce(&mut Recorder, u64)) {
        if let Some(recorder) = &mut self.recorder {
            let now = monotonic();
            change(recorder, now);
            recorder.update_activity(now);
        }
    }
}

fn lane(bulk: bool) -> &'static str {
    if bulk { "bulk" } else { "priority" }
}
