//! Lends users' memory to the engine, and makes sure that it outlasts the operation.
//!
//! An owned buffer moves into the request, which passes it to the engine if it is dropped and leaks
//! it if it is forgotten. A borrowed slice is lent only by a call that blocks until the end.
//! A call into the engine never unwinds: a panic there aborts the process.
#![allow(unsafe_code)]

use super::request::Finisher;
use super::{Communicator, Message, Request, Status};
use crate::base::{
    Element, ErrorKind, Fault, Fuse, Group, Plain, RecvBuffer, Region, Result, SendBuffer,
    pack_all, unpack_all,
};
use crate::engine::Engine;
use crate::progress::Afterwards;
use crate::request::{Delivery, OpId, Outcome, Started};

/// What an operation reads and what it writes.
#[derive(Clone, Copy)]
pub(crate) struct Regions {
    pub input: Region,
    pub output: Region,
}

impl Regions {
    #[inline]
    fn len(&self) -> usize {
        self.input.len() + self.output.len()
    }
}

/// Whether an operation looks at, or leaves in place, what its output held before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    Overwritten,
    Kept,
}

/// The packed forms of elements that are not plain: the input's and the output's. Boxed, so that
/// requests for plain ones stay small.
struct Staging(Option<Box<(Vec<u8>, Vec<u8>)>>);

impl Staging {
    /// # Safety
    /// Both slices and the staging are left alone until the operation has ended.
    #[inline]
    unsafe fn lend<S: Element, R: Element>(
        input: &[S],
        output: &mut [R],
        old: Output,
    ) -> (Self, Regions) {
        let packed = if S::PLAIN.is_some() { Vec::new() } else { pack_all(input) };
        let mut staged = match (R::PLAIN, old) {
            (Some(_), _) => Vec::new(),
            (None, Output::Kept) => pack_all(output),
            (None, Output::Overwritten) => vec![0; output.len() * R::SIZE],
        };
        let input = S::PLAIN.map_or(&packed[..], |plain| plain.bytes(input));
        let output = R::PLAIN.map_or(&mut staged[..], |plain| plain.bytes_mut(output));
        // SAFETY: the caller's promise, and moving a vector leaves its bytes in place.
        let regions =
            unsafe { Regions { input: Region::reading(input), output: Region::writing(output) } };
        let is_plain = S::PLAIN.is_some() && R::PLAIN.is_some();
        (Self((!is_plain).then(|| Box::new((packed, staged)))), regions)
    }

    /// Unpacks what an operation has written.
    #[inline]
    fn settle<R: Element>(self, output: &mut [R], outcome: Outcome) -> Outcome {
        let delivery = outcome?;
        if R::PLAIN.is_none()
            && let Some((_, staged)) = self.0.as_deref()
        {
            let written = delivery.as_ref().map_or(staged.len(), |delivery| delivery.bytes);
            for (place, element) in output.iter_mut().zip(unpack_all(&staged[..written])) {
                *place = element.map_err(corrupt::<R>)?;
            }
        }
        Ok(delivery)
    }
}

#[cold]
pub(crate) fn corrupt<T>(index: usize) -> Fault {
    let name = std::any::type_name::<T>();
    Fault::new(
        ErrorKind::Corrupt,
        format_args!("element {index} of the message is not a valid {name}"),
    )
}

impl Communicator {
    /// Starts an operation on owned buffers. `keep` picks what the user gets back, even on failure.
    #[inline]
    pub(crate) fn lend<S: SendBuffer, R: RecvBuffer, B: Send + Sync + 'static, T: 'static>(
        &self,
        name: &'static str,
        buffers: (S, R, Output),
        start: impl FnOnce(&mut Engine, Regions) -> Started,
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> T + Send + 'static,
    ) -> Request<T> {
        self.try_lend(name, start, buffers, keep, |group, kept, delivery| {
            Ok(finish(group, kept, delivery))
        })
    }

    /// Like [`Self::lend`], where making the result can fail too.
    #[inline]
    pub(super) fn try_lend<S: SendBuffer, R: RecvBuffer, B: Send + Sync + 'static, T: 'static>(
        &self,
        name: &'static str,
        start: impl FnOnce(&mut Engine, Regions) -> Started,
        buffers: (S, R, Output),
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> Result<T, (Fault, B)> + Send + 'static,
    ) -> Request<T> {
        let start = |regions: Regions| {
            self.shared().call_moving(regions.len(), |engine| {
                engine.protocol.port.membership.check_open()?;
                start(engine, regions)
            })
        };
        self.lend_unlocked(name, start, buffers, keep, finish)
    }

    /// The same, where `start` takes the engine's lock itself.
    #[inline]
    pub(super) fn lend_unlocked<
        S: SendBuffer,
        R: RecvBuffer,
        B: Send + Sync + 'static,
        T: 'static,
    >(
        &self,
        name: &'static str,
        start: impl FnOnce(Regions) -> Started,
        (input, mut output, old): (S, R, Output),
        keep: impl FnOnce(S, R) -> B + Send + 'static,
        finish: impl FnOnce(&Group, B, Option<Delivery>) -> Result<T, (Fault, B)> + Send + 'static,
    ) -> Request<T> {
        // SAFETY: all three move into a closure that is neither called nor dropped before the end.
        let (staging, regions) = unsafe { Staging::lend(&input, &mut output, old) };
        let started = start(regions);
        self.request(
            name,
            started,
            #[inline(always)]
            move |group, outcome| {
                let outcome = staging.settle(&mut output, outcome);
                let result = match (outcome, keep(input, output)) {
                    (Ok(delivery), buffers) => finish(group, buffers, delivery),
                    (Err(fault), buffers) => Err((fault, buffers)),
                };
                result.map_err(|(fault, buffers)| fault.during(name).with_buffer(buffers))
            },
        )
    }

    /// Starts a receive of plain elements into an owned buffer, with no allocation.
    #[inline(always)]
    pub(super) fn lend_to_receive<B: RecvBuffer>(
        &self,
        (mut data, plain): (B, Plain<B::Element>),
        start: impl FnOnce(Region) -> Result<OpId, Fault>,
        boxed: fn(Message<B>) -> Box<dyn Finisher<Message<B>>>,
    ) -> Request<Message<B>> {
        // SAFETY: the buffer moves into a draft that is neither used nor dropped before the end.
        let region = unsafe { Region::writing(plain.bytes_mut(&mut data)) };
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
        let (staging, regions) = unsafe { Staging::lend(input, output, old) };
        let fuse = Fuse::arm();
        let outcome = match start(regions) {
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
        staging.settle(output, outcome).map_err(|fault| fault.during(name))
    }
}
