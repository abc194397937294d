//! One rank's timeline, kept until it is taken in batches. Times are [`monotonic`] nanoseconds.
//!
//! Totals are exact. Events are limited: once half of the budget is spent, only waits and collectives
//! above some length are kept, and that length doubles as the other half goes.
//!
//! A wait is cut wherever something that it needed arrives, and each piece is put down to the sender.
//!
//! A pending request is no proof of waiting: a task may await a stop message all through the job.
//! Once the program has gone on beside a request, that is in the *background*. While only such
//! are pending, time counts as waiting if one of them ends it, and not if the program's next call does.

use std::borrow::Cow;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::Passage;
use super::regions::{Activity, Regions, Spent};
use crate::base::{CollectiveId, Map, Rank};

/// The shortest event that is kept once messages no longer are: a round trip on Ethernet.
const FIRST_THRESHOLD: u64 = 20_000;
/// Doublings within the budget's second half. After as many, the threshold is about six hours.
const DOUBLINGS: usize = 30;
/// A future polls in slices, and an executor takes far less than this between two.
const SLICE_GAP: u64 = 50_000;

/// Nanoseconds on the system's monotonic clock, which processes of one host share.
pub fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Something on a rank's timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Event {
    /// The waits of one rank never overlap.
    Wait {
        from: u64,
        to: u64,
        peer: Option<Rank>,
    },
    Collective {
        from: u64,
        to: u64,
        name: Cow<'static, str>,
        communicator: u64,
        sequence: u64,
    },
    Region {
        from: u64,
        to: u64,
        name: String,
    },
    Sent(u64, Passage),
    Received(u64, Passage),
}

/// What went to one peer, and how long it was waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Row {
    pub messages: u64,
    pub bytes: u64,
    pub waited: u64,
    /// Unlike the others, since the job began.
    pub retransmits: u64,
}

/// What has happened since the last batch.
#[derive(Debug, Default)]
pub struct Batch {
    /// When it was taken.
    pub until: u64,
    /// The start of the wait that goes on, which is in no event or total yet.
    pub waiting_since: Option<u64>,
    /// Each kind in the order of its ends.
    pub events: Vec<Event>,
    /// Events that the budget had no room for.
    pub left_out: u64,
    /// The length of all waits, kept or not.
    pub waited: u64,
    /// Only the peers that something has changed for.
    pub rows: Vec<(Rank, Row)>,
    /// Messages and bytes sent, by the number of bits in a message's length.
    pub sizes: Vec<(u32, [u64; 2])>,
    /// The time in each region.
    pub spent: Vec<Spent>,
}

/// What a program does that shows it to be running.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Call {
    /// It starts a receive, a probe or a collective, or leaves the job.
    Step,
    /// It sends, or accesses a window. A timer may do that while the real work waits, so this puts
    /// only requests in the background that have been pending for most of the time since the first call.
    Send,
    /// It gives up a pending request.
    Drop,
}

#[derive(Default)]
struct Wait {
    from: u64,
    /// When one of several requests last ended.
    proven_until: u64,
    /// Who was last heard from, and when. What follows may yet be put down to another.
    heard: Option<(Rank, u64)>,
    /// Stands in if nothing that was awaited comes, as in a probe.
    last_sender: Option<Rank>,
    paused_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Recorder {
    budget: usize,
    kept: usize,
    /// The latest end of a wait, or batch of a job that was not over.
    last_active: u64,
    first_call: Option<u64>,
    waiters: usize,
    /// How many of the waiters are in the background.
    background: usize,
    /// The wait of the others, and when the first of them came.
    wait: Option<Wait>,
    waited_since: u64,
    /// The time since the last call or wait, and who was last heard from in it.
    lull: (u64, Option<Rank>),
    collectives: Map<CollectiveId, (u64, &'static str)>,
    batch: Batch,
    rows: Map<Rank, Row>,
    sizes: Map<u32, [u64; 2]>,
    pub regions: Regions,
    pub is_moving_bulk: bool,
}

impl Recorder {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// What a program computes once the job `is_over` holds nobody up, and is left off its timeline.
    pub fn take(&mut self, now: u64, is_over: bool) -> Batch {
        self.end_stale_pause(now);
        // A long stream from one peer is one piece, and would otherwise have no cause until it ends.
        if let Some(wait) = &mut self.wait
            && let Some((peer, at)) = wait.heard.filter(|&(_, at)| at > wait.from)
        {
            let from = std::mem::replace(&mut wait.from, at);
            self.add_wait(from, at, Some(peer));
        }
        if !is_over || self.last_active == 0 {
            self.last_active = now;
        }
        Batch {
            until: self.last_active,
            spent: self.regions.take(self.last_active),
            waiting_since: self.wait.as_ref().map(|wait| wait.from),
            rows: self.rows.drain().collect(),
            sizes: self.sizes.drain().collect(),
            ..std::mem::take(&mut self.batch)
        }
    }

    pub fn begin_wait(&mut self, now: u64) {
        self.waiters += 1;
        if self.waiters == self.background + 1 {
            self.end_stale_pause(now);
            self.waited_since = now;
            self.wait.get_or_insert(Wait { from: now, ..Wait::default() }).paused_at = None;
        }
    }

    pub fn end_wait(&mut self, now: u64, has_ended: bool) {
        self.waiters -= 1;
        if self.waiters < self.background {
            // The slice of a future that is polled again has ended by now.
            self.close_wait(self.wait.as_ref().and_then(|wait| wait.paused_at).unwrap_or(now));
        }
        let is_last = self.waiters <= self.background;
        match &mut self.wait {
            Some(_) if is_last && has_ended => self.close_wait(now),
            Some(wait) if is_last => wait.paused_at = Some(now),
            Some(wait) if has_ended => wait.proven_until = now,
            None if has_ended => self.add_wait(self.lull.0, now, self.lull.1),
            _ => {}
        }
        self.background = self.background.min(self.waiters);
    }

    pub fn note_call(&mut self, now: u64, call: Call) {
        let is_old = now + *self.first_call.get_or_insert(now) > 2 * self.waited_since;
        if self.waiters > self.background && (call == Call::Step || (call == Call::Send && is_old))
        {
            self.background = self.waiters;
            let proven = |wait: &Wait| wait.proven_until.max(wait.heard.map_or(0, |(_, at)| at));
            self.close_wait(self.wait.as_ref().map_or(0, proven));
        } else {
            self.end_stale_pause(now);
        }
        self.lull = (now, None);
    }

    fn close_wait(&mut self, to: u64) {
        let Some(Wait { from, heard, last_sender, .. }) = self.wait.take() else { return };
        self.add_wait(from, to, heard.map(|(peer, _)| peer).or(last_sender));
    }

    fn end_stale_pause(&mut self, now: u64) {
        let paused_at = self.wait.as_ref().and_then(|wait| wait.paused_at);
        if let Some(at) = paused_at.filter(|at| now > at + SLICE_GAP) {
            self.close_wait(at);
        }
    }

    pub fn heard(&mut self, now: u64, peer: Rank) {
        self.lull.1 = Some(peer);
        let Some(wait) = &mut self.wait else { return };
        let before = wait.heard.replace((peer, wait.paused_at.unwrap_or(now)));
        if let Some((other, at)) = before.filter(|&(other, _)| other != peer) {
            let from = std::mem::replace(&mut wait.from, at);
            self.add_wait(from, at, Some(other));
        }
    }

    /// Something has come from the peer that no operation is known to need.
    pub fn noticed(&mut self, peer: Rank) {
        if let Some(wait) = &mut self.wait {
            wait.last_sender = Some(peer);
        }
    }

    fn add_wait(&mut self, from: u64, to: u64, peer: Option<Rank>) {
        if to <= from {
            return;
        }
        self.last_active = self.last_active.max(to);
        self.lull.0 = self.lull.0.max(to);
        self.batch.waited += to - from;
        if let Some(peer) = peer {
            self.rows.entry(peer).or_default().waited += to - from;
        }
        self.keep(to - from, Event::Wait { from, to, peer });
    }

    pub fn sent(&mut self, now: u64, passage: Passage) {
        let row = self.rows.entry(passage.peer).or_default();
        (row.messages, row.bytes) = (row.messages + 1, row.bytes + passage.bytes);
        let size = self.sizes.entry(u64::BITS - passage.bytes.leading_zeros()).or_default();
        *size = [size[0] + 1, size[1] + passage.bytes];
        self.keep(0, Event::Sent(now, passage));
    }

    pub fn received(&mut self, now: u64, passage: Passage, was_awaited: bool) {
        if was_awaited {
            self.heard(now, passage.peer);
        } else {
            self.noticed(passage.peer);
        }
        self.keep(0, Event::Received(now, passage));
    }

    pub fn begin_collective(&mut self, now: u64, id: CollectiveId, name: &'static str) {
        self.collectives.insert(id, (now, name));
    }

    pub fn end_collective(&mut self, to: u64, id: CollectiveId) {
        let Some((from, name)) = self.collectives.remove(&id) else { return };
        self.regions.end_collective(to, name);
        let (name, CollectiveId { context: communicator, sequence }) = (name.into(), id);
        self.keep(to - from, Event::Collective { from, to, name, communicator, sequence });
    }

    pub fn close_region(&mut self, to: u64, number: u64) {
        let Some((name, from)) = self.regions.close(to, number) else { return };
        let name = name.to_owned();
        self.keep(to - from, Event::Region { from, to, name });
    }

    /// Follows every change.
    pub fn update_activity(&mut self, now: u64) {
        let activity = match &self.wait {
            Some(Wait { paused_at: None, .. }) => Activity::Waiting,
            _ if self.is_moving_bulk || !self.collectives.is_empty() => Activity::Overlapping,
            _ => Activity::Computing,
        };
        self.regions.switch(now, activity);
    }

    fn keep(&mut self, length: u64, event: Event) {
        let half = self.budget / 2;
        let threshold = self.kept.checked_sub(half).map_or(0, |beyond| {
            FIRST_THRESHOLD << (beyond * DOUBLINGS / half.max(1)).min(DOUBLINGS)
        });
        if length >= threshold && self.kept < self.budget {
            self.kept += 1;
            self.batch.events.push(event);
        } else {
            self.batch.left_out += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(from: u64, to: u64, peer: Option<Rank>) -> Event {
        Event::Wait { from, to, peer }
    }

    #[test]
    fn each_piece_of_a_wait_is_put_down_to_the_peer_that_ends_it() {
        let mut recorder = Recorder::new(100);
        recorder.begin_wait(10);
        [(20, 1), (30, 1), (70, 2)].into_iter().for_each(|(at, peer)| recorder.heard(at, peer));
        recorder.end_wait(75, true);
        recorder.begin_wait(80);
        let batch = recorder.take(90, false);
        assert_eq!(batch.events, [wait(10, 30, Some(1)), wait(30, 75, Some(2))]);
        assert_eq!((batch.waited, batch.waiting_since), (65, Some(80)));
    }

    #[test]
    fn the_slices_of_a_future_are_one_wait_unless_other_work_comes_between() {
        let mut recorder = Recorder::new(100);
        for (from, to) in [(0, 25_000), (26_000, 51_000), (900_000, 925_000)] {
            recorder.begin_wait(from);
            recorder.end_wait(to, false);
        }
        let events = recorder.take(2_000_000, false).events;
        assert_eq!(events, [wait(0, 51_000, None), wait(900_000, 925_000, None)]);
    }

    #[test]
    fn a_request_that_the_program_runs_beside_counts_only_for_the_stretch_that_it_ends() {
        let mut recorder = Recorder::new(100);
        recorder.begin_wait(10);
        for from in [100, 200] {
            recorder.note_call(from, Call::Step);
            recorder.begin_wait(from);
            recorder.heard(from + 5, 1);
            recorder.end_wait(from + 5, true);
        }
        recorder.note_call(300, Call::Send);
        recorder.heard(350, 2);
        recorder.end_wait(350, true);
        let expected = [wait(100, 105, Some(1)), wait(200, 205, Some(1)), wait(300, 350, Some(2))];
        assert_eq!(recorder.take(400, false).events, expected);
    }

    #[test]
    fn sends_put_a_lifelong_request_in_the_background_and_leave_a_recent_one_waiting() {
        for (from, expected) in [(10, vec![]), (600, vec![wait(600, 900, None)])] {
            let mut recorder = Recorder::new(100);
            recorder.note_call(0, Call::Step);
            recorder.begin_wait(from);
            [700, 800].into_iter().for_each(|at| recorder.note_call(at, Call::Send));
            recorder.note_call(900, Call::Drop);
            recorder.end_wait(900, true);
            assert_eq!(recorder.take(1000, false).events, expected);
        }
    }

    #[test]
    fn a_flood_keeps_to_the_budget_with_exact_totals_and_room_for_a_long_wait() {
        let mut recorder = Recorder::new(1000);
        for number in 0..100_000 {
            let now = number * 1_000_000;
            recorder.sent(now, Passage { peer: 1, number, bytes: 8, bulk: false, tag: None });
            recorder.begin_wait(now);
            recorder.end_wait(now + 500_000, true);
        }
        recorder.begin_wait(200 << 30);
        recorder.end_wait(201 << 30, true);
        let batch = recorder.take(202 << 30, false);
        assert!(batch.events.len() < 1000 && size_of::<Event>() <= 56);
        assert_eq!(batch.events.last(), Some(&wait(200 << 30, 201 << 30, None)));
        assert_eq!(batch.events.len() as u64 + batch.left_out, 200_001);
        assert_eq!(batch.sizes, [(4, [100_000, 800_000])]);
        assert_eq!(batch.waited, 100_000 * 500_000 + (1 << 30));
    }
}
