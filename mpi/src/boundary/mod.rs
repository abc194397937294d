//! Where C calls Rust: exported symbols, and the program's pointers and integers.
//!
//! A [`Ptr`] or an [`Address`] comes only from the program, which MPI obliges to pass valid ones.
//! That promise is what makes their methods safe. No panic leaves an exported function.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod hiding;
mod pointer;
mod symbols;

use std::any::Any;
use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::error::{Error, Result, fail};
use crate::{handler, request};
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use hiding::hide_stubs;
pub use pointer::{Address, Ptr};

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn hide_stubs() {}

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
                match $crate::boundary::catch(|| run($($arg),*)) {
                    Ok(()) => 0,
                    Err(error) => $crate::boundary::raise(stringify!($name), error, &[$(&$arg),*]),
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

#[inline(always)]
pub fn catch(body: impl FnOnce() -> Result) -> Result {
    let call = || body().inspect(|()| request::finish_orphans());
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::new(MPI_ERR_INTERN, "Rankwire has a fault, printed above")))
}

#[cold]
pub fn raise(function: &str, error: Error, arguments: &[&dyn Any]) -> c_int {
    let object = arguments.iter().find_map(|argument| match argument.downcast_ref() {
        Some(&MPI_Win(handle)) => Some(handle),
        None => argument.downcast_ref().map(|&MPI_Comm(handle)| handle),
    });
    // What is to be freed comes by a pointer, as the only argument.
    let freed = || match arguments {
        [only] => match only.downcast_ref::<Ptr<MPI_Win>>() {
            Some(win) => Some(win.get().ok()?.0),
            None => Some(only.downcast_ref::<Ptr<MPI_Comm>>()?.get().ok()?.0),
        },
        _ => None,
    };
    handler::raise(function, error, object.or_else(freed))
}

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
