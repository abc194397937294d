//! One rank's part in a collective, as a graph of steps.
//!
//! An algorithm is written as a sequential program, and the builder works out what may run at once:
//! a step waits for the earlier ones that write what it touches, or read what it writes. That also
//! keeps the engine from aliasing memory. The nth send to a rank matches that rank's nth receive
//! from this one, whichever order they start in.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::place::Area;
use super::{Place, Team};
use crate::base::{Map, Rank};
use crate::wire::{Operator, Signature};

pub(super) type StepId = u32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Send { peer: Rank, index: u32, from: Place },
    Receive { into: Place },
    Copy { from: Place, into: Place },
    Reduce { from: Place, into: Place, from_first: bool },
    Identity { into: Place },
    Widen { from: Place, into: Place },
    Narrow { from: Place, into: Place },
    Divide { into: Place, terms: usize },
}

#[derive(Debug)]
pub(super) struct Step {
    pub action: Action,
    /// How many steps must end before it starts.
    pub blockers: u32,
    pub dependents: Vec<StepId>,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(super) signature: Signature,
    pub(super) steps: Vec<Step>,
    pub(super) scratch: usize,
    pub(super) board: usize,
    /// How many areas it finds.
    pub(super) found: usize,
    /// Each partner's messages, by peer.
    pub(super) partners: Map<Rank, Partner>,
}

#[derive(Debug, Default)]
pub(super) struct Partner {
    pub sends: u32,
    pub receives: Vec<StepId>,
}

/// The last steps to touch a stretch of bytes, which runs up to the next stretch.
#[derive(Clone, Default)]
struct Uses {
    writer: Option<StepId>,
    readers: Vec<StepId>,
}

/// Builds a schedule. Ranks are those of the current team.
pub(super) struct Builder {
    pub team: Arc<Team>,
    /// Reductions may be cut only at multiples of this.
    pub unit: usize,
    /// Whether operands must be widened before they are combined.
    pub is_narrow: bool,
    pub schedule: Schedule,
    output_uses: BTreeMap<usize, Uses>,
    scratch_uses: BTreeMap<usize, Uses>,
    board_uses: BTreeMap<usize, Uses>,
    /// The step that fills each found area.
    finders: Vec<Option<StepId>>,
    heard: Vec<StepId>,
}

impl Builder {
    pub fn new(team: Arc<Team>, signature: Signature, unit: usize) -> Self {
        let untouched = BTreeMap::from([(0, Uses::default())]);
        let partners = Map::default();
        Self {
            team,
            unit,
            is_narrow: false,
            schedule: Schedule {
                signature,
                steps: Vec::new(),
                scratch: 0,
                board: 0,
                found: 0,
                partners,
            },
            output_uses: untouched.clone(),
            scratch_uses: untouched.clone(),
            board_uses: untouched,
            finders: Vec::new(),
            heard: Vec::new(),
        }
    }

    pub fn rank(&self) -> Rank {
        self.team.rank
    }

    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// The rank `distance` further round the team, and the one as far back.
    pub fn ahead_and_behind(&self, distance: usize) -> (Rank, Rank) {
        let (rank, size) = (self.rank(), self.size());
        ((rank + distance) % size, (rank + size - distance % size) % size)
    }

    /// Whether operands may be combined out of rank order.
    pub fn commutes(&self) -> bool {
        self.schedule.signature.operator.is_none_or(|operator| operator.commutes())
    }

    /// Runs an algorithm on a team of these ranks, if this one is among them.
    pub fn within(&mut self, ranks: &[Rank], algorithm: impl FnOnce(&mut Self)) {
        if let Some(team) = self.team.of(ranks) {
            let outer = std::mem::replace(&mut self.team, Arc::new(team));
            algorithm(self);
            self.team = outer;
        }
    }

    pub fn scratch(&mut self, len: usize) -> Place {
        let offset = self.schedule.scratch;
        self.schedule.scratch += len;
        Place { area: Area::Scratch, offset, len }
    }

    /// Scratch that is sent to ranks of this host with no copy at this end.
    pub fn board(&mut self, len: usize) -> Place {
        let offset = self.schedule.board;
        self.schedule.board += len;
        Place { area: Area::Board, offset, len }
    }

    /// Scratch for blocks as long as these, one after another.
    pub fn scratch_like(&mut self, blocks: &[Place]) -> Vec<Place> {
        blocks.iter().map(|block| self.scratch(block.len)).collect()
    }

    /// A place for one message of any length, which the caller gets. It can also be sent on.
    pub fn found(&mut self) -> Place {
        self.finders.push(None);
        self.schedule.found += 1;
        Place::whole(Area::Found(self.schedule.found as u32 - 1), 0)
    }

    pub fn send(&mut self, to: Rank, from: Place) -> StepId {
        let peer = self.team.peers[to];
        let sends = &mut self.schedule.partners.entry(peer).or_default().sends;
        let index = std::mem::replace(sends, *sends + 1);
        let step = self.add(Action::Send { peer, index, from }, from, Place::NOWHERE);
        if let Area::Found(area) = from.area {
            self.order(self.finders[area as usize].expect("it is received first"), step);
        }
        step
    }

    pub fn receive(&mut self, from: Rank, into: Place) -> StepId {
        let peer = self.team.peers[from];
        let step = self.add(Action::Receive { into }, Place::NOWHERE, into);
        self.schedule.partners.entry(peer).or_default().receives.push(step);
        if let Area::Found(area) = into.area {
            assert!(self.finders[area as usize].replace(step).is_none(), "it is received once");
        }
        step
    }

    /// Sends an empty message, once all signals that were expected before it have come.
    pub fn signal(&mut self, to: Rank) {
        let step = self.send(to, Place::NOWHERE);
        for index in 0..self.heard.len() {
            self.order(self.heard[index], step);
        }
    }

    pub fn expect_signal(&mut self, from: Rank) {
        let step = self.receive(from, Place::NOWHERE);
        self.heard.push(step);
    }

    /// Does nothing if the two are the same place.
    pub fn copy(&mut self, from: Place, into: Place) {
        assert_eq!(from.len, into.len);
        if from != into && from.len > 0 {
            self.add(Action::Copy { from, into }, from, into);
        }
    }

    /// Copies block to block, in one step wherever both sides run on.
    pub fn copy_blocks(&mut self, from: &[Place], into: &[Place]) {
        let mut run = (Place::NOWHERE, Place::NOWHERE);
        for (&from, &into) in from.iter().zip(into) {
            run = run.0.joined(from).zip(run.1.joined(into)).unwrap_or_else(|| {
                self.copy(run.0, run.1);
                (from, into)
            });
        }
        self.copy(run.0, run.1);
    }

    /// `into = from op into` if `from_first`, and otherwise `into = into op from`.
    pub fn reduce(&mut self, from: Place, into: Place, from_first: bool) {
        assert_eq!(from.len, into.len);
        if from.len > 0 {
            self.add(Action::Reduce { from, into, from_first }, from, into);
        }
    }

    /// Sets a place to the operation's identity. Does nothing if it has none.
    pub fn identity(&mut self, into: Place) {
        if into.len > 0 && self.schedule.signature.operator.is_some_and(Operator::has_identity) {
            self.add(Action::Identity { into }, Place::NOWHERE, into);
        }
    }

    /// Converts operands to twice their bytes.
    pub fn widen(&mut self, from: Place, into: Place) {
        assert_eq!(2 * from.len, into.len);
        if from.len > 0 {
            self.add(Action::Widen { from, into }, from, into);
        }
    }

    pub fn narrow(&mut self, from: Place, into: Place) {
        assert_eq!(from.len, 2 * into.len);
        if from.len > 0 {
            self.add(Action::Narrow { from, into }, from, into);
        }
    }

    /// Turns sums into means. Does nothing for any other operation.
    pub fn divide(&mut self, into: Place, terms: usize) {
        if into.len > 0 && terms > 1 && self.schedule.signature.operator == Some(Operator::Mean) {
            self.add(Action::Divide { into, terms }, Place::NOWHERE, into);
        }
    }

    /// `into = theirs op ours` if `theirs_first`, and otherwise `into = ours op theirs`, where
    /// `theirs` is received. It lands in `into`, unless that is `ours`.
    pub fn receive_reduced(&mut self, from: Rank, ours: Place, into: Place, theirs_first: bool) {
        if ours == into {
            let theirs = self.scratch(into.len);
            self.receive(from, theirs);
            self.reduce(theirs, into, theirs_first);
        } else {
            self.receive(from, into);
            self.reduce(ours, into, !theirs_first);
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
            Area::Board if place.len > 0 => &mut self.board_uses,
            _ => return,
        };
        for edge in [place.offset, place.end()] {
            let before = stretches.range(..=edge).next_back();
            if let Some((_, uses)) = before.filter(|&(&start, _)| start != edge) {
                stretches.insert(edge, uses.clone());
            }
        }
        stretches.range_mut(place.offset..place.end()).for_each(|(_, uses)| visitor(uses));
    }
}
