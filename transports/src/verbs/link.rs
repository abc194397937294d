//! A link, and the work that each of its states leaves for the next flush.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Transport};

use super::lane::LaneSender;
use super::path::Path;
use super::reads::Reads;
use super::relay::Relay;
use super::state::State;
use super::task::{Origin, Task};
use super::{PRIORITY, Verbs};
use crate::sinks::SinkQueue;

/// The side channel can break before the peer's last packets are in, and a pair that has stopped
/// can take a moment to say that it has let go. Both get this long.
pub(super) const LINGER: Duration = Duration::from_millis(20);

pub(super) struct VerbsLink {
    pub state: State,
    /// The home path, and then the stripes. None if the link was fenced before it began.
    pub paths: Vec<Path>,
    /// A send returned a short count, so `Inbox::writable` must follow.
    pub owes_writable: bool,
    pub is_due: bool,
    /// A large message has been exposed.
    pub wants_stripes: bool,
    pub sinks: SinkQueue,
    pub reads: Reads,
    pub relay: Relay,
    /// Tasks, with their lanes, that came before the link opened or after it failed.
    pub waiting: Vec<(usize, Task)>,
    /// What the side channel has yet to take, and the start of its next frame.
    pub unsent: VecDeque<u8>,
    pub heard: Vec<u8>,
    /// Once it is fenced, the end of the wait for the NIC.
    let_go_by: Option<Instant>,
}

impl VerbsLink {
    pub fn new(state: State, paths: Vec<Path>) -> Box<Self> {
        Box::new(Self {
            state,
            paths,
            owes_writable: false,
            is_due: false,
            wants_stripes: false,
            sinks: SinkQueue::default(),
            reads: Reads::default(),
            relay: Relay::default(),
            waiting: Vec::new(),
            unsent: VecDeque::new(),
            heard: Vec::new(),
            let_go_by: None,
        })
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Opening | State::Open | State::OnSockets)
    }

    #[inline(always)]
    pub fn lane(&mut self, path: usize, lane: usize) -> Option<&mut LaneSender> {
        self.paths.get_mut(path)?.lanes.get_mut(lane)
    }

    fn lanes(&mut self) -> impl Iterator<Item = &mut LaneSender> {
        self.paths.iter_mut().flat_map(|path| &mut path.lanes)
    }
}

impl Verbs {
    /// Notes a failure for the next flush to report.
    #[inline(always)]
    pub(super) fn check(&mut self, peer: Rank, result: io::Result<()>) {
        if let Err(cause) = result {
            self.break_link(peer, cause);
        }
    }

    #[cold]
    pub(super) fn break_link(&mut self, peer: Rank, cause: io::Error) {
        if !self.link(peer).is_alive() {
            return;
        }
        if peer == self.rank {
            // Their accesses go through it.
            for other in 0..self.links.len() {
                if self.links[other].as_ref().is_some_and(|it| matches!(it.state, State::OnSockets))
                {
                    self.break_link(other, io::Error::other(cause.to_string()));
                }
            }
        }
        self.set_state(peer, State::Broken(cause));
    }

    /// Returns the old state.
    pub(super) fn set_state(&mut self, peer: Rank, state: State) -> State {
        let watches =
            |state: &State| usize::from(matches!(state, State::Opening | State::OnSockets));
        self.side_watchers += watches(&state);
        let old = mem::replace(&mut self.link(peer).state, state);
        self.side_watchers -= watches(&old);
        self.make_due(peer);
        old
    }

    /// Ends the opening, and starts what has waited for that.
    pub(super) fn open_as(&mut self, peer: Rank, state: State) {
        self.set_state(peer, state);
        for (lane, task) in mem::take(&mut self.link(peer).waiting) {
            self.queue(peer, lane, task);
        }
        if matches!(self.link(peer).state, State::OnSockets) {
            let sinks = Vec::from_iter(self.link(peer).sinks.drain());
            sinks.into_iter().for_each(|sink| self.expect_bulk(peer, sink));
        }
    }

    #[inline]
    pub(super) fn make_due(&mut self, peer: Rank) {
        if !mem::replace(&mut self.link(peer).is_due, true) {
            self.due.push(peer);
        }
    }

    pub(super) fn queue(&mut self, peer: Rank, lane: usize, task: Task) {
        let link = self.link(peer);
        match (&link.state, task) {
            (State::Open, task) => link.paths[0].lanes[lane].queue(task),
            (State::OnSockets, Task::Stream(source)) => {
                self.side.send_bulk(peer, source);
                self.is_side_due = true;
            }
            (State::OnSockets, Task::Note(_)) => {}
            (State::OnSockets, task) => link.relay.queue(task, None),
            (_, task) => link.waiting.push((lane, task)),
        }
        self.make_due(peer);
    }

    pub(super) fn expect_bulk(&mut self, peer: Rank, sink: Sink) {
        let link = self.link(peer);
        match link.state {
            State::Opening | State::Open => link.sinks.push(sink),
            State::OnSockets => {
                self.side.recv_bulk(peer, sink);
                self.is_side_due = true;
            }
            _ => {
                link.sinks.push(sink);
                self.make_due(peer);
            }
        }
    }

    #[inline(never)]
    pub(super) fn send_gathered(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.link(peer);
        let Some(link) = &mut self.links[peer] else { return 0 };
        let sent = match link.state {
            State::Open => link.paths[0].lanes[PRIORITY].send(parts, &mut self.slots),
            State::OnSockets => Ok(self.send_on_side(peer, parts)),
            _ => Ok(0),
        };
        let count = *sent.as_ref().unwrap_or(&0);
        self.link(peer).owes_writable |= count < parts.iter().map(|part| part.len()).sum();
        self.check(peer, sent.map(drop));
        count
    }

    pub(super) fn hang_up(&mut self, peer: Rank) {
        self.link(peer).lanes().for_each(|lane| lane.pair.stop());
        self.side.fence(peer);
        self.is_side_due = true;
    }

    /// Gives a task that has ended to whoever waits for it.
    pub(super) fn hand_back(&mut self, peer: Rank, task: Task, inbox: &mut dyn Inbox) {
        match task {
            Task::Stream(source) => inbox.sent(peer, source),
            Task::Fetch(_, sink, _) => inbox.received(peer, sink),
            Task::Part(_, _, sink, _) => {
                let last = Arc::into_inner(sink).and_then(|sink| sink.into_inner().ok());
                last.into_iter().for_each(|sink| inbox.received(peer, sink));
            }
            Task::Window(_, access, Origin::Engine(number)) => inbox.accessed(number, access),
            Task::Window(_, access, Origin::Peer(asker)) => self.answer_access(asker, &access),
            Task::Note(_) | Task::Probe => {}
        }
    }

    pub(super) fn flush_peer(&mut self, peer: Rank, now: Instant, inbox: &mut dyn Inbox) {
        let link = self.link(peer);
        link.is_due = false;
        match link.state {
            State::Opening | State::Reported => {}
            State::Open | State::OnSockets => {
                let result = self.post_work(peer);
                if mem::take(&mut self.link(peer).owes_writable) {
                    inbox.writable(peer);
                }
                self.check(peer, result);
            }
            State::Broken(_) => {
                self.hang_up(peer);
                // What has arrived is no more than the queue holds.
                for _ in 0..self.sizes.completions() {
                    if !self.take_completions(inbox) {
                        break;
                    }
                }
                if let State::Broken(cause) = self.set_state(peer, State::Reported) {
                    inbox.failed(peer, cause);
                }
            }
            State::Fenced => self.give_all_back(peer, now, inbox),
        }
    }

    fn post_work(&mut self, peer: Rank) -> io::Result<()> {
        self.start_reads(peer);
        self.ask_over_side(peer);
        let Some(link) = self.links[peer].as_mut().filter(|it| matches!(it.state, State::Open))
        else {
            return Ok(());
        };
        for lane in link.lanes().filter(|lane| lane.has_work()) {
            if lane.post_work(&self.pins, &mut self.slots)? && !self.starved.contains(&peer) {
                self.starved.push(peer);
            }
        }
        Ok(())
    }

    fn give_all_back(&mut self, peer: Rank, now: Instant, inbox: &mut dyn Inbox) {
        let Some(link) = &mut self.links[peer] else { return };
        // A kept registration outlasts its message, so only a completion says that the NIC is done.
        if link.lanes().any(|lane| lane.is_using_loans()) {
            let deadline = link.let_go_by.get_or_insert_with(|| {
                self.closing.push_back((now + LINGER, peer, None));
                now + LINGER
            });
            if now < *deadline {
                return;
            }
        }
        let stripes = link.paths.iter_mut().skip(1).flat_map(|path| &mut path.lanes);
        let mut tasks: Vec<_> = stripes.flat_map(LaneSender::abandon).collect();
        self.striped_tasks -= tasks.len();
        tasks.extend(link.lanes().flat_map(LaneSender::abandon));
        tasks.extend(link.waiting.drain(..).map(|(_, task)| task).chain(link.relay.abandon()));
        link.sinks.drain().chain(link.reads.abandon()).for_each(|sink| inbox.received(peer, sink));
        tasks.into_iter().for_each(|task| self.hand_back(peer, task, inbox));
    }
}
