//! One rank's part in a collective, as a graph of steps.
//!
//! An algorithm is written as a sequential program, and the builder works out what may run at once:
//! a step waits for the earlier ones that write what it touches, or read what it writes. That also
//! keeps the engine from aliasing memory. The nth send to a rank matches that rank's nth receive
//! from this one, whichever order they start in.

use std::collections::BTreeMap;

use crate::group::Group;
use crate::{Map, Rank};

pub(super) type StepId = u32;

/// The memory that a collective works on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Area {
    /// Only ever read.
    Input,
    Output,
    Scratch,
}

/// A range of bytes in one area.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub(super) area: Area,
    pub(super) offset: usize,
    pub len: usize,
}

impl Place {
    /// For messages that only signal.
    pub const NOWHERE: Self = Self::output(0);

    pub const fn input(len: usize) -> Self {
        Self { area: Area::Input, offset: 0, len }
    }

    pub const fn output(len: usize) -> Self {
        Self { area: Area::Output, offset: 0, len }
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { offset: self.offset + offset, len, ..self }
    }

    fn overlaps(self, other: Self) -> bool {
        let end = (self.offset + self.len).min(other.offset + other.len);
        self.area == other.area && self.offset.max(other.offset) < end
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Send { peer: Rank, index: u32, from: Place },
    Receive { into: Place },
    Copy { from: Place, into: Place },
    Reduce { from: Place, into: Place, from_first: bool },
}

#[derive(Debug)]
pub(super) struct Step {
    pub action: Action,
    /// How many steps must end before it starts.
    pub blockers: u32,
    pub dependents: Vec<StepId>,
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    pub(super) steps: Vec<Step>,
    pub(super) scratch: usize,
    /// Each partner's messages, by peer.
    pub(super) partners: Map<Rank, Partner>,
}

#[derive(Debug, Default)]
pub(super) struct Partner {
    sends: u32,
    pub receives: Vec<StepId>,
}

/// The last steps to touch a stretch of bytes, which runs up to the next stretch.
#[derive(Clone, Default)]
struct Uses {
    writer: Option<StepId>,
    readers: Vec<StepId>,
}

/// Builds a schedule. Ranks are those of the communicator.
pub(crate) struct Builder<'a> {
    group: &'a Group,
    schedule: Schedule,
    output_uses: BTreeMap<usize, Uses>,
    scratch_uses: BTreeMap<usize, Uses>,
}

impl<'a> Builder<'a> {
    pub fn new(group: &'a Group) -> Self {
        let untouched = BTreeMap::from([(0, Uses::default())]);
        let schedule = Schedule::default();
        Self { group, schedule, output_uses: untouched.clone(), scratch_uses: untouched }
    }

    pub fn rank(&self) -> Rank {
        self.group.rank
    }

    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// Sets scratch memory aside. It is aligned for elements if every length is whole elements.
    pub fn scratch(&mut self, len: usize) -> Place {
        let offset = self.schedule.scratch;
        self.schedule.scratch += len;
        Place { area: Area::Scratch, offset, len }
    }

    pub fn send(&mut self, to: Rank, from: Place) -> StepId {
        let peer = self.group.peers()[to];
        let sends = &mut self.schedule.partners.entry(peer).or_default().sends;
        let index = std::mem::replace(sends, *sends + 1);
        self.add(Action::Send { peer, index, from }, from, Place::NOWHERE)
    }

    pub fn receive(&mut self, from: Rank, into: Place) -> StepId {
        let peer = self.group.peers()[from];
        let step = self.add(Action::Receive { into }, Place::NOWHERE, into);
        self.schedule.partners.entry(peer).or_default().receives.push(step);
        step
    }

    /// Does nothing if the two are the same place.
    pub fn copy(&mut self, from: Place, into: Place) {
        assert_eq!(from.len, into.len);
        if from != into && from.len > 0 {
            self.add(Action::Copy { from, into }, from, into);
        }
    }

    /// `into = from op into` if `from_first`, and otherwise `into = into op from`.
    pub fn reduce(&mut self, from: Place, into: Place, from_first: bool) {
        assert_eq!(from.len, into.len);
        if from.len > 0 {
            self.add(Action::Reduce { from, into, from_first }, from, into);
        }
    }

    /// Orders two steps that share no memory.
    pub fn order(&mut self, first: StepId, then: StepId) {
        assert!(first < then, "steps wait only for earlier ones");
        let dependents = &mut self.schedule.steps[first as usize].dependents;
        if dependents.last() != Some(&then) {
            dependents.push(then);
            self.schedule.steps[then as usize].blockers += 1;
        }
    }

    pub fn finish(self) -> Schedule {
        self.schedule
    }

    fn add(&mut self, action: Action, reads: Place, writes: Place) -> StepId {
        assert!(writes.area != Area::Input && !reads.overlaps(writes));
        let step = self.schedule.steps.len() as StepId;
        self.schedule.steps.push(Step { action, blockers: 0, dependents: Vec::new() });
        let mut earlier = Vec::new();
        self.visit(reads, |uses| {
            earlier.extend(uses.writer);
            uses.readers.push(step);
        });
        self.visit(writes, |uses| {
            earlier.extend(uses.writer.replace(step));
            earlier.append(&mut uses.readers);
        });
        for first in earlier {
            self.order(first, step);
        }
        step
    }

    fn visit(&mut self, place: Place, mut visitor: impl FnMut(&mut Uses)) {
        let stretches = match place.area {
            Area::Output if place.len > 0 => &mut self.output_uses,
            Area::Scratch if place.len > 0 => &mut self.scratch_uses,
            _ => return,
        };
        let end = place.offset + place.len;
        for edge in [place.offset, end] {
            if let Some((_, uses)) = stretches.range(..=edge).next_back() {
                stretches.insert(edge, uses.clone());
            }
        }
        stretches.range_mut(place.offset..end).for_each(|(_, uses)| visitor(uses));
    }
}
