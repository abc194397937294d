//! Runs schedules inside the engine, so that every collective advances whoever is driving.
//!
//! A run ends when none of its steps is under way and all are done, or it has failed. Only then is
//! its memory free.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use slab::Slab;

use super::Place;
use super::board::Board;
use super::history::CallTable;
use super::place::Area;
use super::schedule::{Action, Schedule, StepId};
use crate::base::{Block, CollectiveId, ErrorKind, Fault, Group, Map, Rank, Region};
use crate::op::{Closure, Kernel, Reduction};
use crate::request::{Callback, OpId, Owner, StepOf};
use crate::transfer::{Arrival, Mode, Outgoing, Port};
use crate::transport::TransportTable;
use crate::wire::{Label, Signature};

/// How long a run waits before it sends its signature alone. Healthy ones seldom do.
pub(super) const STALL: Duration = Duration::from_millis(500);
/// The bytes copied or reduced in one advance: some 30 us of work.
const LOCAL_BUDGET: usize = 256 << 10;
/// Runs leave their memory to later ones, so that a short collective allocates nothing. This much
/// scratch holds a scalar for each round or child.
const SMALL_SCRATCH: usize = 1 << 10;
const SPARE_STATES: usize = 64;
const SPARES: usize = 8;
/// Within a host, a longer message waits for its receiver to read it in place.
const TWO_COPIES: usize = 16 << 10;

/// Where a run leaves the messages that it found room for.
#[derive(Clone)]
pub(crate) struct Found {
    align: usize,
    blocks: Arc<Mutex<Vec<Option<Block>>>>,
}

impl Found {
    pub fn new(align: usize) -> Self {
        Self { align, blocks: Arc::default() }
    }

    /// One block for each source. An absent source has none.
    pub fn take(&self) -> Vec<Option<Block>> {
        self.replace(Vec::new())
    }

    fn replace(&self, blocks: Vec<Option<Block>>) -> Vec<Option<Block>> {
        std::mem::replace(&mut self.blocks.lock().unwrap_or_else(PoisonError::into_inner), blocks)
    }
}

/// Everything that one call of a collective needs.
pub(crate) struct Call {
    pub group: Arc<Group>,
    pub schedule: Arc<Schedule>,
    pub reduction: Option<Reduction>,
    pub input: Region,
    pub output: Region,
    pub found: Option<Found>,
}

/// A reduction by a user's closure. Its step stays under way, and so its memory valid, until the
/// result is reported.
fn combine(
    closure: &Closure,
    from: Region,
    mut into: Region,
    from_first: bool,
) -> Result<(), Fault> {
    let combine = AssertUnwindSafe(|| closure(into.bytes_mut(), from.bytes(), from_first));
    catch_unwind(combine).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref().copied()).unwrap_or("no message");
        let fault = Fault::new(ErrorKind::Panicked, message);
        // Its destructor is users' code too, and must not keep the step from ending.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(panic))).map_err(std::mem::forget);
        Err(fault)
    })
}

/// Tells live threads apart, at less cost than their ids.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Caller(usize);

impl Caller {
    #[inline]
    pub fn current() -> Self {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| Self(std::ptr::from_ref(mark).addr()))
    }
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
    pub op: OpId,
    pub caller: Caller,
    is_retry: bool,
    scratch: Region,
    scratch_block: Block,
    /// This rank's board and its transport's route, or else more scratch.
    board: (Region, Option<usize>),
    found: Vec<Option<(Region, Block)>>,
}

impl Run {
    pub fn signature(&self) -> Signature {
        Signature { is_retry: self.is_retry, ..self.call.schedule.signature }
    }

    fn closure(&self) -> Option<Closure> {
        match &self.call.reduction.as_ref()?.kernel {
            Kernel::Custom(closure) => Some(closure.clone()),
            Kernel::Builtin(_) => None,
        }
    }

    fn region(&self, place: Place) -> Region {
        let area = match place.area {
            Area::Input => self.call.input,
            Area::Output => self.call.output,
            Area::Scratch => self.scratch,
            Area::Board => self.board.0,
            Area::Found(area) => return self.found[area as usize].as_ref().expect("received").0,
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
    pub(super) calls: CallTable,
    pub(super) next_stall_check: Option<Instant>,
    /// The first that a peer has left without calling, though it went well here.
    pub lone: Option<Fault>,
    board: Board,
    spare_states: Vec<Vec<State>>,
    spare_scratch: Vec<Block>,
    ready: VecDeque<StepOf>,
    /// Copies and reductions, with the bytes that each has done.
    local: VecDeque<(StepOf, usize)>,
}

/// The collectives, at work on a port.
pub(crate) struct Executor<'a> {
    pub collectives: &'a mut Collectives,
    pub port: &'a mut Port,
}

impl Collectives {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.runs.len()
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.ready.is_empty() & self.local.is_empty())
    }

    /// Copies and reduces up to the budget, and returns what is left of it.
    fn work_locally(&mut self, budget: usize, port: &mut Port) -> usize {
        let Some((step, done)) = self.local.pop_front() else { return budget };
        let run = &self.runs[step.run];
        let action = run.action(step.step);
        let (Action::Copy { into, .. }
        | Action::Reduce { into, .. }
        | Action::Identity { into }
        | Action::Widen { into, .. }
        | Action::Narrow { into, .. }
        | Action::Divide { into, .. }) = action
        else {
            unreachable!("not a local step")
        };
        let wide = run.call.reduction.as_ref().and_then(|reduction| reduction.extras.wide.as_ref());
        let widened = wide.map(|wide| (wide.reduction)());
        let reduction = widened.as_ref().or(run.call.reduction.as_ref());
        let unit = reduction.map_or(1, |reduction| reduction.unit);
        let len = (into.len - done).min(budget.next_multiple_of(unit));
        let part = |place| run.region(place).part(done, len);
        let mut result = Ok(());
        match (action, reduction, wide) {
            (Action::Copy { from, .. }, ..) => {
                part(into).bytes_mut().copy_from_slice(part(from).bytes());
            }
            (
                Action::Reduce { from, from_first, .. },
                Some(Reduction { kernel: Kernel::Builtin(kernel), .. }),
                _,
            ) => result = kernel(part(into).bytes_mut(), part(from).bytes(), from_first),
            (Action::Identity { .. }, Some(Reduction { identity: Some(fill), .. }), _) => {
                fill(part(into).bytes_mut());
            }
            (Action::Widen { from, .. }, _, Some(wide)) => {
                (wide.widen)(
                    part(into).bytes_mut(),
                    run.region(from).part(done / 2, len / 2).bytes(),
                );
            }
            (Action::Narrow { from, .. }, _, Some(wide)) => {
                (wide.narrow)(
                    part(into).bytes_mut(),
                    run.region(from).part(2 * done, 2 * len).bytes(),
                );
            }
            (Action::Divide { terms, .. }, Some(Reduction { extras, .. }), _) => {
                extras.divide.expect("it is a mean")(part(into).bytes_mut(), terms);
            }
            _ => unreachable!("a closure runs as a callback, and has no identity"),
        }
        if done + len == into.len || result.is_err() {
            port.ended.steps.push_back((step, result));
        } else {
            self.local.push_front((step, done + len));
        }
        budget.saturating_sub(len)
    }
}

impl Executor<'_> {
    /// Starts the communicator's next collective.
    pub fn start_collective(
        &mut self,
        transports: &mut TransportTable,
        call: Call,
    ) -> Result<OpId, Fault> {
        let signature = call.schedule.signature;
        if let Some(fault) = self.fail_rivals(call.group.context, signature) {
            return Err(self.refuse_collective(&call.group, signature, fault));
        }
        let board = self.collectives.board.offer(transports, call.schedule.board);
        let len = call.schedule.scratch + if board.is_some() { 0 } else { call.schedule.board };
        let spare = (len <= SMALL_SCRATCH).then(|| self.collectives.spare_scratch.pop()).flatten();
        let Some(mut scratch) = spare.or_else(|| Block::pooled(len.max(SMALL_SCRATCH), 16)) else {
            let fault =
                Fault::new(ErrorKind::Limit, format_args!("no memory for {len} bytes of scratch"));
            return Err(self.refuse_collective(&call.group, signature, fault));
        };
        self.collectives.board.is_taken |= board.is_some();
        let rest = scratch.region().part(call.schedule.scratch, len - call.schedule.scratch);
        let (id, is_retry) = self.collectives.calls.begin(call.group.context, signature);
        self.port.observer.begin_collective(id, || signature.kind.name());
        self.collectives.next_stall_check.get_or_insert(self.port.now + STALL);
        let op = self.port.operations.start_collective(id);
        let collectives = &mut self.collectives;
        let run = collectives.runs.vacant_key();
        let steps = &call.schedule.steps;
        let first = (0..).zip(steps).filter(|(_, step)| step.blockers == 0);
        let queued = collectives.ready.len();
        collectives.ready.extend(first.map(|(step, _)| StepOf { run, step }));
        collectives.running.insert(id, run);
        let mut states = collectives.spare_states.pop().unwrap_or_default();
        states.extend(steps.iter().map(|step| State::Blocked(step.blockers, None)));
        collectives.runs.insert(Run {
            id,
            states,
            fault: None,
            quiet_since: Some(self.port.now),
            // One more, so that the run outlasts what follows here.
            under_way: collectives.ready.len() - queued + 1,
            unfinished: steps.len(),
            op,
            caller: Caller::current(),
            is_retry,
            scratch: scratch.region(),
            scratch_block: scratch,
            board: board.map_or((rest, None), |(region, route)| (region, Some(route))),
            found: (0..call.schedule.found).map(|_| None).collect(),
            call,
        });
        self.catch_up(run);
        self.collectives.runs[run].under_way -= 1;
        self.end_run_if_over(run);
        Ok(op)
    }

    #[inline]
    pub fn run_schedules(&mut self, transports: &mut TransportTable) {
        let mut budget = LOCAL_BUDGET;
        loop {
            if let Some((step, result)) = self.port.ended.steps.pop_front() {
                self.finish_step(step, result);
            } else if let Some(step) = self.collectives.ready.pop_front() {
                self.start_step(transports, step);
            } else if budget > 0 && !self.collectives.local.is_empty() {
                budget = self.collectives.work_locally(budget, self.port);
            } else {
                return;
            }
        }
    }

    fn start_step(&mut self, transports: &mut TransportTable, step: StepOf) {
        let run = &mut self.collectives.runs[step.run];
        if run.fault.is_some() {
            return self.port.ended.steps.push_back((step, Ok(())));
        }
        let state = std::mem::replace(&mut run.states[step.step as usize], State::Started);
        match (run.action(step.step), state) {
            (Action::Send { peer, index, from }, _) => {
                let CollectiveId { context, sequence } = run.id;
                let signature = run.signature();
                let label = Label::Step { sequence, index, signature };
                let payload = run.region(from);
                let mode = if from.area == Area::Board
                    && run.board.1 == Some(transports.route(peer))
                {
                    Mode::OnBoard(from.offset as u32)
                } else if from.len > TWO_COPIES && self.port.domains.of(peer).profile.is_memory {
                    Mode::Synchronous
                } else {
                    Mode::Prompt
                };
                let message = Outgoing { peer, context, label, payload, staged: None, mode };
                if self.port.send_eager(transports, &message) {
                    self.port.ended.steps.push_back((step, Ok(())));
                } else {
                    self.port.announce(transports, &message, Owner::Step(step));
                }
                self.port
                    .links
                    .steps(peer)
                    .into_iter()
                    .for_each(|steps| steps.count_sent(signature.kind));
            }
            (Action::Receive { into }, State::Blocked(_, Some(arrival))) => {
                match self.make_room_for_step(step, into, arrival.peer, arrival.envelope.len) {
                    Some(room) => self.port.deliver(*arrival, room, Owner::Step(step)),
                    None => self.port.discard(*arrival),
                }
            }
            (Action::Receive { .. }, _) => {
                run.states[step.step as usize] = State::Posted;
                run.under_way -= 1;
            }
            (action, _) => match (action, run.closure()) {
                (Action::Reduce { from, into, from_first }, Some(closure)) => {
                    let (from, into) = (run.region(from), run.region(into));
                    let combine = Box::new(move || combine(&closure, from, into, from_first));
                    self.port.operations.callbacks.push(Callback::Combine(step, combine));
                }
                _ => self.collectives.local.push_back((step, 0)),
            },
        }
    }

    /// The memory for a started receive's message. If there is none, the step fails.
    #[inline]
    pub(super) fn make_room_for_step(
        &mut self,
        step: StepOf,
        into: Place,
        peer: Rank,
        len: u64,
    ) -> Option<Region> {
        self.port.links.steps(peer).into_iter().for_each(|steps| steps.taken += 1);
        let run = &mut self.collectives.runs[step.run];
        let Area::Found(area) = into.area else { return Some(run.region(into)) };
        let (limit, align) =
            (self.port.tuning.max_allocation, run.call.found.as_ref().expect("it finds").align);
        let what = if len > limit as u64 {
            format!("and a receive may allocate {limit}; raise RANKWIRE_MAX_ALLOCATION")
        } else if let Some(mut block) = Block::zeroed(len as usize, align) {
            return Some(run.found[area as usize].insert((block.region(), block)).0);
        } else {
            "more than memory holds".to_owned()
        };
        let what = format_args!("sent {len} bytes, {what}");
        let fault = self.port.membership.blame(peer, ErrorKind::Limit, what);
        self.fail_run(step.run, fault);
        self.port.ended.steps.push_back((step, Ok(())));
        None
    }

    fn finish_step(&mut self, StepOf { run: key, step }: StepOf, result: Result<(), Fault>) {
        if let Err(mut fault) = result {
            if fault.kind == ErrorKind::Panicked {
                let what = format_args!("panicked in its closure: {}", fault.cause);
                fault = self.port.membership.blame(self.port.rank, fault.kind, what);
            }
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
            let collectives = &mut self.collectives;
            let mut run = collectives.runs.remove(key);
            collectives.running.remove(&run.id);
            collectives.board.is_taken &= run.board.1.is_none();
            self.port.observer.end_collective(run.id);
            if let Some(Reduction { kernel: Kernel::Custom(closure), .. }) = run.call.reduction {
                self.port.operations.callbacks.push(Callback::Release(Box::new(closure)));
            }
            if let Some(found) = run.call.found {
                found.replace(run.found.into_iter().map(|area| Some(area?.1)).collect());
            }
            if run.states.capacity() <= SPARE_STATES && collectives.spare_states.len() < SPARES {
                run.states.clear();
                collectives.spare_states.push(run.states);
            }
            if run.scratch.len() == SMALL_SCRATCH && collectives.spare_scratch.len() < SPARES {
                collectives.spare_scratch.push(run.scratch_block);
            }
            self.port.part_ended(run.op, run.fault.map_or(Ok(()), Err));
        }
    }
}
