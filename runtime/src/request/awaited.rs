//! Which pending operations the program is waiting for, as far as the engine can see.

use super::{OpId, Operations, Watcher};
use crate::wire::Evidence;

/// The program's looks at an operation that had not ended.
#[derive(Clone, Copy)]
pub(super) struct Looks {
    /// The epoch of the latest.
    epoch: u32,
    /// [`Operations::received`] at the first.
    received: u64,
    is_blocking: bool,
}

/// The latest probe that found nothing.
#[derive(Clone, Copy)]
struct EmptyProbe {
    epoch: u32,
    received: u64,
    /// No receive has ended since the one before it.
    is_repeat: bool,
}

#[derive(Default)]
pub(super) struct Awaited {
    epoch: u32,
    /// Holds every operation that has looks, and some that no longer have.
    listed: Vec<OpId>,
    empty_probe: Option<EmptyProbe>,
}

impl Operations {
    #[inline(always)]
    pub(super) fn note_look(&mut self, op: OpId) {
        let (epoch, operation) = (self.awaited.epoch, &mut self.table[op.index()]);
        let first = Looks { epoch, received: self.received, is_blocking: false };
        operation.looks.get_or_insert(first).epoch = epoch;
        if !std::mem::replace(&mut operation.is_listed, true) {
            self.awaited.listed.push(op);
        }
    }

    /// Notes that a thread does nothing else until the operation ends.
    #[inline]
    pub fn note_blocking(&mut self, op: OpId) {
        let (epoch, received) = (self.awaited.epoch, self.received);
        self.table[op.index()].looks = Some(Looks { epoch, received, is_blocking: true });
    }

    pub fn is_blocking(&self, op: OpId) -> bool {
        self.table[op.index()].looks.is_some_and(|looks| looks.is_blocking)
    }

    pub fn was_awaited(&self, op: OpId) -> bool {
        self.table[op.index()].looks.is_some()
    }

    pub fn note_empty_probe(&mut self) {
        let (epoch, received) = (self.awaited.epoch, self.received);
        let is_repeat = self.awaited.empty_probe.is_some_and(|last| last.received == received);
        self.awaited.empty_probe = Some(EmptyProbe { epoch, received, is_repeat });
    }

    pub fn begin_epoch(&mut self, passed: u32) {
        self.awaited.epoch = self.awaited.epoch.wrapping_add(passed);
    }

    /// How sure it is that a loop of probes is all that the program does.
    pub fn evidence_of_probes(&self) -> Option<Evidence> {
        let probe = self.awaited.empty_probe.filter(|probe| self.is_recent(probe.epoch))?;
        let is_loop = probe.is_repeat && probe.received == self.received;
        Some(if is_loop { Evidence::Likely } else { Evidence::Faint })
    }

    /// Each comes with how sure it is that the program can do nothing else meanwhile.
    pub fn awaited(&mut self) -> Vec<(OpId, Evidence)> {
        self.awaited.listed.retain(|op| {
            let operation = &mut self.table[op.index()];
            operation.is_listed = operation.parts > 0 && operation.looks.is_some();
            operation.is_listed
        });
        self.awaited.listed.iter().filter_map(|&op| Some((op, self.evidence(op)?))).collect()
    }

    fn evidence(&self, op: OpId) -> Option<Evidence> {
        let operation = &self.table[op.index()];
        let looks = operation.looks?;
        let is_awaited = match operation.watcher {
            Watcher::Task(_) => true,
            Watcher::Nobody => looks.is_blocking || self.is_recent(looks.epoch),
            Watcher::Orphan { .. } | Watcher::Queue(..) => false,
        };
        is_awaited.then_some(match (looks.received == self.received, looks.is_blocking) {
            // Other receives have ended meanwhile, as they do beside one that awaits a stop message.
            (false, _) => Evidence::Faint,
            (true, false) => Evidence::Likely,
            (true, true) => Evidence::Sure,
        })
    }

    fn is_recent(&self, epoch: u32) -> bool {
        self.awaited.epoch.wrapping_sub(epoch) <= 1
    }
}
