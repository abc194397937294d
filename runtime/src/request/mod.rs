//! The slots of the operations that users have started and not yet collected.
//!
//! A slot is reused in place. Most of it is reached only under the engine's lock, but a plain success
//! is also published in its [`completion`], where the request collects it without the lock.

mod awaited;
mod completion;
mod completion_queue;
mod id;
#[cfg(test)]
mod model;
mod owner;
mod receive;

use std::sync::{Arc, atomic};
use std::task::Waker;

use crate::base::{CollectiveId, Fault, Stage};
use awaited::{Awaited, Looks};
use completion::NONE;
pub(crate) use completion::{FreeList, Received};
pub use completion_queue::CompletionQueue;
pub(crate) use id::OpId;
pub(crate) use owner::{ChunkEnd, Owner, StepOf, Subject};
pub(crate) use receive::{Delivery, Fill, Match, Receive, ReceiveState, Target};

/// An operation's id, or nothing if it completed as it started.
pub(crate) type Started = Result<Option<OpId>, Fault>;

/// How an operation ended. Receives and probes bring a delivery.
pub(crate) type Outcome = Result<Option<Delivery>, Fault>;

/// Whatever keeps a dropped operation's memory alive.
pub(crate) type KeepAlive = Box<dyn Send>;

/// Something that may run users' code, and so waits until the engine is unlocked.
pub(crate) enum Callback {
    Wake(Waker),
    Release(KeepAlive),
    Report(Stage),
    /// A reduction by a user's closure, whose result ends its step.
    Combine(StepOf, Box<dyn FnOnce() -> Result<(), Fault> + Send>),
    Run(Box<dyn FnOnce() + Send>),
}

enum Watcher {
    Nobody,
    Task(Waker),
    Queue(CompletionQueue, usize),
    /// The request was dropped.
    Orphan {
        name: &'static str,
        keep_alive: KeepAlive,
    },
}

struct Slot {
    id: OpId,
    /// A send-receive has two parts, and all others one. It has ended when none is left.
    parts: u8,
    /// Whether [`Awaited`] lists it.
    is_listed: bool,
    fault: Option<Fault>,
    receive: Option<Receive>,
    watcher: Watcher,
    subject: Subject,
    looks: Option<Looks>,
}

pub(crate) struct Operations {
    table: Vec<Slot>,
    /// The first of the free slots that only the lock's holder knows of.
    vacant: u32,
    pub collected: Arc<FreeList>,
    /// False while the progress thread drives, so that a caller's return is seen under the lock.
    pub publishes: bool,
    awaited: Awaited,
    /// How many receives have ended well.
    pub received: u64,
    pub callbacks: Vec<Callback>,
    /// Failures that no request was left to report: the first of each kind and peer, in order.
    /// A recovery may yet excuse some of them.
    pub unreported: Vec<Fault>,
}

impl Operations {
    pub fn new() -> Self {
        Self {
            table: Vec::new(),
            vacant: NONE,
            collected: Arc::new(FreeList::new()),
            publishes: true,
            awaited: Awaited::default(),
            received: 0,
            callbacks: Vec::new(),
            unreported: Vec::new(),
        }
    }

    #[inline]
    pub fn start(&mut self) -> OpId {
        let slot = self.take_vacant();
        slot.receive = None;
        slot.id
    }

    /// `state` is given the new operation.
    #[inline(always)]
    pub fn start_receive(
        &mut self,
        target: Target,
        state: impl FnOnce(OpId) -> ReceiveState,
    ) -> OpId {
        let slot = self.take_vacant();
        let receive = Receive { target, state: state(slot.id) };
        // What an earlier receive left owns nothing, and dropping it would be a call.
        std::mem::forget(slot.receive.replace(receive));
        slot.id
    }

    #[inline]
    pub fn start_collective(&mut self, id: CollectiveId) -> OpId {
        let op = self.start();
        self.set_subject(op, Subject::Collective(id));
        op
    }

    #[inline(always)]
    fn take_vacant(&mut self) -> &mut Slot {
        if self.vacant == NONE {
            self.find_vacant();
        }
        let slot = &mut self.table[self.vacant as usize];
        self.vacant = slot.id.0.start();
        (slot.parts, slot.subject, slot.looks) = (1, Subject::Other, None);
        slot
    }

    #[inline(never)]
    fn find_vacant(&mut self) {
        self.vacant = self.collected.take();
        if self.vacant == NONE {
            let id = OpId::new(self.table.len());
            id.0.link(NONE);
            self.vacant = id.0.index();
            self.table.push(Slot {
                id,
                parts: 0,
                is_listed: false,
                fault: None,
                receive: None,
                watcher: Watcher::Nobody,
                subject: Subject::Other,
                looks: None,
            });
        }
    }

    pub fn subject(&self, op: OpId) -> Subject {
        self.table[op.index()].subject
    }

    #[inline]
    pub fn set_subject(&mut self, op: OpId, subject: Subject) {
        self.table[op.index()].subject = subject;
    }

    /// Only within the call that started it, since its first part may have ended and been published.
    pub fn add_part(&mut self, op: OpId) {
        op.0.start();
        self.table[op.index()].parts += 1;
    }

    #[inline(always)]
    pub fn receive(&mut self, op: OpId) -> &mut Option<Receive> {
        &mut self.table[op.index()].receive
    }

    #[inline(always)]
    pub fn receive_of(&mut self, op: OpId) -> &mut Receive {
        self.receive(op).as_mut().expect("the operation is a receive")
    }

    #[inline]
    pub fn has_ended(&self, op: OpId) -> bool {
        self.table[op.index()].parts == 0
    }

    /// The same for a look by the program, which is noted if it is in vain.
    #[inline(always)]
    pub fn look(&mut self, op: OpId) -> bool {
        let has_ended = self.has_ended(op);
        if !has_ended {
            self.note_look(op);
        }
        has_ended
    }

    /// Ends a posted receive with a message that is here whole, if the two fit and nothing else
    /// hangs on the receive. Returns whether it did.
    #[inline(always)]
    pub fn fill(&mut self, op: OpId, message: Match, payload: &[u8]) -> bool {
        let Slot {
            parts: parts @ 1,
            fault: None,
            watcher: Watcher::Nobody,
            receive: Some(Receive { target, state }),
            ..
        } = &mut self.table[op.index()]
        else {
            return false;
        };
        let (ReceiveState::Posted { group, .. }, Some(mut room)) =
            (&mut *state, target.plain_fit(message.element, payload.len()))
        else {
            return false;
        };
        let Delivery { peer, tag, bytes, .. } = message.delivery;
        // With that gone it owns nothing, and dropping it would be a call.
        let group = group.take();
        std::mem::forget(std::mem::replace(state, ReceiveState::Matched(message, Fill::Full)));
        room.fill(payload);
        (*parts, self.received) = (0, self.received + 1);
        if self.publishes {
            op.0.publish(Some(Received { peer: peer as u32, tag, bytes: bytes as u64 }));
        }
        drop(group);
        true
    }

    /// Collects the outcome of an operation that has ended.
    #[inline(always)]
    pub fn remove(&mut self, op: OpId) -> Outcome {
        op.0.link(std::mem::replace(&mut self.vacant, op.0.index()));
        let Slot { fault, receive, .. } = &mut self.table[op.index()];
        let delivery = Receive::end(receive);
        fault.take().map_or(Ok(delivery), Err)
    }

    /// Has `waker` woken when the pending operation ends, or nobody. Returns whether it replaces one.
    pub fn watch(&mut self, op: OpId, waker: Option<Waker>) -> bool {
        let watcher = waker.map_or(Watcher::Nobody, Watcher::Task);
        if let Watcher::Task(old) = std::mem::replace(&mut self.table[op.index()].watcher, watcher)
        {
            self.callbacks.push(Callback::Release(Box::new(old)));
            return true;
        }
        false
    }

    /// Has `key` queued when the operation ends. No waker may be watching it.
    pub fn report_to(&mut self, op: OpId, queue: &CompletionQueue, key: usize) {
        match &mut self.table[op.index()] {
            Slot { parts: 0, .. } => queue.push(key),
            slot => slot.watcher = Watcher::Queue(queue.clone(), key),
        }
    }

    /// Ends one part of an operation. Returns whether that has woken a task.
    #[inline(always)]
    pub fn end_part(&mut self, op: OpId, result: Result<(), Fault>) -> bool {
        match (&mut self.table[op.index()], &result) {
            (slot @ Slot { parts: 1, fault: None, watcher: Watcher::Nobody, .. }, Ok(())) => {
                slot.parts = 0;
                if self.publishes {
                    slot.publish();
                }
                false
            }
            _ => self.end_other_part(op, result),
        }
    }

    fn end_other_part(&mut self, op: OpId, result: Result<(), Fault>) -> bool {
        let slot = &mut self.table[op.index()];
        slot.fault = slot.fault.take().or(result.err());
        slot.parts -= 1;
        if slot.parts > 0 {
            return false;
        }
        match std::mem::replace(&mut slot.watcher, Watcher::Nobody) {
            Watcher::Nobody => {}
            Watcher::Queue(queue, key) => queue.push(key),
            Watcher::Task(waker) => {
                self.callbacks.push(Callback::Wake(waker));
                return true;
            }
            Watcher::Orphan { name, keep_alive } => self.bury(op, name, keep_alive),
        }
        false
    }

    /// Takes over an operation whose request was dropped, and whose receive has been undone.
    pub fn adopt(&mut self, op: OpId, name: &'static str, keep_alive: KeepAlive) {
        match &mut self.table[op.index()] {
            Slot { parts: 0, .. } => self.bury(op, name, keep_alive),
            slot => slot.watcher = Watcher::Orphan { name, keep_alive },
        }
    }

    fn bury(&mut self, op: OpId, name: &'static str, keep_alive: KeepAlive) {
        let is_receive = self.receive(op).is_some();
        let outcome = self.remove(op);
        self.callbacks.push(Callback::Release(keep_alive));
        // A receive that failed has lost nothing of this rank's.
        if let Some(fault) = outcome.err().filter(|_| !is_receive) {
            self.note_unreported(name, fault);
        }
    }

    /// Keeps the failure of an operation's send, if its request was dropped.
    pub fn note_if_orphan(&mut self, op: OpId, fault: &Fault) {
        if let Watcher::Orphan { name, .. } = self.table[op.index()].watcher {
            self.note_unreported(name, fault.clone());
        }
    }

    /// Keeps a failure for `shutdown` to return.
    pub fn note_unreported(&mut self, name: &'static str, fault: Fault) {
        let is_alike = |earlier: &Fault| (earlier.kind, earlier.peer) == (fault.kind, fault.peer);
        if !self.unreported.iter().any(is_alike) {
            let cause = format_args!("an earlier {name} failed unseen: {}", fault.cause);
            self.unreported.push(Fault::about(fault.peer, fault.kind, cause));
        }
    }
}

impl Slot {
    /// Memory that the receive allocated can't be published.
    #[inline(always)]
    fn publish(&self) {
        match &self.receive {
            None => self.id.0.publish(None),
            Some(Receive { state: ReceiveState::Matched(message, Fill::Full), .. }) => {
                if let Delivery { peer, tag, bytes, block: None, .. } = message.delivery {
                    self.id.0.publish(Some(Received {
                        peer: peer as u32,
                        tag,
                        bytes: bytes as u64,
                    }));
                }
            }
            Some(_) => {}
        }
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        OpId::retire(self.table.iter().map(|slot| slot.id));
    }
}
