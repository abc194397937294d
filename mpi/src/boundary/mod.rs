//! Where C calls Rust: the `export!` macro, and the program's pointers and integers.
//!
//! A [`Ptr`] or an [`Address`] comes only from the program, which MPI obliges to pass valid ones.
//! That promise is what makes their methods safe.

mod pointer;

use std::ffi::c_int;
use std::fmt::Display;

use crate::abi::*;
use crate::error::{Result, fail};
pub use pointer::{Address, Ptr};

/// Exports each function as `MPI_X` and `PMPI_X`, and raises its error on the handler of the first
/// window or communicator among its arguments.
///
/// `#[large]` also exports `MPI_X_c`. `Count` is an `int` in one, and has 64 bits in the other.
macro_rules! export {
    ($(
        $(#[$large:ident])? fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block
    )*) => {
        $(export!(@forms $($large)?; $name($($arg: $type),*) -> $result $body);)*
    };
    (@forms; $($function:tt)*) => {
        export!(@form "" ::std::ffi::c_int; $($function)*);
    };
    (@forms large; $($function:tt)*) => {
        export!(@form "" ::std::ffi::c_int; $($function)*);
        export!(@form "_c" i64; $($function)*);
    };
    (@form $suffix:literal $count:ty; $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block) => {
        #[allow(unsafe_code, clippy::too_many_arguments, clippy::useless_conversion)]
        const _: () = {
            #[allow(dead_code)]
            type Count = $count;

            #[inline(always)]
            fn run($($arg: $type),*) -> $result $body

            #[inline(never)]
            fn guarded($($arg: $type),*) -> ::std::ffi::c_int {
                match $crate::entry::catch(|| run($($arg),*)) {
                    Ok(()) => 0,
                    Err(error) => $crate::entry::raise(stringify!($name), error, &[$(&$arg),*]),
                }
            }

            #[unsafe(export_name = concat!(stringify!($name), $suffix))]
            extern "C" fn plain($($arg: $type),*) -> ::std::ffi::c_int {
                guarded($($arg),*)
            }

            #[unsafe(export_name = concat!("P", stringify!($name), $suffix))]
            extern "C" fn profiled($($arg: $type),*) -> ::std::ffi::c_int {
                guarded($($arg),*)
            }
        };
    };
}
pub(crate) use export;

/// A count or a displacement, in either of the widths that MPI passes them in.
pub trait Integer: Copy + Display + Into<i64> + TryFrom<i64> + Send + Sync + 'static {}

impl Integer for c_int {}
impl Integer for i64 {}

/// A count from the program.
#[inline]
pub fn length(count: impl Integer) -> Result<usize> {
    match usize::try_from(count.into()) {
        Ok(length) => Ok(length),
        Err(_) => fail!(MPI_ERR_COUNT, "the count {count} is negative"),
    }
}

/// A number for the program.
#[inline]
pub fn int<N: Integer>(value: impl TryInto<i64> + Copy + Display) -> Result<N> {
    match value.try_into().ok().and_then(|value| N::try_from(value).ok()) {
        Some(value) => Ok(value),
        None => fail!(MPI_ERR_VALUE_TOO_LARGE, "{value} does not fit; call the function's _c form"),
    }
}

/// Sets a result, or `MPI_UNDEFINED` if there is none or it does not fit.
pub fn set_or_undefined<N: Integer>(place: Ptr<N>, value: Option<usize>) -> Result {
    place.set(value.and_then(|value| int(value).ok()).map_or_else(|| int(MPI_UNDEFINED), Ok)?)
}
