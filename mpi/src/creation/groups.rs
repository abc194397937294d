//! Making communicators from groups. Only the members take part, and they meet on the private communicator.

use std::hash::Hash;

use rankwire::Rank;

use crate::communicator::{any, get, predefined, tag_for};
use crate::group::{self, Group};
use crate::object::handler;
use crate::prelude::*;

fn checked(tag: c_int) -> Result<c_int> {
    if tag < 0 {
        fail!(MPI_ERR_TAG, "the tag is {tag}, but must not be negative");
    }
    Ok(tag)
}

/// Makes a communicator of one group, or between two. `call` is the same on all their ranks.
fn join(
    local: &Group,
    remote: Option<&Group>,
    call: impl Hash,
    common: Common,
    new: Ptr<MPI_Comm>,
) -> Result {
    let private = &predefined()?.private;
    new.set(MPI_COMM_NULL)?;
    if local.rank_of(private.rank()).is_none() || remote.is_some_and(|it| it.members().is_empty()) {
        return Ok(());
    }
    let mut groups = [local.members(), remote.map_or(&[], Group::members)];
    if let Some(shared) = groups[1].iter().find(|&&member| local.rank_of(member).is_some()) {
        fail!(MPI_ERR_COMM, "world rank {shared} is in both groups");
    }
    groups.sort();
    let all = private.subset(&groups.concat(), tag_for((call, groups)))?;
    Comm::new(all, remote.map(|_| groups[0].len()), common.into()).register(new)
}

/// The leader's part: swaps its group for the other leader's. Also returns what names the call.
fn meet(local: &Group, bridge: MPI_Comm, other: c_int, tag: c_int) -> Result<(u64, Vec<Rank>)> {
    let (bridge, private) = (any(bridge)?, &predefined()?.private);
    let other = bridge.wire.world_rank(bridge.peer(other)?);
    let tag = tag_for(("leaders", bridge.wire.id(), checked(tag)?));
    let sent = private.send(other, tag, local.members().to_vec());
    let remote = private.recv::<Rank>(other, tag).wait()?.data;
    sent.wait()?;
    Ok((tag.into(), remote))
}

export!(
    fn MPI_Comm_create_group(
        comm: MPI_Comm,
        group: MPI_Group,
        tag: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let (comm, group) = (get(comm)?, group::get(group)?);
        group.ranks_in(&comm.wire)?;
        join(&group, None, (comm.wire.id(), checked(tag)?), comm.common.child(), new)
    }

    fn MPI_Comm_create_from_group(
        group: MPI_Group,
        name: Ptr<c_char>,
        hints: MPI_Info,
        handler: MPI_Errhandler,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        handler::with_own(handler, MPI_COMM_NULL.0, |common| {
            common.hints.update(hints)?;
            join(&*group::get(group)?, None, name.bytes()?, common, new)
        })
    }

    fn MPI_Intercomm_create(
        comm: MPI_Comm,
        leader: c_int,
        bridge: MPI_Comm,
        other_leader: c_int,
        tag: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let comm = get(comm)?;
        let (leader, local) = (comm.peer(leader)?, Group::local(&comm));
        // Only the leader can check the other arguments, and all must hear if they are wrong.
        let met = (comm.rank() == leader).then(|| {
            meet(&local, bridge, other_leader, tag).map_err(|it| (it.class(), it.into_message()))
        });
        let met = comm.wire.broadcast_value(leader, met.as_ref()).wait()?;
        let (call, remote) = met.map_err(|(class, message)| Error::new(class, message))?;
        join(&local, Some(&Group::new(remote)), call, comm.common.child(), new)
    }

    fn MPI_Intercomm_create_from_groups(
        local: MPI_Group,
        _leader: c_int,
        remote: MPI_Group,
        _other_leader: c_int,
        name: Ptr<c_char>,
        hints: MPI_Info,
        handler: MPI_Errhandler,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        handler::with_own(handler, MPI_COMM_NULL.0, |common| {
            common.hints.update(hints)?;
            let (local, remote) = (group::get(local)?, group::get(remote)?);
            join(&local, Some(&remote), name.bytes()?, common, new)
        })
    }
);
