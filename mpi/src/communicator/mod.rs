//! Communicators. Each wraps one of Rankwire's, with the same ranks. There are no intercommunicators.

pub mod topology;

use std::sync::{Arc, OnceLock};

use rankwire::{Communicator, Rank};

use crate::prelude::*;
use topology::Topology;

pub static COMMS: Table<Entry> = Table::new(MPI_COMM_NULL.0);
static PREDEFINED: OnceLock<Predefined> = OnceLock::new();

pub struct Entry {
    pub common: Arc<Common>,
    /// Empty while `MPI_Comm_idup` is making it.
    pub comm: OnceLock<Arc<Comm>>,
}

pub struct Predefined {
    world: Comm,
    alone: Comm,
    /// A duplicate of the world that carries none of the program's messages.
    pub private: Communicator,
}

pub struct Comm {
    pub wire: Communicator,
    pub common: Arc<Common>,
    pub topology: Option<Topology>,
}

pub fn start(world: Communicator) -> Result {
    let (private, alone) = (world.duplicate().wait()?, world.subset(&[world.rank()], 0)?);
    let named = |wire, name| Comm { wire, common: Common::named(name).into(), topology: None };
    let (world, alone) = (named(world, "MPI_COMM_WORLD"), named(alone, "MPI_COMM_SELF"));
    PREDEFINED.get_or_init(|| Predefined { world, alone, private });
    Ok(())
}

#[inline]
pub fn predefined() -> Result<&'static Predefined> {
    match PREDEFINED.get() {
        Some(predefined) => Ok(predefined),
        None => fail!(MPI_ERR_OTHER, "MPI has not been initialised"),
    }
}

#[inline(always)]
pub fn get(comm: MPI_Comm) -> Result<Ref<Comm>> {
    match (comm, PREDEFINED.get()) {
        (MPI_COMM_WORLD, Some(predefined)) => Ok(Ref::Static(&predefined.world)),
        _ => look_up(comm),
    }
}

fn look_up(comm: MPI_Comm) -> Result<Ref<Comm>> {
    Ok(match comm {
        MPI_COMM_WORLD => Ref::Static(&predefined()?.world),
        MPI_COMM_SELF => Ref::Static(&predefined()?.alone),
        _ => match entry(comm)?.comm.get() {
            Some(comm) => Ref::Shared(comm.clone()),
            None => fail!(MPI_ERR_COMM, "complete the request of MPI_Comm_idup first"),
        },
    })
}

/// Programs set a duplicate's error handler and name before it is made.
pub fn common(comm: MPI_Comm) -> Result<Arc<Common>> {
    Ok(match comm {
        MPI_COMM_WORLD | MPI_COMM_SELF => get(comm)?.common.clone(),
        _ => entry(comm)?.common.clone(),
    })
}

#[inline]
fn entry(comm: MPI_Comm) -> Result<Ref<Entry>> {
    COMMS.get(comm.0).ok_or_else(|| Error::bad_handle(MPI_ERR_COMM, "a communicator", comm.0))
}

impl Comm {
    #[inline]
    pub fn peer(&self, rank: c_int) -> Result<Rank> {
        checked_rank(rank, self.wire.size())
    }

    pub fn topology(&self) -> Result<&Topology> {
        match &self.topology {
            Some(topology) => Ok(topology),
            None => fail!(MPI_ERR_TOPOLOGY, "the communicator has no topology"),
        }
    }

    /// Gives the program a handle for a communicator that was made from this one, or for none.
    pub fn publish(
        &self,
        made: Option<(Communicator, Option<Topology>)>,
        handle: Ptr<MPI_Comm>,
    ) -> Result {
        let Some((wire, topology)) = made else { return handle.set(MPI_COMM_NULL) };
        let common = Arc::new(self.common.child());
        let comm = Arc::new(Self { wire, common: common.clone(), topology }).into();
        handle.set(MPI_Comm(COMMS.insert(Entry { common, comm })?))
    }
}

impl Error {
    /// Has it raised on this communicator, unless the call's arguments name an object.
    #[cold]
    pub fn on(self, comm: &Comm) -> Self {
        self.with_handler(*lock(&comm.common.handler))
    }
}

#[inline]
pub fn checked_rank(rank: c_int, size: usize) -> Result<Rank> {
    match usize::try_from(rank) {
        Ok(rank) if rank < size => Ok(rank),
        _ => fail!(MPI_ERR_RANK, "there is no rank {rank}: ranks go from 0 to {}", size - 1),
    }
}

fn free(comm: Ptr<MPI_Comm>) -> Result {
    let handle = comm.get()?;
    if matches!(handle, MPI_COMM_WORLD | MPI_COMM_SELF) {
        fail!(MPI_ERR_COMM, "a predefined communicator can't be freed");
    }
    get(handle)?.common.attributes.clear(handle.0)?;
    COMMS.remove(handle.0);
    comm.set(MPI_COMM_NULL)
}

export!(
    fn MPI_Comm_rank(comm: MPI_Comm, rank: Ptr<c_int>) -> Result {
        rank.set(int(get(comm)?.wire.rank())?)
    }

    fn MPI_Comm_size(comm: MPI_Comm, size: Ptr<c_int>) -> Result {
        size.set(int(get(comm)?.wire.size())?)
    }

    fn MPI_Comm_test_inter(comm: MPI_Comm, is_inter: Ptr<c_int>) -> Result {
        get(comm)?;
        is_inter.set(0)
    }

    fn MPI_Comm_get_parent(parent: Ptr<MPI_Comm>) -> Result {
        parent.set(MPI_COMM_NULL)
    }

    fn MPI_Comm_free(comm: Ptr<MPI_Comm>) -> Result {
        free(comm)
    }
);
