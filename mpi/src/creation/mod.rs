//! Making communicators from communicators.

mod groups;

use std::sync::{Arc, OnceLock};

use rankwire::{Communicator, Rank};

use crate::communicator::topology::Topology;
use crate::communicator::{COMMS, Entry, any, common, inter};
use crate::group::{self, Group};
use crate::prelude::*;

/// The key that names a piece of hardware, and the values that mean a host.
const RESOURCE: &str = "mpi_hw_resource_type";
const HOST: [&str; 2] = ["mpi_shared_memory", "hwloc://Machine"];
/// `MPI_COMM_TYPE_RESOURCE_GUIDED` since MPI 4.1, and `MPIX_COMM_TYPE_NEIGHBORHOOD` before.
const RESOURCE_GUIDED: c_int = 4;

/// The handle and the attributes are there at once, and the communicator when the operation ends.
fn duplicate(comm: MPI_Comm, hints: MPI_Info, new: Ptr<MPI_Comm>) -> Result<Operation> {
    let parent = any(comm)?;
    let common = Arc::new(parent.common.child());
    new.set(MPI_COMM_NULL)?;
    common.hints.update(hints)?;
    let entry = Arc::new(Entry { common: common.clone(), comm: OnceLock::new() });
    let handle = communicator::insert(entry.clone())?;
    let copied = parent.common.attributes.copy_to(comm.0, &common.attributes, handle);
    copied.inspect_err(|_| _ = COMMS.remove(handle))?;
    new.set(MPI_Comm(handle))?;
    let finish = move |comm| {
        entry.comm.get_or_init(|| Arc::new(comm));
        Ok(())
    };
    // A grid holds its communicator, so the duplicate needs its own.
    Ok(match parent.topology.as_ref().and_then(Topology::grid) {
        Some(grid) => Operation::new(parent.wire.grid(grid.dims(), grid.periodic()), move |grid| {
            let comm = Comm::new(grid.communicator().clone(), None, common);
            finish(Comm { topology: Some(Topology::cartesian(grid)), ..comm })
        }),
        None => Operation::new(parent.all().duplicate(), move |all| finish(parent.on(all, common))),
    })
}

/// A part of an intercommunicator is one too, unless all its ranks come from one group.
fn split(comm: &Comm, colour: Option<usize>, key: c_int, new: Ptr<MPI_Comm>) -> Result {
    let is_second = comm.local().start > 0;
    let key = (i64::from(is_second) << 32) + i64::from(key);
    let part = comm.all().split(colour.map(|colour| colour as u64), key).wait()?;
    let Some(part) = part.as_ref().filter(|_| comm.inter.is_some()) else {
        return comm.publish(part.map(|wire| (wire, None)), new);
    };
    let first = if is_second { Group::remote(comm) } else { Group::local(comm) };
    match (0..part.size()).position(|rank| first.rank_of(part.world_rank(rank)).is_none()) {
        None | Some(0) => new.set(MPI_COMM_NULL),
        boundary => Comm::new(part.clone(), boundary, comm.common.child().into()).register(new),
    }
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
        request.set(request::start(&any(comm)?, duplicate(comm, MPI_INFO_NULL, new)?)?)
    }

    fn MPI_Comm_idup_with_info(
        comm: MPI_Comm,
        hints: MPI_Info,
        new: Ptr<MPI_Comm>,
        request: Ptr<MPI_Request>,
    ) -> Result {
        request.set(request::start(&any(comm)?, duplicate(comm, hints, new)?)?)
    }

    fn MPI_Comm_split(comm: MPI_Comm, colour: c_int, key: c_int, new: Ptr<MPI_Comm>) -> Result {
        // Programs pass negative hashes, which MPICH takes.
        let colour = (colour != MPI_UNDEFINED).then_some(colour.cast_unsigned() as usize);
        split(&*any(comm)?, colour, key, new)
    }

    fn MPI_Comm_split_type(
        comm: MPI_Comm,
        kind: c_int,
        key: c_int,
        hints: MPI_Info,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let comm = any(comm)?;
        let colour = match info::text(hints, "mpi_pset_name")?.filter(|_| kind == RESOURCE_GUIDED) {
            Some(name) => Group::process_set(&name)?.map(|members| members.start),
            None if joins_its_host(comm.all(), kind, hints)? => first_on_this_host(comm.all()),
            None => None,
        };
        split(&comm, colour, key, new)?;
        if new.get()? != MPI_COMM_NULL {
            common(new.get()?)?.hints.update(hints)?;
        }
        Ok(())
    }

    // The ranks of an intracommunicator may give different groups, if those don't overlap.
    fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, new: Ptr<MPI_Comm>) -> Result {
        let comm = any(comm)?;
        let ranks = group::get(group)?.ranks_in(comm.all())?;
        if !ranks.iter().all(|rank| comm.local().contains(rank)) {
            fail!(MPI_ERR_GROUP, "the group holds ranks of the remote group");
        }
        let place = ranks.iter().position(|&rank| rank == comm.all().rank());
        let colour = place.map(|_| if comm.inter.is_some() { 0 } else { ranks[0] });
        split(&comm, colour, int(place.unwrap_or(0))?, new)
    }

    fn MPI_Get_hw_resource_info(resources: Ptr<MPI_Info>) -> Result {
        resources.set(info::create(&[(HOST[1], "true")])?)
    }

    fn MPI_Intercomm_merge(comm: MPI_Comm, is_high: c_int, new: Ptr<MPI_Comm>) -> Result {
        let comm = inter(comm)?;
        let merged = comm.all().split(Some(0), (is_high != 0).into()).wait()?;
        comm.publish(merged.map(|wire| (wire, None)), new)
    }
);
