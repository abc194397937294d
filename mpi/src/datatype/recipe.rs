//! The arguments that a datatype was made from, kept so that a program can ask for them.

use std::sync::{Arc, OnceLock};

use super::map::Map;
use super::{Origin, get, insert};
use crate::prelude::*;

#[derive(Default)]
pub(super) struct Recipe {
    pub combiner: c_int,
    /// A constructor's `_c` form records its counts and addresses together, in `large`.
    pub is_large: bool,
    pub integers: Vec<c_int>,
    pub addresses: Vec<MPI_Count>,
    pub large: Vec<MPI_Count>,
    pub datatypes: Vec<Ref<Datatype>>,
    /// The handle of one of Fortran's kinds, which counts as predefined.
    pub permanent: OnceLock<MPI_Datatype>,
}

impl Recipe {
    /// `N` is the type of the constructor's counts.
    pub fn new<N: Integer>(combiner: c_int) -> Self {
        Self { combiner, is_large: size_of::<N>() > size_of::<c_int>(), ..Self::default() }
    }

    pub fn integers(mut self, values: &[c_int]) -> Self {
        self.integers.extend(values);
        self
    }

    pub fn counts(mut self, values: &[impl Integer]) -> Self {
        let values = values.iter().map(|&value| value.into());
        match self.is_large {
            true => self.large.extend(values),
            false => self.integers.extend(values.map(|value| value as c_int)),
        }
        self
    }

    pub fn addresses(mut self, values: &[MPI_Count]) -> Self {
        if self.is_large { &mut self.large } else { &mut self.addresses }.extend(values);
        self
    }

    pub fn datatype(mut self, datatype: &Ref<Datatype>) -> Self {
        self.datatypes.push(datatype.clone());
        self
    }

    /// Gives the program the new datatype.
    pub fn publish(self, map: impl Into<Arc<Map>>, new: Ptr<MPI_Datatype>) -> Result {
        new.set(insert(map.into(), Origin::Derived(self.into()), false)?)
    }
}

fn recipe(datatype: MPI_Datatype, takes_large: bool) -> Result<Arc<Recipe>> {
    match &get(datatype)?.origin {
        Origin::Named(_) => Ok(Recipe::new::<c_int>(MPI_COMBINER_NAMED).into()),
        Origin::Derived(recipe) if takes_large || !recipe.is_large => Ok(recipe.clone()),
        Origin::Derived(_) => {
            fail!(MPI_ERR_OTHER, "a _c function made it, so ask with the _c form")
        }
    }
}

fn envelope<N: Integer>(recipe: &Recipe, lengths: [Ptr<N>; 3], combiner: Ptr<c_int>) -> Result {
    let own = [recipe.integers.len(), recipe.addresses.len(), recipe.datatypes.len()];
    lengths.into_iter().zip(own).try_for_each(|(place, len)| place.set(int(len)?))?;
    combiner.set(recipe.combiner)
}

fn give<T: Copy>(values: &[T], place: Ptr<T>, room: impl Integer) -> Result {
    if length(room)? < values.len() {
        fail!(MPI_ERR_ARG, "an array has room for {room} values, and {} are due", values.len());
    }
    place.write(values)
}

fn contents(
    recipe: &Recipe,
    room: [impl Integer; 3],
    (integers, addresses, datatypes): (Ptr<c_int>, Ptr<MPI_Count>, Ptr<MPI_Datatype>),
) -> Result {
    if recipe.combiner == MPI_COMBINER_NAMED {
        fail!(MPI_ERR_TYPE, "a predefined datatype has no contents");
    }
    give(&recipe.integers, integers, room[0])?;
    give(&recipe.addresses, addresses, room[1])?;
    let handles = recipe.datatypes.iter().map(|old| old.new_handle());
    give(&handles.collect::<Result<Vec<_>>>()?, datatypes, room[2])
}

export!(
    fn MPI_Type_get_envelope(
        datatype: MPI_Datatype,
        integers: Ptr<c_int>,
        addresses: Ptr<c_int>,
        datatypes: Ptr<c_int>,
        combiner: Ptr<c_int>,
    ) -> Result {
        envelope(&*recipe(datatype, false)?, [integers, addresses, datatypes], combiner)
    }

    fn MPI_Type_get_envelope_c(
        datatype: MPI_Datatype,
        integers: Ptr<MPI_Count>,
        addresses: Ptr<MPI_Count>,
        large: Ptr<MPI_Count>,
        datatypes: Ptr<MPI_Count>,
        combiner: Ptr<c_int>,
    ) -> Result {
        let recipe = recipe(datatype, true)?;
        large.set(int(recipe.large.len())?)?;
        envelope(&recipe, [integers, addresses, datatypes], combiner)
    }

    fn MPI_Type_get_contents(
        datatype: MPI_Datatype,
        max_integers: c_int,
        max_addresses: c_int,
        max_datatypes: c_int,
        integers: Ptr<c_int>,
        addresses: Ptr<MPI_Count>,
        datatypes: Ptr<MPI_Datatype>,
    ) -> Result {
        let room = [max_integers, max_addresses, max_datatypes];
        contents(&*recipe(datatype, false)?, room, (integers, addresses, datatypes))
    }

    fn MPI_Type_get_contents_c(
        datatype: MPI_Datatype,
        max_integers: MPI_Count,
        max_addresses: MPI_Count,
        max_large: MPI_Count,
        max_datatypes: MPI_Count,
        integers: Ptr<c_int>,
        addresses: Ptr<MPI_Count>,
        large: Ptr<MPI_Count>,
        datatypes: Ptr<MPI_Datatype>,
    ) -> Result {
        let (recipe, room) =
            (recipe(datatype, true)?, [max_integers, max_addresses, max_datatypes]);
        give(&recipe.large, large, max_large)?;
        contents(&recipe, room, (integers, addresses, datatypes))
    }
);
