//! Operations that all ranks of a communicator call together.

use std::sync::{Arc, PoisonError};

use super::loan::{NOTHING, Output, Regions};
use super::request::Started;
use super::{Communicator, Request};
use crate::collective::op::{Reduce, Reduction};
use crate::collective::{Builder, Call, Kind, Place, Schedule, Signature, algorithms};
use crate::element::Shape;
use crate::engine::Engine;
use crate::error::Fault;
use crate::{Element, ElementType, Map, Rank, RecvBuffer, Result, SendBuffer};

/// A program's inner loop uses few distinct collectives.
const CACHED_SCHEDULES: usize = 64;

/// Schedules by signature, and by whether they work in place.
pub(super) type Schedules = Map<(Signature, bool), Arc<Schedule>>;

/// A collective that is ready to start, or the reason to refuse it.
struct Prepared {
    signature: Signature,
    schedule: Result<Arc<Schedule>, Fault>,
    reduction: Option<Reduction>,
    align: usize,
}

/// # Collectives
///
/// Every rank must call the same collectives in the same order. Several may be under way at once.
/// Ranks that disagree get an error that names the difference. In `select!`, a collective goes on.
impl Communicator {
    /// Completes once every rank has called it.
    pub fn barrier(&self) -> Request<()> {
        let signature = Signature::new(Kind::Barrier, ElementType::BYTES, 0);
        let prepared = self.prepare(signature, true, Ok(()), algorithms::barrier);
        self.in_place(prepared, NOTHING, drop)
    }

    /// Copies the root's buffer into every other rank's, which must be as long.
    pub fn broadcast<B: RecvBuffer>(&self, root: Rank, buffer: B) -> Request<B> {
        self.in_place(self.prepare_broadcast(root, &buffer), buffer, |buffer| buffer)
    }

    /// The blocking form of [`broadcast`](Self::broadcast).
    pub fn broadcast_slice<T: Element>(&self, root: Rank, data: &mut [T]) -> Result<()> {
        self.blocking::<u8, T>(self.prepare_broadcast(root, data), &[], data)
    }

    /// Combines all ranks' buffers element by element, in place. Every rank gets the same bits.
    pub fn allreduce<B: RecvBuffer>(&self, buffer: B, op: impl Reduce<B::Element>) -> Request<B> {
        self.in_place(self.prepare_allreduce(None, &buffer, op.reduction()), buffer, |buffer| {
            buffer
        })
    }

    /// The blocking form of [`allreduce`](Self::allreduce), from one slice into another as long.
    pub fn allreduce_slice<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        self.blocking(self.prepare_allreduce(Some(input), output, op.reduction()), input, output)
    }

    /// Cuts both buffers into one equal block for each rank. Block `j` of rank `i`'s input becomes
    /// block `i` of rank `j`'s output.
    pub fn alltoall<S, R>(&self, input: S, output: R) -> Request<(S, R)>
    where
        S: SendBuffer,
        R: RecvBuffer<Element = S::Element>,
    {
        let prepared = self.prepare_alltoall(&input, &output);
        self.lend(
            prepared.signature.kind.name(),
            (input, output, Output::Kept),
            |engine, lent| self.start_collective(engine, prepared, lent),
            |input, output| (input, output),
            |_, buffers, _| buffers,
        )
    }

    /// The blocking form of [`alltoall`](Self::alltoall).
    pub fn alltoall_slice<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.blocking(self.prepare_alltoall(input, output), input, output)
    }

    fn prepare_broadcast<T: Element>(&self, root: Rank, data: &[T]) -> Prepared {
        let signature = Signature { root: Some(root as u32), ..signature(Kind::Broadcast, data) };
        self.prepare(signature, true, self.peer(root).map(drop), |builder| {
            algorithms::broadcast(builder, root, Place::output(signature.bytes as usize));
        })
    }

    fn prepare_allreduce<T: Element>(
        &self,
        input: Option<&[T]>,
        output: &[T],
        reduction: Reduction,
    ) -> Prepared {
        let signature =
            Signature { operator: Some(reduction.operator), ..signature(Kind::Allreduce, output) };
        let (len, valid) = (signature.bytes as usize, same_length(input.unwrap_or(output), output));
        let prepared = self.prepare(signature, input.is_none(), valid, |builder| {
            let input = if input.is_some() { Place::input(len) } else { Place::output(len) };
            algorithms::allreduce(builder, input, Place::output(len), reduction.element_size);
        });
        Prepared { reduction: Some(reduction), align: Shape::of::<T>().align, ..prepared }
    }

    fn prepare_alltoall<T: Element>(&self, input: &[T], output: &[T]) -> Prepared {
        let (signature, count, size) = (signature(Kind::Alltoall, input), input.len(), self.size());
        let valid = same_length(input, output).and_then(|()| match count % size {
            0 => Ok(()),
            _ => Err(Fault::invalid(format_args!(
                "{count} elements don't divide among {size} ranks"
            ))),
        });
        let len = signature.bytes as usize;
        self.prepare(signature, false, valid, |builder| {
            algorithms::alltoall(builder, Place::input(len), Place::output(len));
        })
    }

    fn prepare(
        &self,
        signature: Signature,
        in_place: bool,
        valid: Result<(), Fault>,
        algorithm: impl FnOnce(&mut Builder<'_>),
    ) -> Prepared {
        let schedule = valid.map(|()| {
            let mut schedules = self.schedules().lock().unwrap_or_else(PoisonError::into_inner);
            if schedules.len() > CACHED_SCHEDULES {
                schedules.clear();
            }
            let build = || {
                let mut builder = Builder::new(self.group());
                algorithm(&mut builder);
                Arc::new(builder.finish())
            };
            schedules.entry((signature, in_place)).or_insert_with(build).clone()
        });
        Prepared { signature, schedule, reduction: None, align: 1 }
    }

    fn start_collective(&self, engine: &mut Engine, prepared: Prepared, lent: Regions) -> Started {
        let (Prepared { signature, schedule, reduction, align }, Regions { input, output }) =
            (prepared, lent);
        let group = self.group().clone();
        let schedule = schedule
            .map_err(|fault| engine.protocol.refuse_collective(&group, signature, fault))?;
        let call = Call { group, signature, schedule, reduction, input, output, align };
        engine.protocol.start_collective(call).map(Some)
    }

    fn in_place<B: RecvBuffer, T: 'static>(
        &self,
        prepared: Prepared,
        buffer: B,
        result: fn(B) -> T,
    ) -> Request<T> {
        self.lend(
            prepared.signature.kind.name(),
            (NOTHING, buffer, Output::Kept),
            |engine, lent| self.start_collective(engine, prepared, lent),
            |_, buffer| buffer,
            move |_, buffer, _| result(buffer),
        )
    }

    fn blocking<S: Element, R: Element>(
        &self,
        prepared: Prepared,
        input: &[S],
        output: &mut [R],
    ) -> Result<()> {
        let name = prepared.signature.kind.name();
        let start = |engine: &mut Engine, lent| self.start_collective(engine, prepared, lent);
        self.lend_and_wait(name, (input, output, Output::Kept), start).map(drop)
    }
}

fn signature<T: Element>(kind: Kind, data: &[T]) -> Signature {
    Signature::new(kind, T::TYPE, data.len() * Shape::of::<T>().size)
}

fn same_length<T>(input: &[T], output: &[T]) -> Result<(), Fault> {
    match (input.len(), output.len()) {
        (input, output) if input == output => Ok(()),
        (input, output) => Err(Fault::invalid(format_args!(
            "the input has {input} elements and the output {output}, but they must be as long"
        ))),
    }
}
