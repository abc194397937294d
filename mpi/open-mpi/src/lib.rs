//! Open MPI's binary interface over Rankwire's MPI library: `libmpi.so.40`, and the Fortran bindings
//! of `libmpi_mpifh.so.40`.
//!
//! This crate is a shared library for C and Fortran programs, and offers nothing to Rust. Open MPI's
//! own libraries for `mpi_f08` and C++ run on top of it.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

/// Exports one function under several names.
macro_rules! export {
    ($($($name:ident)|+ ($($parameters:tt)*) -> $result:ty $body:block)*) => {
        $(export!(@each [$($name)+] ($($parameters)*) -> $result $body);)*
    };
    (@each [$($name:ident)+] $parameters:tt -> $result:ty $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> $result $body
    )+};
}

mod by_hand;
mod internals;

use rankwire_mpi_translation::{export_values, generated};

generated!(fortran);
generated!(c, crate::fortran);
export_values!();
