//! The handle of a window.

use std::fmt;
use std::marker::PhantomData;
use std::sync::PoisonError;

mod directory;
mod dynamic;
#[cfg(target_os = "linux")]
mod segment;
#[cfg(target_os = "linux")]
mod shared_array;
mod updates;

use crate::api::staging::Output;
use crate::api::{Communicator, Request};
use crate::base::{
    Element, Error, Fault, Nothing, Rank, RecvBuffer, RecvData, Region, Result, SendData,
};
use crate::engine::Engine;
use crate::remote::{Action, Elements, Home, NicSupport, Order, plain};
use crate::request::Started;
use crate::wire::{Atomic, WindowAddress, WindowId};
use directory::{Entry, RECORD};
#[cfg(target_os = "linux")]
pub use shared_array::SharedArray;
pub use updates::Alteration;

/// Memory that every rank of a communicator can read and write, while its owner does other things.
///
/// Each rank owns one *part*, a `P`. An access names the owner and an offset into its part, in elements.
/// A window lends no slices: an owner reaches its own part through the same calls. Any number of
/// threads may use one window at once.
///
/// # Order and atomicity
///
/// - An access sees all of this rank's accesses to that owner that completed before it started.
/// - Accesses of up to 4 KiB to one owner take effect in the order in which this rank started them.
/// - Other ranks are sure to see a put once a [`flush`](Self::flush) has completed.
/// - Atomics and accumulations on one element are atomic among themselves.
///   Where other accesses overlap in time and
///   place, each element has one of the values written to it. Only one whose size is not 1, 2, 4 or
///   8 bytes may be a mixture, or any that RDMA reads or writes.
///
/// # Dropping, and `select!`
///
/// An access runs on if its request or the window is dropped. A part is served until all ranks
/// have dropped or closed the window, and through [`shutdown`](Communicator::shutdown). Accesses
/// fail once the owner has died, or has ended without `shutdown`.
pub struct Window<T, P = Vec<T>> {
    hold: Hold,
    entries: Box<[Entry]>,
    home: Home<P>,
    element: PhantomData<fn() -> T>,
}

/// Releases the window when it is dropped, unless the id has been taken.
struct Hold {
    communicator: Communicator,
    id: Option<WindowId>,
}

/// The elements that have atomics: `u32`, `i32`, `u64` and `i64`.
pub trait Integer: Element + Copy + Default + sealed::Bits {}

mod sealed {
    pub trait Bits {
        fn bits(self) -> u64;
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {}
        impl sealed::Bits for $type {
            fn bits(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(u32, i32, u64, i64);

impl Communicator {
    /// Makes a [`Window`] with these elements as this rank's part. This is a collective.
    ///
    /// Parts may differ in length, and may be empty. The element type must be the same on all
    /// ranks, and plain: one with padding or invalid values fails to compile. If the call fails,
    /// the error holds the elements. In `select!`, the window is made and then dropped.
    pub fn window<T: Element, P>(&self, elements: P) -> Request<Window<T, P>>
    where
        P: RecvBuffer<Element = T>,
    {
        let (_, home, len) = (plain::<T>(), Home::default(), elements.len());
        let mut part = Elements { registration: None, buffer: Some(elements), home: home.clone() };
        let (mut offer, registrar) =
            self.shared().call(|engine| NicSupport::of(&mut engine.transports, self.group()));
        registrar.inspect(|registrar| offer.register(&**registrar, &mut part));
        let exposed = self.shared().call(|Engine { protocol, .. }| {
            let id = protocol.collectives.next_id(self.group().context);
            protocol.rma().expose((id, self.group()), Box::new(part), &offer)
        });
        let exchange = match &exposed {
            Ok(_) => {
                self.allgather(directory::record::<T>(len, &offer), vec![0; RECORD * self.size()])
            }
            Err(fault) => {
                self.start("window", |_| Err(fault.clone()), |_, _| Ok(Default::default()))
            }
        };
        let mut hold = Hold { communicator: self.clone(), id: exposed.ok() };
        exchange.then(move |records| {
            let entries =
                records.map_err(|error| within("window", error)).and_then(|(_, records)| {
                    directory::read::<T>(&hold.communicator, &records, &offer)
                        .map_err(|fault| fault.during("window"))
                });
            match entries {
                Ok(entries) => Ok(Window { hold, entries, home, element: PhantomData }),
                Err(error) => {
                    hold.end(|engine, id| engine.protocol.rma().withdraw_window(id));
                    Err(error.with_buffer(take(&home)))
                }
            }
        })
    }
}

impl<T: Element, P: RecvBuffer<Element = T>> Window<T, P> {
    /// How many elements a rank's part has.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn len(&self, owner: Rank) -> usize {
        self.hold.communicator.assert_rank(owner);
        self.entries[owner].len
    }

    /// Fills the buffer from the owner's part, starting at `offset`.
    pub fn get<B>(&self, owner: Rank, offset: usize, buffer: B) -> Request<B>
    where
        B: RecvData<Element = T> + 'static,
    {
        self.hold.communicator.lend(
            "get",
            (Nothing, buffer, Output::Overwritten),
            |engine, lent| self.access(engine, Action::Get, owner, offset, lent.output),
            |_, buffer| buffer,
            |_, buffer, _| buffer,
        )
    }

    /// The blocking form of [`get`](Self::get).
    #[inline]
    pub fn get_slice(&self, owner: Rank, offset: usize, data: &mut [T]) -> Result<()> {
        let slices = (&*Nothing, data, Output::Overwritten);
        let ended = self.hold.communicator.lend_and_wait("get_slice", slices, |engine, lent| {
            self.access(engine, Action::Get, owner, offset, lent.output)
        });
        ended.map(drop)
    }

    /// Writes the buffer into the owner's part at `offset`, and hands it back once it is free.
    ///
    /// A put of up to 4 KiB completes at once, unless a few hundred KiB are still on their way.
    /// Only a [`flush`](Self::flush) says that it has arrived.
    pub fn put<B>(&self, owner: Rank, offset: usize, buffer: B) -> Request<B>
    where
        B: SendData<Element = T> + 'static,
    {
        self.hold.communicator.lend(
            "put",
            (buffer, Nothing, Output::Overwritten),
            |engine, lent| self.access(engine, Action::Put, owner, offset, lent.input),
            |buffer, _| buffer,
            |_, buffer, _| buffer,
        )
    }

    /// The blocking form of [`put`](Self::put).
    #[inline]
    pub fn put_slice(&self, owner: Rank, offset: usize, data: &[T]) -> Result<()> {
        let slices = (data, &mut [0_u8; 0][..], Output::Overwritten);
        let ended = self.hold.communicator.lend_and_wait("put_slice", slices, |engine, lent| {
            self.access(engine, Action::Put, owner, offset, lent.input)
        });
        ended.map(drop)
    }

    /// Completes when the writes that this rank has started on the owner's part have
    /// taken effect, those whose requests were dropped too.
    pub fn flush(&self, owner: Rank) -> Request<()> {
        let communicator = &self.hold.communicator;
        let start = |engine: &mut Engine| self.start_flush(engine, Some(communicator.peer(owner)?));
        communicator.start("flush", start, |_, _| Ok(()))
    }

    /// [`flush`](Self::flush) for every owner. Only those that were written to are asked.
    pub fn flush_all(&self) -> Request<()> {
        let start = |engine: &mut Engine| self.start_flush(engine, None);
        self.hold.communicator.start("flush_all", start, |_, _| Ok(()))
    }

    /// Returns this rank's part once every rank has closed or dropped the window, or left the job.
    /// All their writes are in it, flushed or not.
    ///
    /// It fails if a rank has died, and the error then holds the part.
    pub fn close(self) -> Request<P> {
        let Self { mut hold, home, .. } = self;
        let group = hold.communicator.group().clone();
        let started = hold.end(|engine, id| engine.protocol.rma().close_window(id, &group));
        hold.communicator.request("close", started.unwrap_or(Ok(None)), move |_, outcome| {
            match outcome {
                Ok(_) => Ok(take(&home)),
                Err(fault) => Err(fault.during("close").with_buffer(take(&home))),
            }
        })
    }

    fn start_flush(&self, engine: &mut Engine, only: Option<Rank>) -> Started {
        let group = self.hold.communicator.group();
        engine
            .protocol
            .rma()
            .flush_window(self.id(), only, |peer| self.entries[group.rank_of(peer)?].moves)
    }

    #[inline]
    fn id(&self) -> WindowId {
        self.hold.id.expect("a window holds its id until it is closed")
    }

    #[inline]
    fn access(
        &self,
        engine: &mut Engine,
        action: Action,
        owner: Rank,
        offset: usize,
        memory: Region,
    ) -> Started {
        let peer = self.hold.communicator.peer(owner)?;
        let (count, Entry { len, moves, atomics }) =
            (memory.len() / size_of::<T>(), self.entries[owner]);
        if offset > len || count > len - offset {
            return Err(Fault::invalid(format_args!(
                "{count} elements at offset {offset} don't fit in the part of rank {owner}, \
                 which has {len}"
            )));
        }
        let at = WindowAddress { window: self.id(), offset: (offset * size_of::<T>()) as u64 };
        let nic = match action {
            Action::Atomic(_) | Action::Update(..) => atomics,
            Action::Get | Action::Put => moves.filter(|_| count > 0),
        };
        engine.protocol.rma().access(peer, Order { action, at, memory, nic })
    }
}

impl<T: Integer, P: RecvBuffer<Element = T>> Window<T, P> {
    /// Adds to one element, wrapping around, and returns its value from before.
    pub fn fetch_add(&self, owner: Rank, offset: usize, term: T) -> Request<T> {
        self.atomic("fetch_add", owner, offset, Atomic::Add(term.bits()))
    }

    /// Replaces one element with `new` if it equals `expected`. Returns its value from before,
    /// which is `expected` if it was replaced.
    pub fn compare_and_swap(&self, owner: Rank, offset: usize, expected: T, new: T) -> Request<T> {
        let atomic = Atomic::CompareSwap { expected: expected.bits(), new: new.bits() };
        self.atomic("compare_and_swap", owner, offset, atomic)
    }

    fn atomic(&self, name: &'static str, owner: Rank, offset: usize, atomic: Atomic) -> Request<T> {
        self.hold.communicator.lend(
            name,
            (Nothing, vec![T::default()], Output::Overwritten),
            |engine, lent| self.access(engine, Action::Atomic(atomic), owner, offset, lent.output),
            |_, old| old,
            |_, old, _| old[0],
        )
    }
}

impl Hold {
    fn end<R>(&mut self, how: impl FnOnce(&mut Engine, WindowId) -> R) -> Option<R> {
        self.id.take().map(|id| self.communicator.shared().call(|engine| how(engine, id)))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.end(|engine, id| engine.protocol.rma().drop_hold(id));
    }
}

impl<T, P> fmt::Debug for Window<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lens: Vec<_> = self.entries.iter().map(|entry| entry.len).collect();
        f.debug_struct("Window").field("lens", &lens).finish_non_exhaustive()
    }
}

fn take<P>(home: &Home<P>) -> P {
    let part = home.lock().unwrap_or_else(PoisonError::into_inner).take();
    let (registration, buffer) = part.expect("the engine sends a part home as it stops serving it");
    drop(registration);
    buffer
}

/// The failure of a collective inside `operation`, under that name.
pub(super) fn within(operation: &'static str, error: Error) -> Error {
    let text = error.to_string();
    let cause = text.split_once(" failed: ").map_or(&*text, |(_, cause)| cause);
    Fault::about(error.peer(), error.kind(), cause).during(operation)
}
