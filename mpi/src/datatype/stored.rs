//! A datatype as it would be if its basic types had other sizes, as they may in a file.
//!
//! It is made again from its recipe. Distances that were given in extents scale with them, and those
//! in bytes stay. Nothing is padded.

use std::sync::Arc;

use super::arrays::{distributed, rectangle};
use super::map::{Builder, Map, fits};
use super::recipe::Recipe;
use super::{Datatype, Origin};
use crate::prelude::*;

type Sizes<'a> = &'a dyn Fn(MPI_Datatype, usize) -> Result<usize>;

impl Datatype {
    /// `sizes` takes a basic type and its size in memory.
    pub fn with_sizes(&self, sizes: Sizes<'_>) -> Result<Ref<Self>> {
        let map = match &self.origin {
            Origin::Derived(recipe) if !recipe.datatypes.is_empty() => remake(recipe, sizes)?,
            _ => {
                let (mut builder, mut end) = (Builder::default(), 0);
                self.map.for_each_basic(1, &mut |basic, size, count| {
                    let size = sizes(basic, size)?;
                    builder.push(end, count, size as isize, &Map::basic(basic, size, 1).into())?;
                    end += (count * size) as isize;
                    Ok(())
                })?;
                builder.finish().into()
            }
        };
        let (origin, common) = (self.origin.clone(), Common::default());
        Ok(Ref::Shared(Self { map, origin, is_committed: true.into(), common }.into()))
    }
}

fn remake(recipe: &Recipe, sizes: Sizes<'_>) -> Result<Arc<Map>> {
    let olds = recipe.datatypes.iter().map(|old| old.with_sizes(sizes));
    let olds = olds.collect::<Result<Vec<_>>>()?;
    let (old, integers) = (&olds[0], &recipe.integers[..]);
    // The constructor's counts and then its addresses, in whichever form it was called.
    let narrow = integers.iter().map(|&it| it.into()).chain(recipe.addresses.iter().copied());
    let numbers = if recipe.is_large { recipe.large.clone() } else { narrow.collect() };
    let after_integers = |count| &numbers[if recipe.is_large { 0 } else { count }..];
    let is_in_extents = [MPI_COMBINER_VECTOR, MPI_COMBINER_INDEXED, MPI_COMBINER_INDEXED_BLOCK];
    let unit = if is_in_extents.contains(&recipe.combiner) { old.extent() } else { 1 };
    let bytes = |distance: i64| fits((distance as isize).checked_mul(unit));
    let repeated = |count: i64| Map::strided(length(count)?, old.extent(), &old.map);
    match (recipe.combiner, &numbers[..]) {
        (MPI_COMBINER_DUP, _) => Ok(old.map.clone()),
        (MPI_COMBINER_CONTIGUOUS, &[count]) => repeated(count),
        (MPI_COMBINER_VECTOR | MPI_COMBINER_HVECTOR, &[count, len, stride]) => {
            Map::strided(if len == 0 { 0 } else { length(count)? }, bytes(stride)?, &repeated(len)?)
        }
        (MPI_COMBINER_RESIZED, &[lower, extent]) => old.map.resized(lower as _, extent as _),
        (MPI_COMBINER_SUBARRAY, _) => {
            let (axes, order) = (integers[0] as usize, integers[integers.len() - 1]);
            let list = |index| &after_integers(1)[index * axes..][..axes];
            rectangle([0, 1, 2].map(list), order, old)
        }
        (MPI_COMBINER_DARRAY, _) => {
            let (axes, last) = (integers[2] as usize, integers.len() - 1);
            let list = |from_end| &integers[last - from_end * axes..][..axes];
            let place = [integers[0], integers[1], integers[last]];
            distributed(place, &after_integers(3)[..axes], [3, 2, 1].map(list), old)
        }
        // The rest are lists: a count, one length or one for each block, and the blocks' starts.
        _ => {
            let (lens, starts) = numbers[1..].split_at(numbers.len() - 1 - numbers[0] as usize);
            let (mut builder, mut lower, mut upper) = (Builder::default(), None, None);
            for ((&start, &len), old) in
                starts.iter().zip(lens.iter().cycle()).zip(olds.iter().cycle())
            {
                match old.origin {
                    Origin::Named(MPI_LB) => lower = Some(bytes(start)?),
                    Origin::Named(MPI_UB) => upper = Some(bytes(start)?),
                    _ => builder.push(bytes(start)?, length(len)?, old.extent(), &old.map)?,
                }
            }
            let map = builder.finish();
            let (lower, upper) =
                (lower.unwrap_or(map.bounds.start), upper.unwrap_or(map.bounds.end));
            map.resized(lower, fits(upper.checked_sub(lower))?)
        }
    }
}
