//! Making datatypes for parts of arrays of several dimensions.

use std::sync::Arc;

use super::get;
use super::map::{Builder, Map, fits};
use super::recipe::Recipe;
use crate::prelude::*;

/// The indices taken along one dimension: a block every `period`, from `start` until `end`.
struct Selection {
    size: usize,
    start: usize,
    end: usize,
    block: usize,
    period: usize,
}

impl Selection {
    fn range(size: usize, start: usize, end: usize) -> Self {
        Self { size, start, end, block: size.max(1), period: size.max(1) }
    }

    /// The selected rows, with the extent of all of them.
    fn of(&self, row: &Arc<Map>) -> Result<Arc<Map>> {
        let &Self { size, start, end, block, period } = self;
        let bytes = |rows: usize| fits((rows as isize).checked_mul(row.extent()));
        let span = end.saturating_sub(start);
        let (whole, mut builder) = (span / period, Builder::default());
        if whole > 0 {
            let block = Map::strided(block, row.extent(), row)?;
            builder.push(bytes(start)?, whole, bytes(period)?, &block)?;
        }
        let last = start.min(end) + whole * period;
        builder.push(bytes(last)?, block.min(span % period), row.extent(), row)?;
        builder.finish().resized(0, bytes(size)?)
    }
}

fn select(mut dimensions: Vec<Selection>, order: c_int, old: &Datatype) -> Result<Arc<Map>> {
    match order {
        MPI_ORDER_C => dimensions.reverse(),
        MPI_ORDER_FORTRAN => {}
        _ => fail!(MPI_ERR_ARG, "the order is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"),
    }
    dimensions.iter().try_fold(old.map.clone(), |row, selection| selection.of(&row))
}

pub(super) fn rectangle(
    [sizes, lens, starts]: [&[impl Integer]; 3],
    order: c_int,
    old: &Datatype,
) -> Result<Arc<Map>> {
    let selection = |at: usize| match [sizes[at], lens[at], starts[at]]
        .map(|n| usize::try_from(n.into()))
    {
        [Ok(size), Ok(len), Ok(start)] if start + len <= size => {
            Ok(Selection::range(size, start, start + len))
        }
        _ => fail!(MPI_ERR_ARG, "in dimension {at}, the subarray does not lie within the array"),
    };
    select((0..sizes.len()).map(selection).collect::<Result<_>>()?, order, old)
}

fn subarray<N: Integer>(
    count: c_int,
    arrays: [Ptr<N>; 3],
    order: c_int,
    old: MPI_Datatype,
    new: Ptr<MPI_Datatype>,
) -> Result {
    let (old, len) = (get(old)?, length(count)?);
    let [sizes, lens, starts] =
        [arrays[0].slice(len)?, arrays[1].slice(len)?, arrays[2].slice(len)?];
    let map = rectangle([sizes, lens, starts], order, &old)?;
    let recipe = Recipe::new::<N>(MPI_COMBINER_SUBARRAY).integers(&[count]).counts(sizes);
    recipe.counts(lens).counts(starts).integers(&[order]).datatype(&old).publish(map, new)
}

/// The indices that fall to one of `ranks` along a dimension.
fn share(size: usize, how: c_int, block: c_int, rank: usize, ranks: usize) -> Result<Selection> {
    let block = match (how, block) {
        (MPI_DISTRIBUTE_NONE, _) if ranks == 1 => return Ok(Selection::range(size, 0, size)),
        (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => size.div_ceil(ranks).max(1),
        (MPI_DISTRIBUTE_BLOCK, 1..) if block as usize * ranks >= size => block as usize,
        (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
        (MPI_DISTRIBUTE_CYCLIC, 1..) => block as usize,
        _ => fail!(MPI_ERR_ARG, "{size} indices can't be distributed that way over {ranks} ranks"),
    };
    Ok(Selection { size, start: rank * block, end: size, block, period: ranks * block })
}

pub(super) fn distributed(
    [size, rank, order]: [c_int; 3],
    sizes: &[impl Integer],
    [hows, blocks, grid]: [&[c_int]; 3],
    old: &Datatype,
) -> Result<Arc<Map>> {
    let ranks = grid.iter().try_fold(1, |ranks: c_int, &side| ranks.checked_mul(side.max(0)));
    if ranks != Some(size) || !(0..size).contains(&rank) {
        fail!(MPI_ERR_ARG, "a grid of {grid:?} does not hold rank {rank} of exactly {size}");
    }
    let (mut below, mut dimensions) = (size, Vec::new());
    for at in 0..sizes.len() {
        below /= grid[at];
        let (place, side) = ((rank / below % grid[at]) as usize, grid[at] as usize);
        dimensions.push(share(length(sizes[at])?, hows[at], blocks[at], place, side)?);
    }
    select(dimensions, order, old)
}

fn darray<N: Integer>(
    [size, rank, count, order]: [c_int; 4],
    sizes: Ptr<N>,
    arrays: [Ptr<c_int>; 3],
    old: MPI_Datatype,
    new: Ptr<MPI_Datatype>,
) -> Result {
    let (old, len) = (get(old)?, length(count)?);
    let [hows, blocks, grid] =
        [arrays[0].slice(len)?, arrays[1].slice(len)?, arrays[2].slice(len)?];
    let sizes = sizes.slice(len)?;
    let map = distributed([size, rank, order], sizes, [hows, blocks, grid], &old)?;
    let recipe = Recipe::new::<N>(MPI_COMBINER_DARRAY).integers(&[size, rank, count]).counts(sizes);
    let recipe = recipe.integers(&[hows, blocks, grid, &[order]].concat());
    recipe.datatype(&old).publish(map, new)
}

export!(
    #[large]
    fn MPI_Type_create_subarray(
        count: c_int,
        sizes: Ptr<Count>,
        lens: Ptr<Count>,
        starts: Ptr<Count>,
        order: c_int,
        old: MPI_Datatype,
        new: Ptr<MPI_Datatype>,
    ) -> Result {
        subarray(count, [sizes, lens, starts], order, old, new)
    }

    #[large]
    fn MPI_Type_create_darray(
        size: c_int,
        rank: c_int,
        count: c_int,
        sizes: Ptr<Count>,
        hows: Ptr<c_int>,
        blocks: Ptr<c_int>,
        grid: Ptr<c_int>,
        order: c_int,
        old: MPI_Datatype,
        new: Ptr<MPI_Datatype>,
    ) -> Result {
        darray([size, rank, count, order], sizes, [hows, blocks, grid], old, new)
    }
);
