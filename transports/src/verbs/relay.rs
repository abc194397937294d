//! Reads and accesses that the NIC can't do, which the owner is asked for over the side channel.
//!
//! - On a link that uses sockets, the owner passes each access to its own NIC. So that checks the key
//!   and the bounds, and all of a window's atomics are still done in one place.
//! - The owner copies from an exposure that it announced and then failed to register.
//!
//! A link has only one of the two, and its answers come in order.

use std::collections::VecDeque;
use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Access, Inbox};

use super::frames::{Frame, PIECE, Question};
use super::task::{Origin, Task};
use super::{PRIORITY, Verbs};

/// The questions that may be open, which bounds what an owner holds for a peer.
const MOST_OPEN: usize = 16;
/// Its own questions, those answers, and the priority lane.
const MOST_UNSENT: usize = (2 * MOST_OPEN + 4) * PIECE;

#[derive(Default)]
pub(super) struct Relay {
    /// A fetch has the owner's number for its exposure.
    tasks: VecDeque<(Task, Option<u16>)>,
    /// The task and the offset that the next question is for.
    next: (usize, usize),
    /// How much of the first task has been answered.
    answered: usize,
    open: usize,
    /// The peer's accesses that our NIC has.
    serving: usize,
}

impl Relay {
    pub fn queue(&mut self, task: Task, exposure: Option<u16>) {
        self.tasks.push_back((task, exposure));
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = Task> {
        self.tasks.drain(..).map(|(task, _)| task)
    }

    fn next_question(&mut self) -> Option<(Question, Vec<u8>)> {
        let (index, offset) = self.next;
        let (task, exposure) = self.tasks.get_mut(index).filter(|_| self.open < MOST_OPEN)?;
        let total = task.extent().1;
        let (len, skip) = ((total - offset).min(PIECE), offset as u64);
        let question = match (&*task, *exposure) {
            (Task::Fetch(at, ..), Some(number)) => {
                Question::Exposed { number, address: at.plus(skip).address, len }
            }
            (Task::Window(at, Access::Get(_), _), _) => Question::Get(at.plus(skip), len),
            (Task::Window(at, Access::Put(_), _), _) => Question::Put(at.plus(skip)),
            (&Task::Window(at, Access::Atomic(atomic, _), _), _) => Question::Atomic(at, atomic),
            _ => unreachable!("only fetches and accesses are relayed"),
        };
        self.next = if offset + len == total { (index + 1, 0) } else { (index, offset + len) };
        self.open += 1;
        Some((question, task.bytes().get(offset..offset + len).unwrap_or_default().into()))
    }

    /// Returns the task that it ends, if any.
    fn take_answer(&mut self, bytes: &[u8]) -> io::Result<Option<Task>> {
        let unasked = || io::Error::other("it answered what nobody asked");
        let (task, _) = self.tasks.front_mut().filter(|_| self.open > 0).ok_or_else(unasked)?;
        let total = task.extent().1;
        let range = self.answered..total.min(self.answered + PIECE);
        let into = task.sink().map_or(&mut [][..], |sink| &mut sink[range.clone()]);
        (into.len() == bytes.len()).then(|| into.copy_from_slice(bytes)).ok_or_else(unasked)?;
        (self.open, self.answered) = (self.open - 1, range.end);
        if range.end < total {
            return Ok(None);
        }
        (self.next.0, self.answered) = (self.next.0 - 1, 0);
        Ok(self.tasks.pop_front().map(|(task, _)| task))
    }
}

impl Verbs {
    pub(super) fn ask_over_side(&mut self, peer: Rank) {
        while let Some((question, payload)) = self.link(peer).relay.next_question() {
            self.say(peer, Frame::Ask(question), &payload);
        }
    }

    pub(super) fn on_answer(
        &mut self,
        peer: Rank,
        bytes: &[u8],
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        if let Some(task) = self.link(peer).relay.take_answer(bytes)? {
            self.hand_back(peer, task, inbox);
        }
        self.make_due(peer);
        Ok(())
    }

    pub(super) fn on_question(
        &mut self,
        peer: Rank,
        question: Question,
        payload: &[u8],
    ) -> io::Result<()> {
        let link = self.link(peer);
        let refusal = || io::Error::other("it asked for more than it may have");
        if link.relay.serving >= MOST_OPEN || link.unsent.len() > MOST_UNSENT {
            return Err(refusal());
        }
        let (at, access) = match question {
            Question::Exposed { number, address, len: len @ ..=PIECE } => {
                let bytes = self.exposed_bytes(peer, number, (address, len)).ok_or_else(refusal)?;
                self.say(peer, Frame::Answer, &bytes);
                return Ok(());
            }
            Question::Get(at, len @ ..=PIECE) => (at, Access::Get(vec![0; len].into())),
            Question::Put(at) if !payload.is_empty() => (at, Access::Put(payload.to_vec().into())),
            Question::Atomic(at, atomic) => (at, Access::Atomic(atomic, vec![0; 8].into())),
            _ => return Err(refusal()),
        };
        link.relay.serving += 1;
        if !self.link(self.rank).is_alive() {
            return Err(io::Error::other("this rank's NIC no longer serves its windows"));
        }
        self.queue(self.rank, PRIORITY, Task::Window(at, access, Origin::Peer(peer)));
        Ok(())
    }

    pub(super) fn answer_access(&mut self, peer: Rank, access: &Access) {
        self.link(peer).relay.serving -= 1;
        if self.link(peer).is_alive() && self.link(self.rank).is_alive() {
            let bytes = match access {
                Access::Get(sink) | Access::Atomic(_, sink) => &**sink,
                Access::Put(_) => &[],
            };
            self.say(peer, Frame::Answer, bytes);
        }
    }
}
