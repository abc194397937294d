//! Lends users' memory to the engine, and makes sure that it outlasts the operation.
//!
//! An owned buffer moves into the request, which passes it to the engine if it is dropped and leaks
//! it if it is forgotten. A borrowed slice is lent only by a call that blocks until the end.
//! A call into the engine never unwinds: a panic there aborts the process.
#![allow(unsafe_code)]

use super::request::Finisher;
use super::staging::{Output, Regions, Staging};
use super::{Communicator, Message, Request, Status};
use crate::base::{
    Element, Fault, Fuse, Group, Memory, Plain, RecvData, Region, Result, SendData, Staged,
    StagedLoan,
};
use crate::engine::Engine;
use crate::progress::Afterwards;
use crate::request::{Delivery, OpId, Started};

/// A buffer that can move while the engine uses its elements.
enum Held<B> {
    Inline(B),
    OnHeap(Vec<B>),
}

impl<B: SendData> Held<B> {
    #[inline(always)]
    fn new(buffer: B) -> Self {
        if B::STAYS { Self::Inline(buffer) } else { Self::OnHeap(vec![buffer]) }
    }

    #[inline(always)]
    fn get(&mut self) -> &mut B {
        match self {
            Self::Inline(buffer) => buffer,
            Self::OnHeap(buffer) => &mut buffer[0],
        }
    }

    #[inline(always)]
    fn release(self) -> B {
        match self {
            Self::Inline(buffer) => buffer,
            Self::OnHeap(mut buffer) => buffer.remove(0),
        }
    }
}

impl Communicator {
    /// Starts an operation on owned buffers. `keep` picks what the user gets back, even on failure.
    #[inline]
    pub(crate) fn lend<
        S: SendData + 'static,
        R: RecvData + 'static,
        B: Send + Sync + 'static,
        T: 'static,
    >(
        &self,
        name: &'static str,
        buffers: (S, R, Output),
        start: impl FnOnce(&mut Engine, Regions) -> Started,
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> T + Send + 'static,
    ) -> Request<T> {
        let start = |engine: &mut Engine, regions: Result<Regions, Fault>| start(engine, regions?);
        self.try_lend(name, start, buffers, keep, |group, kept, delivery| {
            Ok(finish(group, kept, delivery))
        })
    }

    /// Like [`Self::lend`], where making the result can fail too, and `start` hears of memory that
    /// can't be used.
    #[inline]
    pub(super) fn try_lend<
        S: SendData + 'static,
        R: RecvData + 'static,
        B: Send + Sync + 'static,
        T: 'static,
    >(
        &self,
        name: &'static str,
        start: impl FnOnce(&mut Engine, Result<Regions, Fault>) -> Started,
        buffers: (S, R, Output),
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> Result<T, (Fault, B)> + Send + 'static,
    ) -> Request<T> {
        let start = |regions: Result<Regions, Fault>| {
            self.shared().call_moving(regions.as_ref().map_or(0, Regions::len), |engine| {
                engine.protocol.port.membership.check_open()?;
                start(engine, regions)
            })
        };
        self.lend_unlocked(name, start, buffers, keep, finish)
    }

    /// The same, where `start` takes the engine's lock itself.
    #[inline]
    pub(super) fn lend_unlocked<
        S: SendData + 'static,
        R: RecvData + 'static,
        B: Send + Sync + 'static,
        T: 'static,
    >(
        &self,
        name: &'static str,
        start: impl FnOnce(Result<Regions, Fault>) -> Started,
        (input, output, old): (S, R, Output),
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> Result<T, (Fault, B)> + Send + 'static,
    ) -> Request<T> {
        let (mut input, mut output) = (Held::new(input), Held::new(output));
        // SAFETY: all three move into a closure that is neither called nor dropped before the end.
        let (staging, regions) =
            unsafe { Staging::lend(input.get().memory(), output.get().memory_mut(), old) };
        let started = start(regions);
        self.request(
            name,
            started,
            #[inline(always)]
            move |group, outcome| {
                let outcome = staging.settle(|| output.get().memory_mut(), outcome);
                let result = match (outcome, keep(input.release(), output.release())) {
                    (Ok(delivery), buffers) => finish(group, buffers, delivery),
                    (Err(fault), buffers) => Err((fault, buffers)),
                };
                result.map_err(|(fault, buffers)| fault.during(name).with_buffer(buffers))
            },
        )
    }

    /// Starts a receive of plain elements into an owned buffer, with no allocation.
    #[inline(always)]
    pub(super) fn lend_to_receive<B: RecvData + 'static>(
        &self,
        (mut data, plain): (B, Plain<B::Element>),
        start: impl FnOnce(Region) -> Result<OpId, Fault>,
        boxed: fn(Message<B>) -> Box<dyn Finisher<Message<B>>>,
    ) -> Request<Message<B>> {
        let Memory::Slice(elements) = data.memory_mut() else { unreachable!("it is a slice") };
        // SAFETY: the buffer moves into a draft that is neither used nor dropped before the end.
        let region = unsafe { Region::writing(plain.bytes_mut(elements)) };
        let started = start(region);
        let draft = Message { data, status: Status { source: 0, tag: 0, len: 0 } };
        let amend = |draft: &mut Message<B>, group: &Group, found| {
            draft.status = Status::of(group, found, size_of::<B::Element>());
        };
        self.request_amending(started, draft, amend, boxed)
    }

    /// Lends bytes to a step that keeps no region of them.
    #[inline]
    pub(super) fn lend_briefly<T>(
        &self,
        bytes: &[u8],
        step: impl FnOnce(&mut Engine, Region) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        // SAFETY: the borrow outlasts the step, which is the region's only user.
        let region = unsafe { Region::reading(bytes) };
        self.shared().call_moving(bytes.len(), |engine| {
            engine.protocol.port.membership.check_open()?;
            step(engine, region)
        })
    }

    /// The same for memory with gaps.
    pub(super) fn lend_staged_briefly<T>(
        &self,
        staged: &Staged,
        step: impl FnOnce(&mut Engine, StagedLoan) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        // SAFETY: the borrow outlasts the step, which is the loan's only user.
        let loan = unsafe { StagedLoan::new(staged) };
        self.shared().call_moving(staged.len(), |engine| {
            engine.protocol.port.membership.check_open()?;
            step(engine, loan)
        })
    }

    /// Runs an operation on borrowed slices to its end.
    #[inline]
    pub(crate) fn lend_and_wait<S: Element, R: Element>(
        &self,
        name: &'static str,
        (input, output, old): (&[S], &mut [R], Output),
        start: impl FnOnce(&mut Engine, Regions) -> Started,
    ) -> Result<Option<Delivery>> {
        self.lend_and_block(name, (input, output, old), |regions| {
            self.shared().enter(regions.len(), Afterwards::Waits, |engine| {
                let is_open = engine.protocol.port.membership.check_open();
                (is_open.and_then(|()| start(engine, regions)), true)
            })
        })
    }

    /// The same, where `start` takes the engine's lock itself.
    #[inline(always)]
    pub(super) fn lend_and_block<S: Element, R: Element>(
        &self,
        name: &'static str,
        (input, output, old): (&[S], &mut [R], Output),
        start: impl FnOnce(Regions) -> Started,
    ) -> Result<Option<Delivery>> {
        self.shared().assert_may_block();
        // SAFETY: this call returns only after the end, and the fuse keeps it from unwinding sooner.
        let (staging, regions) =
            unsafe { Staging::lend(Memory::Slice(input), Memory::Slice(&mut *output), old) };
        let fuse = Fuse::arm();
        let outcome = match regions.and_then(start) {
            Ok(Some(op)) => {
                let shared = self.shared();
                let published = || shared.collect(op, |found| Ok(found.map(Delivery::from)));
                published().unwrap_or_else(|| {
                    shared.wait(op, None);
                    published().unwrap_or_else(|| shared.remove(op))
                })
            }
            ended => ended.map(|_| None),
        };
        fuse.disarm();
        staging.settle(|| Memory::Slice(output), outcome).map_err(|fault| fault.during(name))
    }
}
