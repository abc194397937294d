//! The table of operations that users have started and not yet collected.

mod awaited;

use std::task::Waker;
use std::time::Instant;

use super::Protocol;
use super::receive::{Delivery, Receive};
use crate::CompletionQueue;
use crate::collective::{Combination, StepOf};
use crate::error::Fault;
use crate::node::Stage;
use crate::observe::Call;
use crate::remote::ChunkEnd;
use crate::wire::CollectiveId;
use awaited::{Awaited, Looks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OpId(usize);

/// Whom a transfer works for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Send(OpId),
    Receive(OpId),
    Step(StepOf),
    Chunk(ChunkEnd),
    /// Messages that are read ahead.
    Batch(usize),
    /// A send that has completed on a copy.
    Nobody,
}

impl Owner {
    pub(super) fn step(self) -> Option<StepOf> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }
}

/// What an operation does, beside any receive.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// With its transfer, until that has ended.
    Send(usize),
    Collective(CollectiveId),
    Other,
}

impl Subject {
    pub fn collective(self) -> Option<CollectiveId> {
        if let Self::Collective(id) = self { Some(id) } else { None }
    }
}

/// How an operation ended. Receives and probes bring a delivery.
pub(crate) type Outcome = Result<Option<Delivery>, Fault>;

/// Whatever keeps a dropped operation's memory alive.
pub(crate) type Keepsake = Box<dyn Send>;

/// Something that may run users' code, and so waits until the engine is unlocked.
pub(crate) enum Chore {
    Wake(Waker),
    Release(Keepsake),
    Report(Stage),
    Combine(Combination),
    Run(Box<dyn FnOnce() + Send>),
}

enum Watcher {
    Nobody,
    Task(Waker),
    Queue(CompletionQueue, usize),
    /// The handle was dropped.
    Orphan {
        name: &'static str,
        keepsake: Keepsake,
    },
}

pub(super) struct Operation {
    /// A send-receive has two parts, and all others one. It has ended when none is left.
    parts: u8,
    fault: Option<Fault>,
    pub receive: Option<Receive>,
    watcher: Watcher,
    subject: Subject,
    looks: Option<Looks>,
    /// Whether [`Awaited`] lists it.
    is_listed: bool,
}

#[derive(Default)]
pub(crate) struct Operations {
    /// Entries are large, so they are reused in place and never moved in or out.
    table: Vec<Operation>,
    vacant: Vec<OpId>,
    awaited: Awaited,
    /// How many receives have ended well.
    pub received: u64,
    pub chores: Vec<Chore>,
    /// Failures that no handle was left to report: the first of each kind and peer, in order.
    /// A recovery may yet excuse some of them.
    pub unreported: Vec<Fault>,
}

impl Operations {
    /// The first of the unreported failures, which stands for them all.
    pub fn take_unreported(&mut self) -> Option<Fault> {
        self.unreported.drain(..).next()
    }

    #[inline]
    pub fn start(&mut self) -> OpId {
        let op = self.vacant.pop().unwrap_or_else(|| self.grow());
        let operation = &mut self.table[op.0];
        (operation.parts, operation.subject, operation.looks) = (1, Subject::Other, None);
        op
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        self.table.push(Operation {
            parts: 0,
            fault: None,
            receive: None,
            watcher: Watcher::Nobody,
            subject: Subject::Other,
            looks: None,
            is_listed: false,
        });
        OpId(self.table.len() - 1)
    }

    pub fn subject(&self, op: OpId) -> Subject {
        self.table[op.0].subject
    }

    pub(super) fn note_send(&mut self, op: OpId, transfer: usize) {
        self.table[op.0].subject = Subject::Send(transfer);
    }

    #[inline]
    pub fn start_collective(&mut self, id: CollectiveId) -> OpId {
        let op = self.start();
        self.table[op.0].subject = Subject::Collective(id);
        op
    }

    pub fn add_part(&mut self, op: OpId) {
        self.table[op.0].parts += 1;
    }

    #[inline]
    pub(super) fn receive(&mut self, op: OpId) -> &mut Option<Receive> {
        &mut self.table[op.0].receive
    }

    /// Collects the outcome, if the operation has ended.
    #[inline(always)]
    pub fn collect(&mut self, op: OpId) -> Option<Outcome> {
        if self.has_ended(op) {
            return Some(self.remove(op));
        }
        self.note_look(op);
        None
    }

    #[inline]
    pub fn has_ended(&self, op: OpId) -> bool {
        self.table[op.0].parts == 0
    }

    /// Collects the outcome of an operation that has ended.
    #[inline(always)]
    pub fn remove(&mut self, op: OpId) -> Outcome {
        self.vacant.push(op);
        let Operation { fault, receive, watcher, .. } = &mut self.table[op.0];
        if !matches!(watcher, Watcher::Nobody) {
            *watcher = Watcher::Nobody;
        }
        let delivery = Receive::end(receive);
        fault.take().map_or(Ok(delivery), Err)
    }

    /// Has `waker` woken when the operation ends, or nobody. Returns whether it replaces one.
    fn watch(&mut self, op: OpId, waker: Option<Waker>) -> bool {
        let watcher = waker.map_or(Watcher::Nobody, Watcher::Task);
        if let Watcher::Task(old) = std::mem::replace(&mut self.table[op.0].watcher, watcher) {
            self.chores.push(Chore::Release(Box::new(old)));
            return true;
        }
        false
    }
}

impl Protocol {
    /// Has `waker` woken when the operation ends. Until then, this rank counts as waiting.
    pub fn watch(&mut self, op: OpId, waker: Waker, now: impl FnOnce() -> Instant) {
        if !self.operations.watch(op, Some(waker)) && !self.operations.has_ended(op) {
            self.observer.begin_wait(now);
        }
    }

    /// Has `key` queued when the operation ends. That does not count as waiting.
    pub fn report_to(&mut self, op: OpId, queue: &CompletionQueue, key: usize) {
        if self.operations.has_ended(op) {
            return queue.push(key);
        }
        if self.operations.watch(op, None) {
            self.observer.end_wait(self.now, true);
        }
        self.operations.table[op.0].watcher = Watcher::Queue(queue.clone(), key);
    }

    /// Notes that the calling thread does nothing else until the operation ends.
    #[inline]
    pub fn note_blocking(&mut self, op: OpId) {
        self.operations.note_blocking(op);
        self.check_for_rivals(op);
    }

    /// Ends one part of an operation.
    #[inline(always)]
    pub fn part_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        match (&mut self.operations.table[op.0], &result) {
            (Operation { parts, fault: None, watcher: Watcher::Nobody, .. }, Ok(())) => *parts -= 1,
            _ => self.watched_or_failed_part_ended(op, result),
        }
    }

    fn watched_or_failed_part_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        let operation = &mut self.operations.table[op.0];
        if let Err(fault) = result {
            operation.fault.get_or_insert(fault);
        }
        operation.parts -= 1;
        if operation.parts > 0 {
            if let Watcher::Orphan { .. } = operation.watcher {
                self.offer_again(op);
            }
            return;
        }
        let watcher = std::mem::replace(&mut operation.watcher, Watcher::Nobody);
        if operation.fault.is_some() {
            self.offer_again(op);
        }
        match watcher {
            Watcher::Nobody => {}
            Watcher::Queue(queue, key) => queue.push(key),
            Watcher::Task(waker) => {
                self.observer.end_wait(self.now, true);
                self.operations.chores.push(Chore::Wake(waker));
            }
            Watcher::Orphan { name, keepsake } => self.bury(op, name, keepsake),
        }
    }

    /// Takes over an operation whose handle was dropped.
    pub fn abandon(&mut self, op: OpId, name: &'static str, keepsake: Keepsake) {
        if self.operations.watch(op, None) {
            self.observer.note_call(Call::Drop);
            self.observer.end_wait(self.now, true);
        }
        match self.operations.subject(op) {
            Subject::Send(transfer) => self.keep_send(transfer),
            Subject::Collective(id) if self.operations.was_awaited(op) => {
                self.collectives.note_given_up(id);
            }
            _ => {}
        }
        self.cancel(op);
        self.give_back(op);
        match &mut self.operations.table[op.0] {
            Operation { parts: 0, .. } => self.bury(op, name, keepsake),
            operation => operation.watcher = Watcher::Orphan { name, keepsake },
        }
    }

    fn bury(&mut self, op: OpId, name: &'static str, keepsake: Keepsake) {
        self.offer_again(op);
        let is_receive = self.operations.receive(op).is_some();
        let outcome = self.operations.remove(op);
        self.operations.chores.push(Chore::Release(keepsake));
        // A receive that failed has lost nothing of this rank's.
        if let Some(fault) = outcome.err().filter(|_| !is_receive) {
            self.note_unreported(name, fault);
        }
    }

    /// Keeps a failure for `shutdown` to return.
    pub fn note_unreported(&mut self, name: &'static str, fault: Fault) {
        let is_alike = |earlier: &Fault| (earlier.kind, earlier.peer) == (fault.kind, fault.peer);
        if self.membership.excuses(&fault) || self.operations.unreported.iter().any(is_alike) {
            return;
        }
        let cause = format_args!("an earlier {name} failed unseen: {}", fault.cause);
        self.operations.unreported.push(Fault::about(fault.peer, fault.kind, cause));
    }

    pub(super) fn send_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        self.operations.table[op.0].subject = Subject::Other;
        if let Err(fault) = &result {
            // A send-receive must not go on waiting for the answer to a message that never left.
            self.withdraw_receive(op, fault.clone());
            let operation = &self.operations.table[op.0];
            if let (Watcher::Orphan { name, .. }, Some(_)) =
                (&operation.watcher, &operation.receive)
            {
                self.note_unreported(name, fault.clone());
            }
        }
        self.part_ended(op, result);
    }
}
