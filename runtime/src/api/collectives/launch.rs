//! The one way from any form of a collective to the engine.

use std::sync::{Arc, Mutex, PoisonError};

use crate::api::staging::{Output, Regions};
use crate::api::{Communicator, Request};
use crate::base::{Element, Fault, Nothing, RecvData, Result, SendData};
use crate::collective::{Call, Found, Lengths, Schedule, Spec};
use crate::engine::Engine;
use crate::op::Reduction;
use crate::request::Started;

type Kept = Mutex<Option<(Lengths, Arc<Schedule>)>>;

/// A collective that lacks only its buffers.
pub(super) struct Task {
    pub spec: Spec,
    pub reduction: Option<Reduction>,
    pub found: Option<Found>,
    /// Why it must be refused whatever the buffers are.
    pub refusal: Option<Fault>,
    /// A plan's own latest schedule, which no other collective can push out.
    kept: Option<Kept>,
}

impl Task {
    #[inline]
    pub fn new(spec: Spec) -> Self {
        Self { spec, reduction: None, found: None, refusal: None, kept: None }
    }

    #[inline]
    pub fn reducing(spec: Spec, reduction: Reduction) -> Self {
        let mut spec = spec.reducing(&reduction);
        spec.element = reduction.element.unwrap_or(spec.element);
        Self { reduction: Some(reduction), ..Self::new(spec) }
    }

    pub fn persistent(self) -> Self {
        Self { kept: Some(Mutex::default()), ..self }
    }
}

impl Communicator {
    pub(super) fn start_apart<S: SendData + 'static, R: RecvData + 'static>(
        &self,
        task: &Task,
        input: S,
        output: R,
    ) -> Request<(S, R)> {
        let start = self.starter(task, Some(input.element_count()), output.element_count());
        let buffers = (input, output, Output::Kept);
        self.try_lend(task.spec.kind.name(), start, buffers, |a, b| (a, b), |_, both, _| Ok(both))
    }

    pub(super) fn start_in_place<B: RecvData + 'static>(
        &self,
        task: &Task,
        buffer: B,
    ) -> Request<B> {
        self.start_in_place_then(task, buffer, |buffer| buffer)
    }

    pub(super) fn start_in_place_then<B: RecvData + 'static, T: 'static>(
        &self,
        task: &Task,
        buffer: B,
        result: impl FnOnce(B) -> T + Send + 'static,
    ) -> Request<T> {
        let start = self.starter(task, None, buffer.element_count());
        let (name, buffers) = (task.spec.kind.name(), (Nothing, buffer, Output::Kept));
        self.try_lend(name, start, buffers, |_, buffer| buffer, |_, buffer, _| Ok(result(buffer)))
    }

    pub(super) fn run<T: Element>(
        &self,
        task: &Task,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let start = self.starter(task, input.map(<[T]>::len), output.len());
        let slices = (input.unwrap_or_default(), output, Output::Kept);
        self.lend_and_wait(task.spec.kind.name(), slices, |engine, lent| start(engine, Ok(lent)))
            .map(drop)
    }

    /// Finds the schedule now, outside the engine's lock, and returns what starts it.
    pub(super) fn starter<'a>(
        &'a self,
        task: &'a Task,
        input: Option<usize>,
        output: usize,
    ) -> impl FnOnce(&mut Engine, Result<Regions, Fault>) -> Started + 'a {
        let schedule = self.schedule(task, Lengths { input, output });
        move |engine, regions| {
            let group = self.group().clone();
            let both = schedule.and_then(|schedule| Ok((schedule, regions?)));
            let (schedule, Regions { input, output, .. }) = both.map_err(|fault| {
                engine.protocol.executor().refuse_collective(&group, task.spec.signature(), fault)
            })?;
            let (reduction, found) = (task.reduction.clone(), task.found.clone());
            let call = Call { group, schedule, reduction, input, output, found };
            engine.protocol.executor().start_collective(&mut engine.transports, call).map(Some)
        }
    }

    fn schedule(&self, task: &Task, lengths: Lengths) -> Result<Arc<Schedule>, Fault> {
        if let Some(refusal) = &task.refusal {
            return Err(refusal.clone());
        }
        let recent = || self.schedules().get(&task.spec, lengths, self.team());
        let Some(kept) = &task.kept else { return recent() };
        match &mut *kept.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((same, schedule)) if *same == lengths => Ok(schedule.clone()),
            kept => Ok(kept.insert((lengths, recent()?)).1.clone()),
        }
    }
}
