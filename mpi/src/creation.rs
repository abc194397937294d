//! Making communicators from communicators.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rankwire::{Communicator, MAX_TAG, Rank};

use crate::communicator::topology::Topology;
use crate::communicator::{COMMS, Entry, common, get, predefined};
use crate::group;
use crate::prelude::*;

/// The key that names a piece of hardware, and the values that mean a host.
const RESOURCE: &str = "mpi_hw_resource_type";
const HOST: [&str; 2] = ["mpi_shared_memory", "hwloc://Machine"];
/// `MPI_COMM_TYPE_RESOURCE_GUIDED` since MPI 4.1, and `MPIX_COMM_TYPE_NEIGHBORHOOD` before.
const RESOURCE_GUIDED: c_int = 4;

/// The handle and the attributes are there at once, and the communicator when the operation ends.
fn duplicate(comm: MPI_Comm, hints: MPI_Info, new: Ptr<MPI_Comm>) -> Result<Operation> {
    let parent = get(comm)?;
    let common = Arc::new(parent.common.child());
    new.set(MPI_COMM_NULL)?;
    common.hints.update(hints)?;
    let entry = Arc::new(Entry { common: common.clone(), comm: OnceLock::new() });
    let handle = COMMS.insert(entry.clone())?;
    let copied = parent.common.attributes.copy_to(comm.0, &common.attributes, handle);
    copied.inspect_err(|_| _ = COMMS.remove(handle))?;
    new.set(MPI_Comm(handle))?;
    let finish = move |wire, topology| {
        entry.comm.get_or_init(|| Arc::new(Comm { wire, common, topology }));
        Ok(())
    };
    // A grid holds its communicator, so the duplicate needs its own.
    Ok(match parent.topology.as_ref().and_then(Topology::grid) {
        Some(grid) => Operation::new(parent.wire.grid(grid.dims(), grid.periodic()), |grid| {
            finish(grid.communicator().clone(), Some(Topology::cartesian(grid)))
        }),
        None => {
            let topology = parent.topology.clone();
            Operation::new(parent.wire.duplicate(), |wire| finish(wire, topology))
        }
    })
}

fn split(comm: &Comm, colour: Option<usize>, key: i64, new: Ptr<MPI_Comm>) -> Result {
    let part = comm.wire.split(colour.map(|colour| colour as u64), key).wait()?;
    comm.publish(part.map(|wire| (wire, None)), new)
}

fn first_on_this_host(wire: &Communicator) -> Option<Rank> {
    (0..wire.size()).find(|&rank| wire.host(rank) == wire.host(wire.rank()))
}

/// Hosts are the only hardware that Rankwire knows. Asked for any other, a rank gets no communicator.
fn joins_its_host(wire: &Communicator, kind: c_int, hints: MPI_Info) -> Result<bool> {
    Ok(match kind {
        MPI_COMM_TYPE_SHARED => true,
        MPI_UNDEFINED => false,
        MPI_COMM_TYPE_HW_GUIDED | RESOURCE_GUIDED => {
            info::text(hints, RESOURCE)?.is_some_and(|resource| HOST.contains(&&*resource))
        }
        MPI_COMM_TYPE_HW_UNGUIDED => {
            // The parts must be smaller than the whole.
            let is_spread = (1..wire.size()).any(|rank| wire.host(rank) != wire.host(0));
            if is_spread && hints != MPI_INFO_NULL {
                info::set(hints, RESOURCE.as_bytes(), HOST[0].as_bytes())?;
            }
            is_spread
        }
        _ => fail!(MPI_ERR_ARG, "{kind} is not a type to split by"),
    })
}

export!(
    fn MPI_Comm_dup(comm: MPI_Comm, new: Ptr<MPI_Comm>) -> Result {
        duplicate(comm, MPI_INFO_NULL, new)?.wait()
    }

    fn MPI_Comm_dup_with_info(comm: MPI_Comm, hints: MPI_Info, new: Ptr<MPI_Comm>) -> Result {
        duplicate(comm, hints, new)?.wait()
    }

    fn MPI_Comm_idup(comm: MPI_Comm, new: Ptr<MPI_Comm>, request: Ptr<MPI_Request>) -> Result {
        request.set(request::start(&get(comm)?, duplicate(comm, MPI_INFO_NULL, new)?)?)
    }

    fn MPI_Comm_idup_with_info(
        comm: MPI_Comm,
        hints: MPI_Info,
        new: Ptr<MPI_Comm>,
        request: Ptr<MPI_Request>,
    ) -> Result {
        request.set(request::start(&get(comm)?, duplicate(comm, hints, new)?)?)
    }

    fn MPI_Comm_split(comm: MPI_Comm, colour: c_int, key: c_int, new: Ptr<MPI_Comm>) -> Result {
        // Programs pass negative hashes, which MPICH takes.
        let colour = (colour != MPI_UNDEFINED).then_some(colour.cast_unsigned() as usize);
        split(&*get(comm)?, colour, key.into(), new)
    }

    fn MPI_Comm_split_type(
        comm: MPI_Comm,
        kind: c_int,
        key: c_int,
        hints: MPI_Info,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let comm = get(comm)?;
        let joins = joins_its_host(&comm.wire, kind, hints)?;
        split(&comm, first_on_this_host(&comm.wire).filter(|_| joins), key.into(), new)?;
        if joins {
            common(new.get()?)?.hints.update(hints)?;
        }
        Ok(())
    }

    // Ranks may give different groups, if those don't overlap.
    fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, new: Ptr<MPI_Comm>) -> Result {
        let comm = get(comm)?;
        let ranks = group::get(group)?.ranks_in(&comm.wire)?;
        let place = ranks.iter().position(|&rank| rank == comm.wire.rank());
        split(&comm, place.map(|_| ranks[0]), place.unwrap_or(0) as i64, new)
    }

    fn MPI_Comm_create_group(
        comm: MPI_Comm,
        group: MPI_Group,
        tag: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let (comm, group, private) = (get(comm)?, group::get(group)?, &predefined()?.private);
        if tag < 0 {
            fail!(MPI_ERR_TAG, "the tag is {tag}, but must not be negative");
        }
        // Keeps apart the calls that threads make at once, though all use one communicator.
        let mut call = DefaultHasher::new();
        (tag, group.ranks_in(&comm.wire)?, group.members(), comm.wire.size()).hash(&mut call);
        let tag = (call.finish() % u64::from(MAX_TAG)) as _;
        let made = group.rank_of(private.rank()).map(|_| private.subset(group.members(), tag));
        comm.publish(made.transpose()?.map(|wire| (wire, None)), new)
    }
);
