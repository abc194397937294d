//! The datatypes of Fortran's kinds, as gfortran has them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::recipe::Recipe;
use super::{Origin, get, insert};
use crate::prelude::*;

/// The decimal digits and the decimal exponent that each kind holds, with its real and its complex type.
const REALS: &[(c_int, c_int, [MPI_Datatype; 2])] = &[
    (6, 37, [MPI_REAL4, MPI_COMPLEX8]),
    (15, 307, [MPI_REAL8, MPI_COMPLEX16]),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, [MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX]),
    (33, 4931, [MPI_REAL16, MPI_COMPLEX32]),
];

/// The decimal digits that each kind holds.
const INTEGERS: [(c_int, MPI_Datatype); 5] = [
    (2, MPI_INTEGER1),
    (4, MPI_INTEGER2),
    (9, MPI_INTEGER4),
    (18, MPI_INTEGER8),
    (38, MPI_INTEGER16),
];

/// The same arguments always give the same handle.
static MADE: Mutex<BTreeMap<(c_int, Vec<c_int>), MPI_Datatype>> = Mutex::new(BTreeMap::new());

fn of_kind(
    combiner: c_int,
    arguments: &[c_int],
    like: Option<MPI_Datatype>,
    new: Ptr<MPI_Datatype>,
) -> Result {
    let Some(like) = like.filter(|_| arguments.iter().any(|&it| it != MPI_UNDEFINED)) else {
        fail!(MPI_ERR_ARG, "no kind of Fortran's has the precision and range {arguments:?}");
    };
    let (mut made, key) = (lock(&MADE), (combiner, arguments.to_vec()));
    if !made.contains_key(&key) {
        let recipe = Arc::new(Recipe::new::<c_int>(combiner).integers(arguments));
        let handle = insert(get(like)?.map.clone(), Origin::Derived(recipe.clone()), true)?;
        made.insert(key.clone(), *recipe.permanent.get_or_init(|| handle));
    }
    new.set(made[&key])
}

/// `MPI_UNDEFINED` is negative, so any kind satisfies it.
fn real(digits: c_int, exponent: c_int) -> Option<[MPI_Datatype; 2]> {
    REALS.iter().find(|kind| digits <= kind.0 && exponent <= kind.1).map(|kind| kind.2)
}

export!(
    fn MPI_Type_create_f90_integer(digits: c_int, new: Ptr<MPI_Datatype>) -> Result {
        let like = INTEGERS.iter().find(|kind| digits <= kind.0).map(|kind| kind.1);
        of_kind(MPI_COMBINER_F90_INTEGER, &[digits], like, new)
    }

    fn MPI_Type_create_f90_real(digits: c_int, exponent: c_int, new: Ptr<MPI_Datatype>) -> Result {
        of_kind(
            MPI_COMBINER_F90_REAL,
            &[digits, exponent],
            real(digits, exponent).map(|it| it[0]),
            new,
        )
    }

    fn MPI_Type_create_f90_complex(
        digits: c_int,
        exponent: c_int,
        new: Ptr<MPI_Datatype>,
    ) -> Result {
        of_kind(
            MPI_COMBINER_F90_COMPLEX,
            &[digits, exponent],
            real(digits, exponent).map(|it| it[1]),
            new,
        )
    }

    fn MPI_Type_match_size(class: c_int, size: c_int, datatype: Ptr<MPI_Datatype>) -> Result {
        datatype.set(match (class, size) {
            (MPI_TYPECLASS_INTEGER, 1) => MPI_INTEGER1,
            (MPI_TYPECLASS_INTEGER, 2) => MPI_INTEGER2,
            (MPI_TYPECLASS_INTEGER, 4) => MPI_INTEGER4,
            (MPI_TYPECLASS_INTEGER, 8) => MPI_INTEGER8,
            (MPI_TYPECLASS_INTEGER, 16) => MPI_INTEGER16,
            (MPI_TYPECLASS_REAL, 4) => MPI_REAL4,
            (MPI_TYPECLASS_REAL, 8) => MPI_REAL8,
            (MPI_TYPECLASS_REAL, 16) => MPI_REAL16,
            (MPI_TYPECLASS_COMPLEX, 8) => MPI_COMPLEX8,
            (MPI_TYPECLASS_COMPLEX, 16) => MPI_COMPLEX16,
            (MPI_TYPECLASS_COMPLEX, 32) => MPI_COMPLEX32,
            _ => fail!(MPI_ERR_ARG, "no datatype of class {class} has {size} bytes"),
        })
    }
);
