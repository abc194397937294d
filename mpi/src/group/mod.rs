//! Groups: ordered sets of the job's ranks. Nothing here involves another rank.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use rankwire::{Communicator, Rank};

use crate::prelude::*;

pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

static GROUPS: Table<Group> = Table::new(MPI_GROUP_NULL.0);
static EMPTY: LazyLock<Group> = LazyLock::new(|| Group::new([]));

pub struct Group {
    /// By their ranks in `MPI_COMM_WORLD`.
    members: Vec<Rank>,
    ranks: HashMap<Rank, Rank>,
}

pub fn get(group: MPI_Group) -> Result<Ref<Group>> {
    match GROUPS.get(group.0) {
        Some(group) => Ok(group),
        None if group == MPI_GROUP_EMPTY => Ok(Ref::Static(&EMPTY)),
        None => Err(Error::bad_handle(MPI_ERR_GROUP, "a group", group.0)),
    }
}

impl Group {
    pub fn new(members: impl IntoIterator<Item = Rank>) -> Self {
        let members: Vec<_> = members.into_iter().collect();
        Self { ranks: members.iter().copied().zip(0..).collect(), members }
    }

    pub fn of(wire: &Communicator) -> Self {
        Self::among(wire, 0..wire.size())
    }

    fn among(wire: &Communicator, ranks: Range<Rank>) -> Self {
        Self::new(ranks.map(|rank| wire.world_rank(rank)))
    }

    pub fn local(comm: &Comm) -> Self {
        Self::among(comm.all(), comm.local())
    }

    pub fn remote(comm: &Comm) -> Self {
        Self::among(comm.all(), comm.remote())
    }

    /// The members of one of [`PROCESS_SETS`], whose names may be in either case.
    pub fn process_set(name: &str) -> Result<Option<Range<Rank>>> {
        let world = &communicator::predefined()?.private;
        let mut sets = PROCESS_SETS.iter().zip([0..world.size(), world.rank()..world.rank() + 1]);
        Ok(sets.find(|set| set.0.eq_ignore_ascii_case(name)).map(|set| set.1))
    }

    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    pub fn rank_of(&self, member: Rank) -> Option<Rank> {
        self.ranks.get(&member).copied()
    }

    /// The members' ranks in a communicator that must hold them all.
    pub fn ranks_in(&self, wire: &Communicator) -> Result<Vec<Rank>> {
        let all = Self::of(wire);
        let rank = |&member| match all.rank_of(member) {
            Some(rank) => Ok(rank),
            None => {
                fail!(MPI_ERR_GROUP, "the group's world rank {member} is not in the communicator")
            }
        };
        self.members.iter().map(rank).collect()
    }

    pub fn compare(&self, other: &Self) -> c_int {
        if self.members == other.members {
            MPI_IDENT
        } else if self.members.len() == other.members.len() && self.outside(other).count() == 0 {
            MPI_SIMILAR
        } else {
            MPI_UNEQUAL
        }
    }

    /// Gives the program a handle.
    pub fn publish(self, handle: Ptr<MPI_Group>) -> Result {
        match self.members.is_empty() {
            true => handle.set(MPI_GROUP_EMPTY),
            false => handle.set(MPI_Group(GROUPS.insert(self)?)),
        }
    }

    fn outside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Rank> {
        self.members.iter().copied().filter(|&member| other.rank_of(member).is_none())
    }

    pub fn member(&self, rank: impl Into<i64>) -> Result<Rank> {
        let (rank, size) = (rank.into(), self.members.len());
        match usize::try_from(rank).ok().and_then(|rank| self.members.get(rank)) {
            Some(&member) => Ok(member),
            None => fail!(MPI_ERR_RANK, "there is no rank {rank} in a group of {size}"),
        }
    }

    /// Stops at the first rank that is repeated, so that no list of ranges takes long.
    fn including(&self, ranks: impl IntoIterator<Item: Into<i64>>) -> Result<Self> {
        let mut chosen = Self::new([]);
        for rank in ranks.into_iter().map(Into::into) {
            let member = self.member(rank)?;
            if chosen.ranks.insert(member, chosen.members.len()).is_some() {
                fail!(MPI_ERR_RANK, "rank {rank} is listed twice");
            }
            chosen.members.push(member);
        }
        Ok(chosen)
    }

    fn excluding(&self, ranks: impl IntoIterator<Item: Into<i64>>) -> Result<Self> {
        Ok(Self::new(self.outside(&self.including(ranks)?)))
    }
}

fn listed(ranks: &Ptr<c_int>, count: c_int) -> Result<Vec<c_int>> {
    Ok(ranks.slice(entries(count)?)?.to_vec())
}

fn in_ranges(ranges: &Ptr<[c_int; 3]>, count: c_int) -> Result<impl Iterator<Item = i64>> {
    let ranges = ranges.slice(entries(count)?)?.iter().map(|range| range.map(i64::from));
    let steps = ranges.map(|[first, last, stride]| {
        if stride == 0 || (last - first) * stride.signum() < 0 {
            fail!(MPI_ERR_ARG, "steps of {stride} don't lead from {first} to {last}");
        }
        Ok((0..=(last - first) / stride).map(move |step| first + step * stride))
    });
    Ok(steps.collect::<Result<Vec<_>>>()?.into_iter().flatten())
}

/// The length of an array that holds no message.
pub fn entries(count: c_int) -> Result<usize> {
    count
        .try_into()
        .map_err(|_| Error::new(MPI_ERR_ARG, format_args!("{count} is no array's length")))
}

export!(
    fn MPI_Comm_group(comm: MPI_Comm, group: Ptr<MPI_Group>) -> Result {
        Group::local(&*communicator::any(comm)?).publish(group)
    }

    fn MPI_Comm_remote_group(comm: MPI_Comm, group: Ptr<MPI_Group>) -> Result {
        Group::remote(&*communicator::inter(comm)?).publish(group)
    }

    fn MPI_Comm_compare(comm: MPI_Comm, other: MPI_Comm, result: Ptr<c_int>) -> Result {
        let (first, second) = (communicator::any(comm)?, communicator::any(other)?);
        let compare = |group: fn(&Comm) -> Group| group(&first).compare(&group(&second));
        result.set(match compare(Group::local).max(compare(Group::remote)) {
            MPI_IDENT if comm != other => MPI_CONGRUENT,
            likeness => likeness,
        })
    }

    fn MPI_Group_size(group: MPI_Group, size: Ptr<c_int>) -> Result {
        size.set(int(get(group)?.members.len())?)
    }

    fn MPI_Group_rank(group: MPI_Group, rank: Ptr<c_int>) -> Result {
        let own = communicator::get(MPI_COMM_WORLD)?.wire.rank();
        rank.set(get(group)?.rank_of(own).map_or(Ok(MPI_UNDEFINED), int)?)
    }

    fn MPI_Group_translate_ranks(
        group: MPI_Group,
        count: c_int,
        ranks: Ptr<c_int>,
        other: MPI_Group,
        translated: Ptr<c_int>,
    ) -> Result {
        let (group, other) = (get(group)?, get(other)?);
        let translate = |rank| match rank {
            MPI_PROC_NULL => Ok(MPI_PROC_NULL),
            _ => other.rank_of(group.member(rank)?).map_or(Ok(MPI_UNDEFINED), int),
        };
        translated
            .write(&listed(&ranks, count)?.into_iter().map(translate).collect::<Result<Vec<_>>>()?)
    }

    fn MPI_Group_compare(group: MPI_Group, other: MPI_Group, result: Ptr<c_int>) -> Result {
        result.set(get(group)?.compare(&*get(other)?))
    }

    fn MPI_Group_union(group: MPI_Group, other: MPI_Group, new: Ptr<MPI_Group>) -> Result {
        let (group, other) = (get(group)?, get(other)?);
        Group::new(group.members.iter().copied().chain(other.outside(&group))).publish(new)
    }

    fn MPI_Group_intersection(group: MPI_Group, other: MPI_Group, new: Ptr<MPI_Group>) -> Result {
        let (group, other) = (get(group)?, get(other)?);
        let common = group.members.iter().copied().filter(|&it| other.rank_of(it).is_some());
        Group::new(common).publish(new)
    }

    fn MPI_Group_difference(group: MPI_Group, other: MPI_Group, new: Ptr<MPI_Group>) -> Result {
        Group::new(get(group)?.outside(&*get(other)?)).publish(new)
    }

    fn MPI_Group_incl(
        group: MPI_Group,
        count: c_int,
        ranks: Ptr<c_int>,
        new: Ptr<MPI_Group>,
    ) -> Result {
        get(group)?.including(listed(&ranks, count)?)?.publish(new)
    }

    fn MPI_Group_excl(
        group: MPI_Group,
        count: c_int,
        ranks: Ptr<c_int>,
        new: Ptr<MPI_Group>,
    ) -> Result {
        get(group)?.excluding(listed(&ranks, count)?)?.publish(new)
    }

    fn MPI_Group_range_incl(
        group: MPI_Group,
        count: c_int,
        ranges: Ptr<[c_int; 3]>,
        new: Ptr<MPI_Group>,
    ) -> Result {
        get(group)?.including(in_ranges(&ranges, count)?)?.publish(new)
    }

    fn MPI_Group_range_excl(
        group: MPI_Group,
        count: c_int,
        ranges: Ptr<[c_int; 3]>,
        new: Ptr<MPI_Group>,
    ) -> Result {
        get(group)?.excluding(in_ranges(&ranges, count)?)?.publish(new)
    }

    fn MPI_Group_free(group: Ptr<MPI_Group>) -> Result {
        get(group.get()?)?;
        GROUPS.remove(group.get()?.0);
        group.set(MPI_GROUP_NULL)
    }
);
