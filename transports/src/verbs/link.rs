//! A link's states, and the work that each one leaves for the next flush.

use std::io::{self, IoSlice};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Transport};

use super::lane::{LaneSender, Task};
use super::limits::RECEIVES;
use super::{PRIORITY, Verbs};
use crate::sinks::SinkQueue;

pub(super) enum State {
    Opening,
    Open,
    /// The engine has yet to be told.
    Broken(io::Error),
    Reported,
    Fenced,
}

/// The handshake on the side channel.
#[derive(Default)]
pub(super) struct Greeting {
    pub random: u32,
    pub unsent: Vec<u8>,
    pub heard: Vec<u8>,
}

pub(super) struct VerbsLink {
    /// Both, unless the link failed or was fenced before they were made. They are kept to the end,
    /// since destroying a pair can take its completions along, and their slots with them.
    pub lanes: Vec<LaneSender>,
    pub state: State,
    pub greeting: Greeting,
    /// A send returned a short count, so `Inbox::writable` must follow.
    pub owes_writable: bool,
    pub is_due: bool,
    pub sinks: SinkQueue,
    /// Tasks that were queued after the link had failed.
    pub stranded: Vec<Task>,
}

impl VerbsLink {
    pub fn new(state: State) -> Self {
        Self {
            lanes: Vec::new(),
            state,
            greeting: Greeting::default(),
            owes_writable: false,
            is_due: false,
            sinks: SinkQueue::default(),
            stranded: Vec::new(),
        }
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.state, State::Opening | State::Open)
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
    fn break_link(&mut self, peer: Rank, cause: io::Error) {
        if self.link(peer).is_alive() {
            self.set_state(peer, State::Broken(cause));
        }
    }

    /// Returns the old state.
    pub(super) fn set_state(&mut self, peer: Rank, state: State) -> State {
        let old = std::mem::replace(&mut self.link(peer).state, state);
        self.opening -= usize::from(matches!(old, State::Opening));
        self.make_due(peer);
        old
    }

    #[inline]
    pub(super) fn make_due(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.link(peer).is_due, true) {
            self.due.push(peer);
        }
    }

    pub(super) fn queue(&mut self, peer: Rank, lane: usize, task: Task) {
        let link = self.link(peer);
        match link.is_alive() {
            true => link.lanes[lane].queue(task),
            false => link.stranded.push(task),
        }
        self.make_due(peer);
    }

    #[inline(never)]
    pub(super) fn send_gathered(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.link(peer);
        let Some(link) = &mut self.links[peer] else { return 0 };
        let sent = match link.state {
            State::Open => link.lanes[PRIORITY].send(parts, &mut self.slots),
            _ => Ok(0),
        };
        let count = *sent.as_ref().unwrap_or(&0);
        link.owes_writable |= count < parts.iter().map(|part| part.len()).sum();
        self.check(peer, sent.map(drop));
        count
    }

    pub(super) fn hang_up(&mut self, peer: Rank) {
        self.link(peer).lanes.iter_mut().for_each(|lane| lane.pair.stop());
        self.side.fence(peer);
        self.is_side_due = true;
    }

    pub(super) fn flush_peer(&mut self, peer: Rank, inbox: &mut dyn Inbox) {
        let Some(link) = &mut self.links[peer] else { return };
        link.is_due = false;
        match link.state {
            State::Opening | State::Reported => {}
            State::Open => {
                let starved = link.lanes.iter_mut().try_fold(false, |starved, lane| {
                    Ok(lane.post_transfers(&self.device, &mut self.slots)? || starved)
                });
                if std::mem::take(&mut link.owes_writable) {
                    inbox.writable(peer);
                }
                if matches!(starved, Ok(true)) && !self.starved.contains(&peer) {
                    self.starved.push(peer);
                }
                self.check(peer, starved.map(drop));
            }
            State::Broken(_) => {
                self.hang_up(peer);
                // What has arrived is no more than the receive queue holds.
                for _ in 0..RECEIVES {
                    if !self.take_completions(inbox) {
                        break;
                    }
                }
                if let State::Broken(cause) = self.set_state(peer, State::Reported) {
                    inbox.failed(peer, cause);
                }
            }
            State::Fenced => {
                let tasks = link.lanes.iter_mut().flat_map(LaneSender::abandon);
                tasks.chain(link.stranded.drain(..)).for_each(|task| task.hand_back(peer, inbox));
                link.sinks.drain().for_each(|sink| inbox.received(peer, sink));
            }
        }
    }
}
