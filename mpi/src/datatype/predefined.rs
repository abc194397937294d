//! The datatypes that MPI names.

use std::sync::{Arc, LazyLock};

use super::map::{Builder, Map};
use super::{Datatype, Origin};
use crate::common::KIND;
use crate::prelude::*;

/// Each is a C struct of two members.
pub(super) const PAIRS: [(MPI_Datatype, [MPI_Datatype; 2]); 9] = [
    (MPI_FLOAT_INT, [MPI_FLOAT, MPI_INT]),
    (MPI_DOUBLE_INT, [MPI_DOUBLE, MPI_INT]),
    (MPI_LONG_INT, [MPI_LONG, MPI_INT]),
    (MPI_SHORT_INT, [MPI_SHORT, MPI_INT]),
    (MPI_LONG_DOUBLE_INT, [MPI_LONG_DOUBLE, MPI_INT]),
    (MPI_2INT, [MPI_INT; 2]),
    (MPI_2INTEGER, [MPI_INTEGER; 2]),
    (MPI_2REAL, [MPI_REAL; 2]),
    (MPI_2DOUBLE_PRECISION, [MPI_DOUBLE_PRECISION; 2]),
];

static NAMED: LazyLock<[Option<Box<Datatype>>; 256]> = LazyLock::new(|| {
    let mut named = [const { None }; 256];
    for &(name, value) in CONSTANTS.iter().chain(LATER_DATATYPES) {
        let handle = MPI_Datatype(value);
        if value & KIND == MPI_DATATYPE_NULL.0 && handle != MPI_DATATYPE_NULL {
            named[slot(handle)] = Some(Box::new(Datatype {
                map: describe(handle, name).into(),
                origin: Origin::Named(handle),
                is_committed: true.into(),
                common: Common::named(name),
            }));
        }
    }
    named
});

/// A handle's low seven bits and its top bit tell it from all others.
#[inline]
fn slot(MPI_Datatype(value): MPI_Datatype) -> usize {
    (value & 0x7f | value >> 24 & 0x80) as usize
}

/// A basic type's handle holds its size.
fn size(MPI_Datatype(value): MPI_Datatype) -> usize {
    (value >> 8 & 0xff) as usize
}

fn describe(handle: MPI_Datatype, name: &str) -> Map {
    let Some((_, members)) = PAIRS.iter().find(|pair| pair.0 == handle) else {
        let align = size(handle) / if name.contains("COMPLEX") { 2 } else { 1 };
        return Map::basic(handle, size(handle), align.max(1));
    };
    let mut builder = Builder::default();
    for (&member, offset) in members.iter().zip([0, size(members[0]).max(size(members[1]))]) {
        let map = Arc::new(Map::basic(member, size(member), size(member)));
        builder.push(offset as isize, 1, 0, &map).ok().expect("a pair is small");
    }
    let mut map = builder.finish().padded().ok().expect("a pair is small");
    map.basic = Some(handle);
    map
}

#[inline]
pub fn get(handle: MPI_Datatype) -> Option<&'static Datatype> {
    let found = NAMED[slot(handle)].as_deref()?;
    matches!(found.origin, Origin::Named(own) if own == handle).then_some(found)
}
