//! Runs schedules inside the engine, so that every collective advances whoever is driving.
//!
//! A run ends when none of its steps is under way and all are done, or it has failed. Only then is
//! its memory free.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::Signature;
use super::agreement::Ledger;
use super::op::Reduction;
use super::schedule::{Action, Area, Place, Schedule, StepId};
use crate::engine::Wires;
use crate::error::Fault;
use crate::group::Group;
use crate::memory::{Block, Region};
use crate::protocol::{Arrival, Mode, OpId, Outgoing, Owner, Protocol};
use crate::wire::{CollectiveId, Label};
use crate::{ErrorKind, Map};

/// The bytes copied or reduced in one advance: some 30 us of work.
const LOCAL_BUDGET: usize = 256 << 10;

/// Everything that one call of a collective needs.
pub(crate) struct Call {
    pub group: Arc<Group>,
    pub signature: Signature,
    pub schedule: Arc<Schedule>,
    pub reduction: Option<Reduction>,
    pub input: Region,
    pub output: Region,
    /// What scratch memory must be aligned to.
    pub align: usize,
}

/// One step of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepOf {
    pub(super) run: usize,
    pub(super) step: StepId,
}

pub(super) enum State {
    /// Waits for this many steps, or with none for its turn. A receive's message may be here already.
    Blocked(u32, Option<Box<Arrival>>),
    /// A receive that waits for its message.
    Posted,
    Started,
}

pub(super) struct Run {
    pub id: CollectiveId,
    pub call: Call,
    pub states: Vec<State>,
    pub fault: Option<Fault>,
    /// When it began, until its partners have been told that it is stalled.
    pub quiet_since: Option<Instant>,
    /// Steps that are queued or use memory.
    pub under_way: usize,
    unfinished: usize,
    op: OpId,
    scratch: Region,
    _scratch: Block,
}

impl Run {
    pub fn region(&self, place: Place) -> Region {
        let area = match place.area {
            Area::Input => self.call.input,
            Area::Output => self.call.output,
            Area::Scratch => self.scratch,
        };
        area.part(place.offset, place.len)
    }

    pub fn action(&self, step: StepId) -> Action {
        self.call.schedule.steps[step as usize].action
    }
}

#[derive(Default)]
pub(crate) struct Collectives {
    pub(super) runs: Slab<Run>,
    pub(super) running: Map<CollectiveId, usize>,
    pub(super) ledger: Ledger,
    ready: VecDeque<StepOf>,
    /// Copies and reductions, with the bytes that each has done.
    local: VecDeque<(StepOf, usize)>,
    ended: VecDeque<(StepOf, Result<(), Fault>)>,
}

impl Collectives {
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.ready.is_empty() && self.local.is_empty() && self.ended.is_empty())
    }

    pub fn step_ended(&mut self, step: StepOf, result: Result<(), Fault>) {
        self.ended.push_back((step, result));
    }

    /// Copies and reduces up to the budget, and returns what is left of it.
    fn work_locally(&mut self, budget: usize) -> usize {
        let Some((step, done)) = self.local.pop_front() else { return budget };
        let run = &self.runs[step.run];
        let (from, into, reduction) = match run.action(step.step) {
            Action::Copy { from, into } => (from, into, None),
            Action::Reduce { from, into, from_first } => {
                (from, into, Some((run.call.reduction.expect("a reduction"), from_first)))
            }
            Action::Send { .. } | Action::Receive { .. } => unreachable!("not a local step"),
        };
        let unit = reduction.map_or(1, |(reduction, _)| reduction.element_size);
        let len = (from.len - done).min(budget.next_multiple_of(unit));
        let (source, mut target) =
            (run.region(from).part(done, len), run.region(into).part(done, len));
        match reduction {
            Some((reduction, first)) => {
                (reduction.kernel)(target.bytes_mut(), source.bytes(), first)
            }
            None => target.bytes_mut().copy_from_slice(source.bytes()),
        }
        if done + len == from.len {
            self.step_ended(step, Ok(()));
        } else {
            self.local.push_front((step, done + len));
        }
        budget.saturating_sub(len)
    }
}

impl Protocol {
    /// Starts the communicator's next collective.
    pub fn start_collective(&mut self, call: Call) -> Result<OpId, Fault> {
        let len = call.schedule.scratch;
        let Some(mut scratch) = Block::pooled(len, call.align) else {
            let fault =
                Fault::new(ErrorKind::Limit, format_args!("no memory for {len} bytes of scratch"));
            return Err(self.refuse_collective(&call.group, call.signature, fault));
        };
        let id = self.collectives.ledger.begin(call.group.context, call.signature, self.now);
        let op = self.operations.start();
        let collectives = &mut self.collectives;
        let run = collectives.runs.vacant_key();
        let steps = &call.schedule.steps;
        let first = (0..).zip(steps).filter(|(_, step)| step.blockers == 0);
        let queued = collectives.ready.len();
        collectives.ready.extend(first.map(|(step, _)| StepOf { run, step }));
        collectives.running.insert(id, run);
        collectives.runs.insert(Run {
            id,
            states: steps.iter().map(|step| State::Blocked(step.blockers, None)).collect(),
            fault: None,
            quiet_since: Some(self.now),
            // One more, so that the run outlasts what follows here.
            under_way: collectives.ready.len() - queued + 1,
            unfinished: steps.len(),
            op,
            scratch: scratch.region(),
            _scratch: scratch,
            call,
        });
        self.catch_up(run);
        self.collectives.runs[run].under_way -= 1;
        self.end_run_if_over(run);
        Ok(op)
    }

    #[inline]
    pub fn run_schedules(&mut self, wires: &mut Wires) {
        let mut budget = LOCAL_BUDGET;
        loop {
            if let Some((step, result)) = self.collectives.ended.pop_front() {
                self.finish_step(step, result);
            } else if let Some(step) = self.collectives.ready.pop_front() {
                self.start_step(wires, step);
            } else if budget > 0 && !self.collectives.local.is_empty() {
                budget = self.collectives.work_locally(budget);
            } else {
                return;
            }
        }
    }

    fn start_step(&mut self, wires: &mut Wires, step: StepOf) {
        let run = &mut self.collectives.runs[step.run];
        if run.fault.is_some() {
            return self.collectives.step_ended(step, Ok(()));
        }
        let state = std::mem::replace(&mut run.states[step.step as usize], State::Started);
        match (run.action(step.step), state) {
            (Action::Send { peer, index, from }, _) => {
                let CollectiveId { context, sequence } = run.id;
                let label = Label::Step { sequence, index, signature: run.call.signature };
                let payload = run.region(from);
                let message = Outgoing { peer, context, label, payload, mode: Mode::Prompt };
                if self.send_eager(wires, &message) {
                    self.collectives.step_ended(step, Ok(()));
                } else {
                    self.announce(wires, &message, Owner::Step(step));
                }
            }
            (Action::Receive { into }, State::Blocked(_, Some(arrival))) => {
                let into = run.region(into);
                self.deliver(*arrival, into, Owner::Step(step));
            }
            (Action::Receive { .. }, _) => {
                run.states[step.step as usize] = State::Posted;
                run.under_way -= 1;
            }
            (Action::Copy { .. } | Action::Reduce { .. }, _) => {
                self.collectives.local.push_back((step, 0));
            }
        }
    }

    fn finish_step(&mut self, StepOf { run: key, step }: StepOf, result: Result<(), Fault>) {
        if let Err(fault) = result {
            self.fail_run(key, fault);
        }
        let run = &mut self.collectives.runs[key];
        run.under_way -= 1;
        run.unfinished -= 1;
        for &step in &run.call.schedule.steps[step as usize].dependents {
            if let State::Blocked(blockers, _) = &mut run.states[step as usize] {
                *blockers -= 1;
                if *blockers == 0 {
                    run.under_way += 1;
                    self.collectives.ready.push_back(StepOf { run: key, step });
                }
            }
        }
        self.end_run_if_over(key);
    }

    pub(super) fn end_run_if_over(&mut self, key: usize) {
        let run = &self.collectives.runs[key];
        if run.under_way == 0 && (run.unfinished == 0 || run.fault.is_some()) {
            let run = self.collectives.runs.remove(key);
            self.collectives.running.remove(&run.id);
            self.part_ended(run.op, run.fault.map_or(Ok(()), Err));
        }
    }
}
