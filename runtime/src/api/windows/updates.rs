//! Accumulations, and accesses with gaps.

use super::Window;
use crate::api::Request;
use crate::api::staging::{Output, Regions};
use crate::base::{
    Element, ElementType, Fault, Nothing, Rank, RecvBuffer, RecvData, Run, SendData,
};
use crate::engine::Engine;
use crate::op::{OnBytes, Reduce, Reduction, lookup};
use crate::remote::{Action, Order, Scatter};
use crate::request::Started;
use crate::wire::{Atomic, Change, Operator, WindowAddress};

/// What [`Window::update`] does. Each number is the bytes of an element that is changed in one step.
#[derive(Clone, Copy)]
pub enum Alteration<'a> {
    /// A get or a put.
    Move,
    /// Without an operand, it only reads.
    Replace(usize),
    /// The operand holds the new elements, and then those that are expected.
    Swap(usize),
    /// One that [`Alteration::can_combine`].
    Combine(&'a OnBytes),
}

impl Alteration<'_> {
    /// Whether an owner knows the operation.
    pub fn can_combine(op: &OnBytes) -> bool {
        combining(&op.0).is_ok()
    }
}

type How = Result<(Change, Option<usize>), Fault>;

fn combining(reduction: &Reduction) -> How {
    let &Reduction { operator, operand, unit, .. } = reduction;
    let refuse =
        || Fault::invalid(format_args!("an owner can't accumulate {operand} with {operator:?}"));
    lookup(operator, operand)
        .map(|_| (Change::Combine(operator, operand), Some(unit)))
        .ok_or_else(refuse)
}

impl<T: Element, P: RecvBuffer<Element = T>> Window<T, P> {
    /// Combines the buffer into the owner's part at `offset`, each number in one atomic step. It completes
    /// as a [`put`](Self::put) does.
    ///
    /// It takes the built-in operations on numbers, but for `Mean`, `MinLoc` and `MaxLoc`. Where an RDMA
    /// card does a part's atomics, `u64` and `i64` can only be summed.
    pub fn accumulate<B>(
        &self,
        owner: Rank,
        offset: usize,
        buffer: B,
        op: impl Reduce<T>,
    ) -> Request<B>
    where
        B: SendData<Element = T> + 'static,
    {
        let (count, how) = (buffer.element_count(), combining(&op.reduction()));
        // A card always fetches.
        let old = vec![0_u64; if self.has_nic_atomics(owner) { count } else { 0 }];
        self.hold.communicator.lend(
            "accumulate",
            (buffer, old, Output::Overwritten),
            |engine, lent| self.start_strided(engine, (owner, offset, &[(count, 1)]), how, lent),
            |buffer, _| buffer,
            |_, buffer, _| buffer,
        )
    }

    /// Like [`accumulate`](Self::accumulate) for one element, whose value from before it returns.
    pub fn fetch_and_op(
        &self,
        owner: Rank,
        offset: usize,
        operand: T,
        op: impl Reduce<T>,
    ) -> Request<T>
    where
        T: Clone,
    {
        let how = combining(&op.reduction());
        self.hold.communicator.lend(
            "fetch_and_op",
            (vec![operand.clone()], vec![operand], Output::Overwritten),
            |engine, lent| self.start_strided(engine, (owner, offset, &[]), how, lent),
            |_, old| old,
            |_, mut old, _| old.remove(0),
        )
    }

    /// Like [`get`](Self::get), for the elements along some axes, as in [`Strided::new`](crate::Strided::new).
    /// The buffer must have as many.
    pub fn get_strided<B>(
        &self,
        owner: Rank,
        first: usize,
        axes: &[(usize, usize)],
        buffer: B,
    ) -> Request<B>
    where
        B: RecvData<Element = T> + 'static,
    {
        self.hold.communicator.lend(
            "get_strided",
            (Nothing, buffer, Output::Overwritten),
            |engine, lent| {
                self.start_strided(engine, (owner, first, axes), Ok((Change::Keep, None)), lent)
            },
            |_, buffer| buffer,
            |_, buffer, _| buffer,
        )
    }

    /// The same for [`put`](Self::put).
    pub fn put_strided<B>(
        &self,
        owner: Rank,
        first: usize,
        axes: &[(usize, usize)],
        buffer: B,
    ) -> Request<B>
    where
        B: SendData<Element = T> + 'static,
    {
        self.hold.communicator.lend(
            "put_strided",
            (buffer, Nothing, Output::Overwritten),
            |engine, lent| {
                self.start_strided(engine, (owner, first, axes), Ok((Change::Replace, None)), lent)
            },
            |buffer, _| buffer,
            |_, buffer, _| buffer,
        )
    }

    fn has_nic_atomics(&self, owner: Rank) -> bool {
        let is_word =
            [ElementType::of::<u64>(), ElementType::of::<i64>()].contains(&ElementType::of::<T>());
        is_word && self.entries.get(owner).is_some_and(|entry| entry.atomics.is_some())
    }

    fn start_strided(
        &self,
        engine: &mut Engine,
        (owner, first, axes): (Rank, usize, &[(usize, usize)]),
        how: How,
        lent: Regions,
    ) -> Started {
        let (peer, size) = (self.hold.communicator.peer(owner)?, size_of::<T>());
        let within = Run::within(self.entries[owner].len, first, axes, size);
        let (run, _) = within.map_err(|cause| {
            Fault::invalid(format_args!("in the part of rank {owner}, {cause}"))
        })?;
        let (given, spanned) = (lent.input.len().max(lent.output.len()) / size, run.size() / size);
        if given != spanned {
            return Err(Fault::invalid(format_args!(
                "the buffer has {given} elements, and the axes {spanned}"
            )));
        }
        match how? {
            (Change::Combine(Operator::Sum, _), _) if self.has_nic_atomics(owner) => {
                let add = |(index, &term): (usize, &[u8; 8])| Order {
                    action: Action::Atomic(Atomic::Add(u64::from_ne_bytes(term))),
                    at: WindowAddress { window: self.id(), offset: 8 * (first + index) as u64 },
                    memory: lent.output.part(8 * index, 8),
                    nic: self.entries[owner].atomics,
                };
                let orders =
                    Vec::from_iter(lent.input.bytes().as_chunks().0.iter().enumerate().map(add));
                engine.protocol.rma().access_all(peer, &orders)
            }
            (Change::Combine(operator, _), _) if self.has_nic_atomics(owner) => {
                Err(Fault::invalid(format_args!(
                    "an RDMA card does this part's atomics, and has no {operator:?}; use compare_and_swap"
                )))
            }
            how => self.start_update(engine, (owner, 0, &run), Ok(how), lent),
        }
    }

    fn start_update(
        &self,
        engine: &mut Engine,
        (owner, offset, run): (Rank, usize, &Run),
        how: How,
        lent: Regions,
    ) -> Started {
        let (peer, (change, atom)) = (self.hold.communicator.peer(owner)?, how?);
        let (entry, at) =
            (self.entries[owner], WindowAddress { window: self.id(), offset: offset as u64 });
        let (part_len, operand, old) = (entry.len * size_of::<T>(), lent.input, lent.output);
        let scatter = Scatter { at, run, part_len, change, atom, nic: entry.moves, operand, old };
        engine.protocol.rma().access_all(peer, &scatter.orders()?)
    }
}

impl<P: RecvBuffer<Element = u8>> Window<u8, P> {
    /// For the MPI library only. Changes as many of the run's bytes as the operand has, and fetches as many
    /// as `old` has. The place is an owner, an offset and the run from there.
    #[doc(hidden)]
    pub fn update<S, R>(
        &self,
        place: (Rank, usize, &Run),
        how: Alteration<'_>,
        operand: S,
        old: R,
    ) -> Request<R>
    where
        S: SendData + 'static,
        R: RecvData + 'static,
    {
        let how = match how {
            Alteration::Move => Ok((Change::Replace, None)),
            Alteration::Replace(unit) => Ok((Change::Replace, Some(unit))),
            Alteration::Swap(unit) => Ok((Change::Swap(unit as u32), Some(unit))),
            Alteration::Combine(op) => combining(&op.0),
        };
        self.hold.communicator.lend(
            "update",
            (operand, old, Output::Overwritten),
            |engine, lent| self.start_update(engine, place, how, lent),
            |_, old| old,
            |_, old, _| old,
        )
    }
}
