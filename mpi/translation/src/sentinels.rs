//! Fortran's `MPI_IN_PLACE` and its like, which are variables that are known by their addresses.

use std::ffi::CStr;
use std::sync::LazyLock;

use crate::loader::loaded_objects;

/// Each of Open MPI's, with the pointer that stands for it in C.
const SENTINELS: [(&CStr, usize); 7] = [
    (c"mpi_fortran_bottom_", 0),
    (c"mpi_fortran_in_place_", 1),
    (c"mpi_fortran_status_ignore_", 0),
    (c"mpi_fortran_statuses_ignore_", 0),
    (c"mpi_fortran_unweighted_", 2),
    (c"mpi_fortran_weights_empty_", 3),
    (c"mpi_conversion_fn_null_", 0),
];

/// Sorted. A module that is opened after this library, as Python's are, keeps copies of its own. So
/// every object is asked, when Fortran first calls.
static ADDRESSES: LazyLock<Vec<(usize, usize)>> = LazyLock::new(|| {
    let mut addresses = Vec::new();
    for object in loaded_objects() {
        addresses.extend(SENTINELS.iter().filter_map(|it| Some((object.symbol(it.0)?, it.1))));
    }
    addresses.sort_unstable();
    addresses.dedup();
    addresses
});

/// The pointer that a C program would have passed.
#[inline]
pub fn as_in_c(address: usize) -> usize {
    let known = &**ADDRESSES;
    known.binary_search_by_key(&address, |it| it.0).map_or(address, |at| known[at].1)
}
