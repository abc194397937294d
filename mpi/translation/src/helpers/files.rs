//! A program's own representation of data in files.

use std::ffi::c_int;

use super::call_back;
use super::callbacks::in_place_of;
use crate::call;
use crate::conversion::{Conversion, Interface};
use crate::sentinels::as_in_c;

/// The program's functions. MPI has no way to unregister them.
struct Representation {
    /// For reading, and for writing.
    conversions: [usize; 2],
    extent: usize,
    state: isize,
}

unsafe extern "C" fn convert<I: Interface, Count: Copy, const WAY: usize>(
    memory: usize,
    datatype: c_int,
    count: Count,
    file: usize,
    position: i64,
    &Representation { conversions, state, .. }: &Representation,
) -> c_int {
    let datatype = I::Datatype::outward(datatype);
    // SAFETY: the program gave this function for this purpose.
    unsafe {
        call_back!(
            conversions[WAY],
            (memory, datatype, count, file, position, state),
            (
                memory,
                &raw const datatype,
                &raw const count,
                file,
                &raw const position,
                &raw const state
            )
        )
    }
}

unsafe extern "C" fn measure<I: Interface>(
    datatype: c_int,
    result: usize,
    &Representation { extent, state, .. }: &Representation,
) -> c_int {
    let datatype = I::Datatype::outward(datatype);
    // SAFETY: the program gave this function for this purpose.
    unsafe {
        call_back!(
            extent,
            (datatype, result, state),
            (&raw const datatype, result, &raw const state)
        )
    }
}

/// `MPI_Register_datarep`, and its large form if `Count` has 64 bits.
pub unsafe fn register_datarep<I: Interface, Count: Copy>(
    name: impl Copy,
    read: usize,
    write: usize,
    extent: usize,
    state: isize,
) -> c_int {
    let conversions = [read, write].map(|it| if I::IS_FORTRAN { as_in_c(it) } else { it });
    let state = Box::into_raw(Box::new(Representation { conversions, extent, state }));
    let read = in_place_of(conversions[0], convert::<I, Count, 0> as _);
    let write = in_place_of(conversions[1], convert::<I, Count, 1> as _);
    let extent = in_place_of(extent, measure::<I> as _);
    // SAFETY: the caller's promise.
    unsafe {
        match size_of::<Count>() {
            8 => call!(MPI_Register_datarep_c(name, read, write, extent, state)),
            _ => call!(MPI_Register_datarep(name, read, write, extent, state)),
        }
    }
}
