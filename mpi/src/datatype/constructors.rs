//! Making datatypes from repetitions and lists of others.
//!
//! A distance in bytes is an `MPI_Aint` or an `MPI_Count`, which both have 64 bits.

use super::get;
use super::map::{Builder, Map, fits};
use super::recipe::Recipe;
use crate::prelude::*;

type New = Ptr<MPI_Datatype>;

/// So many extents, in bytes.
fn extents(count: impl Integer, of: &Datatype) -> Result<isize> {
    fits((count.into() as isize).checked_mul(of.extent()))
}

fn vector<N: Integer>(
    recipe: Recipe,
    [count, len]: [N; 2],
    stride: isize,
    old: &Ref<Datatype>,
    new: New,
) -> Result {
    let block = Map::strided(length(len)?, old.extent(), &old.map)?;
    let count = if len.into() == 0 { 0 } else { length(count)? };
    recipe.datatype(old).publish(Map::strided(count, stride, &block)?, new)
}

fn hvector<N: Integer>(count: N, len: N, stride: i64, old: MPI_Datatype, new: New) -> Result {
    let recipe = Recipe::new::<N>(MPI_COMBINER_HVECTOR).counts(&[count, len]).addresses(&[stride]);
    vector(recipe, [count, len], stride as isize, &get(old)?, new)
}

/// Where the blocks of an indexed type start.
enum Starts<N> {
    Extents(Ptr<N>),
    Bytes(Ptr<i64>),
}

/// `lens` has one length for each block, or one for all.
fn indexed<N: Integer>(
    combiner: c_int,
    count: N,
    lens: &[N],
    starts: Starts<N>,
    old: MPI_Datatype,
    new: New,
) -> Result {
    let (old, recipe) = (get(old)?, Recipe::new::<N>(combiner).counts(&[count]).counts(lens));
    let (recipe, offsets): (_, Result<Vec<_>>) = match starts {
        Starts::Extents(starts) => {
            let starts = starts.slice(length(count)?)?;
            (recipe.counts(starts), starts.iter().map(|&start| extents(start, &old)).collect())
        }
        Starts::Bytes(starts) => {
            let starts = starts.slice(length(count)?)?;
            (recipe.addresses(starts), starts.iter().map(|&start| Ok(start as isize)).collect())
        }
    };
    let mut builder = Builder::default();
    for (offset, &len) in offsets?.into_iter().zip(lens.iter().cycle()) {
        builder.push(offset, length(len)?, old.extent(), &old.map)?;
    }
    recipe.datatype(&old).publish(builder.finish(), new)
}

fn hindexed<N: Integer>(
    count: N,
    lens: Ptr<N>,
    starts: Ptr<i64>,
    old: MPI_Datatype,
    new: New,
) -> Result {
    let lens = lens.slice(length(count)?)?;
    indexed(MPI_COMBINER_HINDEXED, count, lens, Starts::Bytes(starts), old, new)
}

fn structure<N: Integer>(
    count: N,
    lens: Ptr<N>,
    starts: Ptr<i64>,
    types: Ptr<MPI_Datatype>,
    new: New,
) -> Result {
    let len = length(count)?;
    let (lens, starts) = (lens.slice(len)?, starts.slice(len)?);
    let mut recipe =
        Recipe::new::<N>(MPI_COMBINER_STRUCT).counts(&[count]).counts(lens).addresses(starts);
    let (mut builder, mut lower, mut upper) = (Builder::default(), None, None);
    for ((&len, &start), &handle) in lens.iter().zip(starts).zip(types.slice(len)?) {
        let (old, len, start) = (get(handle)?, length(len)?, start as isize);
        match handle {
            MPI_LB => lower = Some(start),
            MPI_UB => upper = Some(start),
            _ => builder.push(start, len, old.extent(), &old.map)?,
        }
        recipe = recipe.datatype(&old);
    }
    // As in MPICH: members of one type are an indexed type, which is not padded. The markers then
    // resize the whole, and the last of each kind counts.
    let mut members = types.slice(len)?.iter().filter(|&&it| !matches!(it, MPI_LB | MPI_UB));
    let is_uniform = members.next().is_none_or(|first| members.all(|other| other == first));
    let map = if is_uniform { builder.finish() } else { builder.finish().padded()? };
    let (lower, upper) = (lower.unwrap_or(map.bounds.start), upper.unwrap_or(map.bounds.end));
    recipe.publish(map.resized(lower, fits(upper.checked_sub(lower))?)?, new)
}

export!(
    #[large]
    fn MPI_Type_contiguous(count: Count, old: MPI_Datatype, new: New) -> Result {
        let old = get(old)?;
        let recipe = Recipe::new::<Count>(MPI_COMBINER_CONTIGUOUS).counts(&[count]).datatype(&old);
        recipe.publish(Map::strided(length(count)?, old.extent(), &old.map)?, new)
    }

    #[large]
    fn MPI_Type_vector(
        count: Count,
        len: Count,
        stride: Count,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        let old = get(old)?;
        let recipe = Recipe::new::<Count>(MPI_COMBINER_VECTOR).counts(&[count, len, stride]);
        vector(recipe, [count, len], extents(stride, &old)?, &old, new)
    }

    #[large]
    fn MPI_Type_create_hvector(
        count: Count,
        len: Count,
        stride: i64,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        hvector(count, len, stride, old, new)
    }

    fn MPI_Type_hvector(
        count: c_int,
        len: c_int,
        stride: i64,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        hvector(count, len, stride, old, new)
    }

    #[large]
    fn MPI_Type_indexed(
        count: Count,
        lens: Ptr<Count>,
        starts: Ptr<Count>,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        let lens = lens.slice(length(count)?)?;
        indexed(MPI_COMBINER_INDEXED, count, lens, Starts::Extents(starts), old, new)
    }

    #[large]
    fn MPI_Type_create_hindexed(
        count: Count,
        lens: Ptr<Count>,
        starts: Ptr<i64>,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        hindexed(count, lens, starts, old, new)
    }

    fn MPI_Type_hindexed(
        count: c_int,
        lens: Ptr<c_int>,
        starts: Ptr<i64>,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        hindexed(count, lens, starts, old, new)
    }

    #[large]
    fn MPI_Type_create_indexed_block(
        count: Count,
        len: Count,
        starts: Ptr<Count>,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        indexed(MPI_COMBINER_INDEXED_BLOCK, count, &[len], Starts::Extents(starts), old, new)
    }

    #[large]
    fn MPI_Type_create_hindexed_block(
        count: Count,
        len: Count,
        starts: Ptr<i64>,
        old: MPI_Datatype,
        new: New,
    ) -> Result {
        indexed(MPI_COMBINER_HINDEXED_BLOCK, count, &[len], Starts::Bytes(starts), old, new)
    }

    #[large]
    fn MPI_Type_create_struct(
        count: Count,
        lens: Ptr<Count>,
        starts: Ptr<i64>,
        types: Ptr<MPI_Datatype>,
        new: New,
    ) -> Result {
        structure(count, lens, starts, types, new)
    }

    fn MPI_Type_struct(
        count: c_int,
        lens: Ptr<c_int>,
        starts: Ptr<i64>,
        types: Ptr<MPI_Datatype>,
        new: New,
    ) -> Result {
        structure(count, lens, starts, types, new)
    }

    #[large]
    fn MPI_Type_create_resized(old: MPI_Datatype, lower: i64, extent: i64, new: New) -> Result {
        let (old, recipe) = (get(old)?, Recipe::new::<Count>(MPI_COMBINER_RESIZED));
        let map = old.map.resized(lower as isize, extent as isize)?;
        recipe.addresses(&[lower, extent]).datatype(&old).publish(map, new)
    }
);
