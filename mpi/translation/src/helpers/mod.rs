//! The calls that a table can't describe: those with callbacks, and those whose results change kind.
//!
//! `functions.txt` names each after `via`. It takes translated arguments, and returns the library's
//! error code.
#![allow(unsafe_code)]

mod attributes;
mod callbacks;
mod files;
pub(crate) mod lengths;
mod queries;

pub use attributes::{create_key, get_attribute, set_attribute};
pub use callbacks::{create_handler, create_large_op, create_op, start_request};
pub use files::register_datarep;
pub use queries::{contents, interface_version, large_contents, version};

/// Calls a function of the program that returns an error code, and gives the library's code. Fortran
/// takes the second list of arguments, and then a place for the code.
macro_rules! call_back {
    ($function:expr, ($($in_c:expr),*), ($($in_fortran:expr),*)) => {{
        let mut code: ::std::ffi::c_int = 0;
        if I::IS_FORTRAN {
            $crate::call_at!($function, ($($in_fortran,)* &raw mut code) -> ());
        } else {
            code = $crate::call_at!($function, ($($in_c),*) -> ::std::ffi::c_int);
        }
        if code == 0 { 0 } else { $crate::codes::bare_class($crate::ErrorCode::<I>::inward(code)) }
    }};
}
use call_back;
