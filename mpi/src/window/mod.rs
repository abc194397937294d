//! One-sided communication. An MPI window is two of Rankwire's: one of bytes over the program's
//! memory, and one that holds each rank's locks. Both are served while their owner computes.

mod access;
mod direct;
mod dynamic;
mod epoch;
mod exotic;
mod locks;
mod mapping;
mod quick;

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rankwire::__lock::{BiasedGuard, BiasedLock};
use rankwire::op::And;
use rankwire::{Communicator, Foreign, Rank, Window};

use crate::common::attribute::Form;
use crate::communicator::checked_rank;
use crate::group::Group;
use crate::prelude::*;
use epoch::Epochs;
use locks::Locks;
use mapping::Mapping;

const PAGE: usize = 4096;

static WINDOWS: Table<Win> = Table::new(MPI_WIN_NULL.0);

pub struct Win {
    pub common: Common,
    wire: Communicator,
    bytes: Window<u8, Foreign<u8>>,
    locks: Locks,
    /// What each rank's displacements are multiplied by.
    units: Vec<usize>,
    epochs: BiasedLock<Epochs>,
    /// The accesses to each target that still use the program's memory. A thread may wait for them
    /// while it holds this, since they need no other thread.
    under_way: Mutex<BTreeMap<Rank, Vec<Operation>>>,
    /// Where each rank's part lies in this process, if they share memory.
    shared: Option<Vec<usize>>,
    /// Whether any access has gone to its owner.
    has_asked: AtomicBool,
    flavour: c_int,
    base: Address,
    /// What was attached with no bytes.
    empty_regions: Mutex<Vec<Address>>,
    /// Leaked unless the window is closed, since other ranks can reach it until then.
    memory: ManuallyDrop<Option<Mapping>>,
}

/// This rank's part of a window that is being made.
struct Part {
    base: Address,
    flavour: c_int,
    memory: Option<Mapping>,
    shared: Option<Vec<usize>>,
}

pub fn get(win: MPI_Win) -> Result<Ref<Win>> {
    WINDOWS.get(win.0).ok_or_else(|| Error::bad_handle(MPI_ERR_WIN, "a window", win.0))
}

impl Win {
    fn target(&self, rank: c_int) -> Result<Option<Rank>> {
        (rank != MPI_PROC_NULL).then(|| checked_rank(rank, self.wire.size())).transpose()
    }

    fn note_request(&self) {
        self.has_asked.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    fn epochs(&self) -> BiasedGuard<'_, Epochs> {
        self.epochs.lock()
    }
}

/// Makes a window over the part that `find` gives for its length. Returns where that starts.
fn create(
    comm: MPI_Comm,
    (size, unit): (MPI_Aint, i64),
    hints: MPI_Info,
    win: Ptr<MPI_Win>,
    find: impl FnOnce(&Communicator, usize) -> Result<Part>,
) -> Result<usize> {
    let comm = communicator::get(comm)?;
    let len = checked(size)?;
    let Ok(unit @ 1..) = c_int::try_from(unit) else {
        fail!(MPI_ERR_DISP, "the unit of displacements is {unit} bytes");
    };
    win.set(MPI_WIN_NULL)?;
    let common = Common::default();
    common.hints.update(hints)?;
    let wire = comm.wire.duplicate().wait()?;
    let Part { base, flavour, memory, shared } = find(&wire, len)?;
    let memory = ManuallyDrop::new(memory);
    let part = part(base, size)?.lend::<u8>()?;
    let units = wire.allgather(vec![unit as usize], vec![0; wire.size()]);
    let mut bytes = wire.window(part).wait()?;
    if flavour == MPI_WIN_FLAVOR_DYNAMIC {
        bytes = bytes.into_dynamic();
    }
    // No rank passes this before all have come.
    let locks = Locks::new(&wire)?;

    common.attributes.preset(MPI_WIN_BASE, Form::POINTER, base.get());
    common.attributes.preset(MPI_WIN_SIZE, Form::ADDRESS, len);
    common.attributes.preset(MPI_WIN_DISP_UNIT, Form::INTEGER, unit as usize);
    common.attributes.preset(MPI_WIN_CREATE_FLAVOR, Form::INTEGER, flavour as usize);
    common.attributes.preset(MPI_WIN_MODEL, Form::INTEGER, MPI_WIN_UNIFIED as usize);
    let (units, epochs) = (units.wait()?.1, BiasedLock::new(Epochs::default()));
    let made = Win {
        common,
        wire,
        bytes,
        locks,
        units,
        epochs,
        under_way: Mutex::default(),
        shared,
        has_asked: false.into(),
        flavour,
        base,
        empty_regions: Mutex::default(),
        memory,
    };
    win.set(MPI_Win(WINDOWS.insert(made)?))?;
    Ok(base.get())
}

fn checked(size: MPI_Aint) -> Result<usize> {
    size.try_into().map_err(|_| Error::new(MPI_ERR_SIZE, format_args!("the size is {size} bytes")))
}

fn part(base: Address, size: MPI_Aint) -> Result<View> {
    let part = View::new(base, checked(size)? as i64, MPI_BYTE)?;
    if part.is_on_device() {
        fail!(MPI_ERR_BUFFER, "a window can't lie in a GPU's memory");
    }
    Ok(part)
}

/// Ranks that talk through shared memory map each other's parts, if they can.
fn allocate(wire: &Communicator, len: usize) -> Result<Part> {
    let is_near = (0..wire.size()).all(|rank| matches!(wire.transport(rank), "self" | "shm"));
    if wire.allreduce_scalar(is_near, And)?
        && let Ok(part) = map_all(wire, len.next_multiple_of(PAGE), MPI_WIN_FLAVOR_ALLOCATE)
    {
        return Ok(part);
    }
    let memory = Mapping::private(len)?;
    Ok(Part {
        base: memory.start_of(&(0..len)),
        flavour: MPI_WIN_FLAVOR_ALLOCATE,
        memory: Some(memory),
        shared: None,
    })
}

/// The parts lie one after another, in rank order.
fn allocate_shared(wire: &Communicator, len: usize) -> Result<Part> {
    if let Some(far) = (0..wire.size()).find(|&rank| wire.host(rank) != wire.host(0)) {
        let (one, other) = (wire.host(0), wire.host(far));
        fail!(
            MPI_ERR_RMA_SHARED,
            "ranks on {one} and {other} can't share memory; split by MPI_COMM_TYPE_SHARED first"
        );
    }
    map_all(wire, len, MPI_WIN_FLAVOR_SHARED)
}

fn map_all(wire: &Communicator, len: usize, flavour: c_int) -> Result<Part> {
    let parts =
        rankwire::Layout::from_counts(wire.allgather(vec![len], vec![0; wire.size()]).wait()?.1);
    let memory = Mapping::shared(wire, parts[wire.size() - 1].end)?;
    let shared = Some(parts.iter().map(|part| memory.start_of(part).get()).collect());
    let base = memory.start_of(&parts[wire.rank()]);
    Ok(Part { base, flavour, memory: Some(memory), shared })
}

/// Returns only when no rank can reach this one's memory any more.
fn free(handle: MPI_Win) -> Result {
    {
        let win = get(handle)?;
        win.epochs().check_closed()?;
        win.common.attributes.clear(handle.0)?;
        win.finish_accesses(None)?;
    }
    let Some(Win { bytes, locks, memory, .. }) = WINDOWS.remove(handle.0).and_then(Arc::into_inner)
    else {
        fail!(MPI_ERR_WIN, "another thread is using the window");
    };
    let closed = (bytes.close().wait(), locks.close());
    drop(ManuallyDrop::into_inner(memory));
    closed.0?;
    closed.1
}

export!(
    #[large]
    fn MPI_Win_create(
        base: Address,
        size: MPI_Aint,
        unit: Count,
        hints: MPI_Info,
        comm: MPI_Comm,
        win: Ptr<MPI_Win>,
    ) -> Result {
        let part = Part { base, flavour: MPI_WIN_FLAVOR_CREATE, memory: None, shared: None };
        create(comm, (size, unit.into()), hints, win, |_, _| Ok(part)).map(drop)
    }

    fn MPI_Win_create_dynamic(hints: MPI_Info, comm: MPI_Comm, win: Ptr<MPI_Win>) -> Result {
        let base = Address::of(std::ptr::null_mut());
        let part = Part { base, flavour: MPI_WIN_FLAVOR_DYNAMIC, memory: None, shared: None };
        create(comm, (0, 1), hints, win, |_, _| Ok(part)).map(drop)
    }

    #[large]
    fn MPI_Win_allocate(
        size: MPI_Aint,
        unit: Count,
        hints: MPI_Info,
        comm: MPI_Comm,
        base: Ptr<usize>,
        win: Ptr<MPI_Win>,
    ) -> Result {
        base.set(create(comm, (size, unit.into()), hints, win, allocate)?)
    }

    #[large]
    fn MPI_Win_allocate_shared(
        size: MPI_Aint,
        unit: Count,
        hints: MPI_Info,
        comm: MPI_Comm,
        base: Ptr<usize>,
        win: Ptr<MPI_Win>,
    ) -> Result {
        base.set(create(comm, (size, unit.into()), hints, win, allocate_shared)?)
    }

    #[large]
    fn MPI_Win_shared_query(
        win: MPI_Win,
        rank: c_int,
        size: Ptr<MPI_Aint>,
        unit: Ptr<Count>,
        base: Ptr<usize>,
    ) -> Result {
        let win = get(win)?;
        if win.flavour == MPI_WIN_FLAVOR_DYNAMIC {
            fail!(MPI_ERR_RMA_FLAVOR, "a dynamic window has no parts to ask about");
        }
        // A part that this rank can't load from counts as empty.
        let reachable = |rank: Rank| match &win.shared {
            Some(bases) => (bases[rank], win.bytes.len(rank)),
            None if rank == win.wire.rank() => (win.base.get(), win.bytes.len(rank)),
            None => (0, 0),
        };
        let first_with_memory = || (0..win.wire.size()).find(|&rank| reachable(rank).1 > 0);
        let rank = win.target(rank)?.or_else(first_with_memory).unwrap_or(0);
        size.set(reachable(rank).1 as MPI_Aint)?;
        unit.set(int(win.units[rank])?)?;
        base.set(reachable(rank).0)
    }

    fn MPI_Win_free(win: Ptr<MPI_Win>) -> Result {
        free(win.get()?)?;
        win.set(MPI_WIN_NULL)
    }

    fn MPI_Win_get_group(win: MPI_Win, group: Ptr<MPI_Group>) -> Result {
        Group::of(&get(win)?.wire).publish(group)
    }
);
