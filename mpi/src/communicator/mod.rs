//! Communicators. An intracommunicator wraps one of Rankwire's, with the same ranks.
//!
//! An intercommunicator wraps one of both its groups. Its messages go through a numbering of that which
//! starts with the remote group, so that no rank needs translating.

pub mod topology;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rankwire::{Communicator, Rank, Tag};

use crate::prelude::*;
use topology::Topology;

/// The private communicator's tags below this are hashes. Partitioned messages have the rest.
pub const HASHED_TAGS: Tag = 1 << 30;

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
    /// How many of the wire's ranks a message may name.
    pub peers: usize,
    pub common: Arc<Common>,
    pub topology: Option<Topology>,
    pub inter: Option<Inter>,
}

pub struct Inter {
    /// One group and then the other, in the same order on every rank.
    both: Communicator,
    /// Where the second starts.
    pub boundary: Rank,
}

pub fn start(world: Communicator) -> Result {
    let (private, alone) = (world.duplicate().wait()?, world.subset(&[world.rank()], 0)?);
    let named = |wire, name| Comm::new(wire, None, Common::named(name).into());
    let (world, alone) = (named(world, "MPI_COMM_WORLD"), named(alone, "MPI_COMM_SELF"));
    PREDEFINED.get_or_init(|| Predefined { world, alone, private });
    Ok(())
}

/// A tag on the private communicator, which keeps apart the calls that threads make at once.
pub fn tag_for(call: impl Hash) -> Tag {
    let mut hasher = DefaultHasher::new();
    call.hash(&mut hasher);
    hasher.finish() as Tag % HASHED_TAGS
}

#[inline]
pub fn predefined() -> Result<&'static Predefined> {
    match PREDEFINED.get() {
        Some(predefined) => Ok(predefined),
        None => fail!(MPI_ERR_OTHER, "MPI has not been initialised"),
    }
}

/// An intracommunicator.
#[inline(always)]
pub fn get(comm: MPI_Comm) -> Result<Ref<Comm>> {
    let comm = any(comm)?;
    if comm.inter.is_some() {
        fail!(
            MPI_ERR_COMM,
            "this takes no intercommunicator; join its groups with MPI_Intercomm_merge"
        );
    }
    Ok(comm)
}

/// A communicator of either kind.
#[inline(always)]
pub fn any(comm: MPI_Comm) -> Result<Ref<Comm>> {
    match (comm, PREDEFINED.get()) {
        (MPI_COMM_WORLD, Some(predefined)) => Ok(Ref::Static(&predefined.world)),
        _ => look_up(comm),
    }
}

/// An intercommunicator.
pub fn inter(comm: MPI_Comm) -> Result<Ref<Comm>> {
    let comm = any(comm)?;
    if comm.inter.is_none() {
        fail!(MPI_ERR_COMM, "this takes only an intercommunicator");
    }
    Ok(comm)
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

/// Gives an entry its handle, which its inherited error handler is then called with.
pub fn insert(entry: Arc<Entry>) -> Result<c_int> {
    let handle = COMMS.insert(entry.clone())?;
    lock(&entry.common.handler).object = handle;
    Ok(handle)
}

impl Comm {
    /// With a boundary, it is an intercommunicator between the ranks below that and the rest.
    pub fn new(all: Communicator, boundary: Option<Rank>, common: Arc<Common>) -> Self {
        let (wire, peers) = match boundary {
            None => (all.clone(), all.size()),
            Some(at) if all.rank() < at => (all.rotated(at), all.size() - at),
            Some(at) => (all.clone(), at),
        };
        let inter = boundary.map(|boundary| Inter { both: all, boundary });
        Self { wire, peers, common, topology: None, inter }
    }

    /// The same, on a duplicate of [`Self::all`].
    pub fn on(&self, all: Communicator, common: Arc<Common>) -> Self {
        Self { topology: self.topology.clone(), ..Self::new(all, self.boundary(), common) }
    }

    /// What its collectives run on.
    #[inline]
    pub fn all(&self) -> &Communicator {
        self.inter.as_ref().map_or(&self.wire, |inter| &inter.both)
    }

    #[inline]
    pub fn boundary(&self) -> Option<Rank> {
        self.inter.as_ref().map(|inter| inter.boundary)
    }

    /// This rank's group, among [`Self::all`].
    #[inline]
    pub fn local(&self) -> Range<Rank> {
        match &self.inter {
            None => 0..self.peers,
            Some(Inter { both, boundary }) if both.rank() < *boundary => 0..*boundary,
            Some(Inter { both, boundary }) => *boundary..both.size(),
        }
    }

    /// The ranks that its messages name, among [`Self::all`].
    #[inline]
    pub fn remote(&self) -> Range<Rank> {
        match &self.inter {
            Some(Inter { both, boundary }) if both.rank() < *boundary => *boundary..both.size(),
            _ => 0..self.peers,
        }
    }

    /// This rank's number in its own group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.all().rank() - self.local().start
    }

    #[inline]
    pub fn peer(&self, rank: c_int) -> Result<Rank> {
        checked_rank(rank, self.peers)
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
        Self { topology, ..Self::new(wire, None, self.common.child().into()) }.register(handle)
    }

    /// Gives the program a handle for it.
    pub fn register(self, handle: Ptr<MPI_Comm>) -> Result {
        let entry = Entry { common: self.common.clone(), comm: Arc::new(self).into() };
        handle.set(MPI_Comm(insert(entry.into())?))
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
    any(handle)?.common.attributes.clear(handle.0)?;
    COMMS.remove(handle.0);
    comm.set(MPI_COMM_NULL)
}

export!(
    fn MPI_Comm_rank(comm: MPI_Comm, rank: Ptr<c_int>) -> Result {
        rank.set(int(any(comm)?.rank())?)
    }

    fn MPI_Comm_size(comm: MPI_Comm, size: Ptr<c_int>) -> Result {
        size.set(int(any(comm)?.local().len())?)
    }

    fn MPI_Comm_remote_size(comm: MPI_Comm, size: Ptr<c_int>) -> Result {
        size.set(int(inter(comm)?.peers)?)
    }

    fn MPI_Comm_test_inter(comm: MPI_Comm, is_inter: Ptr<c_int>) -> Result {
        is_inter.set(any(comm)?.inter.is_some().into())
    }

    fn MPI_Comm_get_parent(parent: Ptr<MPI_Comm>) -> Result {
        parent.set(MPI_COMM_NULL)
    }

    fn MPI_Comm_free(comm: Ptr<MPI_Comm>) -> Result {
        free(comm)
    }

    // The program has completed its own part in all communication, so a barrier ends everybody's.
    fn MPI_Comm_disconnect(comm: Ptr<MPI_Comm>) -> Result {
        let all = any(comm.get()?)?.all().clone();
        free(comm)?;
        Ok(all.barrier().wait()?)
    }
);
