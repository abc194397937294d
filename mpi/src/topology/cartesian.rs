//! Cartesian topologies, which are Rankwire's grids.

use rankwire::{Grid, Rank};

use super::{lowest, place, write_some};
use crate::communicator::topology::Topology;
use crate::group::entries;
use crate::prelude::*;

fn grid(comm: &Comm) -> Result<&Grid> {
    match comm.topology()?.grid() {
        Some(grid) => Ok(grid),
        None => fail!(MPI_ERR_TOPOLOGY, "the communicator's topology is not Cartesian"),
    }
}

fn lengths(dims: &Ptr<c_int>, axes: c_int, least: usize) -> Result<Vec<usize>> {
    let checked = |&len: &c_int| match usize::try_from(len) {
        Ok(len) if len >= least => Ok(len),
        _ => fail!(MPI_ERR_DIMS, "an axis can't have a length of {len}"),
    };
    let Ok(axes) = axes.try_into() else { fail!(MPI_ERR_DIMS, "a grid can't have {axes} axes") };
    dims.slice(axes)?.iter().map(checked).collect()
}

fn places(dims: &[usize]) -> usize {
    dims.iter().fold(1, |places, &len| places.saturating_mul(len))
}

fn flags(flags: &Ptr<c_int>, axes: usize) -> Result<Vec<bool>> {
    Ok(flags.slice(axes)?.iter().map(|&flag| flag != 0).collect())
}

fn write_for_each_axis(array: Ptr<c_int>, room: c_int, values: &[usize]) -> Result {
    if entries(room)? < values.len() {
        fail!(MPI_ERR_ARG, "there is room for {room} axes, but the grid has {}", values.len());
    }
    write_some(array, room, values.iter().map(|&value| value as c_int))
}

fn publish(parent: &Comm, grid: Option<Grid>, new: Ptr<MPI_Comm>) -> Result {
    let made = grid.map(|grid| (grid.communicator().clone(), Some(Topology::cartesian(grid))));
    parent.publish(made, new)
}

export!(
    fn MPI_Dims_create(ranks: c_int, axes: c_int, dims: Ptr<c_int>) -> Result {
        let given = lengths(&dims, axes, 0)?;
        match usize::try_from(ranks).ok().and_then(|ranks| Grid::choose_dims(ranks, &given).ok()) {
            Some(chosen) => write_for_each_axis(dims, axes, &chosen),
            None => fail!(MPI_ERR_DIMS, "{ranks} ranks don't fill a grid of {given:?}"),
        }
    }

    fn MPI_Cart_create(
        comm: MPI_Comm,
        axes: c_int,
        dims: Ptr<c_int>,
        periodic: Ptr<c_int>,
        _may_reorder: c_int,
        new: Ptr<MPI_Comm>,
    ) -> Result {
        let (comm, dims) = (communicator::get(comm)?, lengths(&dims, axes, 1)?);
        let periodic = flags(&periodic, dims.len())?;
        let members = match places(&dims) {
            all if all == comm.wire.size() => Some(comm.wire.clone()),
            some => lowest(&comm, some)?,
        };
        let grid = members.map(|members| members.grid(&dims, &periodic).wait());
        publish(&comm, grid.transpose()?, new)
    }

    fn MPI_Cart_map(
        comm: MPI_Comm,
        axes: c_int,
        dims: Ptr<c_int>,
        _periodic: Ptr<c_int>,
        rank: Ptr<c_int>,
    ) -> Result {
        let place = place(&*communicator::get(comm)?, places(&lengths(&dims, axes, 1)?))?;
        rank.set(place.map_or(Ok(MPI_UNDEFINED), int)?)
    }

    fn MPI_Cart_sub(comm: MPI_Comm, keep: Ptr<c_int>, new: Ptr<MPI_Comm>) -> Result {
        let comm = communicator::get(comm)?;
        let grid = grid(&comm)?;
        publish(&comm, Some(grid.sub_grid(&flags(&keep, grid.dims().len())?).wait()?), new)
    }

    fn MPI_Cartdim_get(comm: MPI_Comm, axes: Ptr<c_int>) -> Result {
        axes.set(int(grid(&*communicator::get(comm)?)?.dims().len())?)
    }

    fn MPI_Cart_get(
        comm: MPI_Comm,
        room: c_int,
        dims: Ptr<c_int>,
        periodic: Ptr<c_int>,
        coords: Ptr<c_int>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        let grid = grid(&comm)?;
        write_for_each_axis(dims, room, grid.dims())?;
        write_some(periodic, room, grid.periodic().iter().map(|&flag| flag.into()))?;
        write_for_each_axis(coords, room, &grid.coords(comm.wire.rank()))
    }

    fn MPI_Cart_coords(comm: MPI_Comm, rank: c_int, room: c_int, coords: Ptr<c_int>) -> Result {
        let comm = communicator::get(comm)?;
        write_for_each_axis(coords, room, &grid(&comm)?.coords(comm.peer(rank)?))
    }

    fn MPI_Cart_rank(comm: MPI_Comm, coords: Ptr<c_int>, rank: Ptr<c_int>) -> Result {
        let comm = communicator::get(comm)?;
        let grid = grid(&comm)?;
        let coords: Vec<_> =
            coords.slice(grid.dims().len())?.iter().map(|&at| at as isize).collect();
        match grid.rank_at(&coords) {
            Some(found) => rank.set(int(found)?),
            None => fail!(MPI_ERR_ARG, "{coords:?} lies outside a grid of {:?}", grid.dims()),
        }
    }

    fn MPI_Cart_shift(
        comm: MPI_Comm,
        axis: c_int,
        by: c_int,
        source: Ptr<c_int>,
        destination: Ptr<c_int>,
    ) -> Result {
        let comm = communicator::get(comm)?;
        let grid = grid(&comm)?;
        let (from, to) = match (usize::try_from(axis), grid.dims().len()) {
            (Ok(axis), axes) if axis < axes => grid.shift(axis, by as isize),
            (_, axes) => fail!(MPI_ERR_ARG, "there is no axis {axis} in a grid of {axes} axes"),
        };
        let or_null = |rank: Option<Rank>| rank.map_or(Ok(MPI_PROC_NULL), int);
        source.set(or_null(from)?)?;
        destination.set(or_null(to)?)
    }
);
