//! What surrounds every exported function, and the symbols that `export!` does not make.
//!
//! No panic leaves an exported function.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod hiding;
mod symbols;
mod tool;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::object::handler;
use crate::prelude::*;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use hiding::hide_stubs;
pub use symbols::tell_fortran;

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn hide_stubs() {}

#[inline(always)]
pub fn catch(body: impl FnOnce() -> Result) -> Result {
    let call = || body().inspect(|()| request::finish_orphans());
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::new(MPI_ERR_INTERN, "Rankwire has a fault, printed above")))
}

#[cold]
pub fn raise(function: &str, error: Error, arguments: &[&dyn Any]) -> c_int {
    let object = arguments.iter().find_map(|argument| {
        let win = argument.downcast_ref().map(|&MPI_Win(handle)| handle);
        let session = argument.downcast_ref().map(|&MPI_Session(handle)| handle);
        win.or(session).or(argument.downcast_ref().map(|&MPI_Comm(handle)| handle))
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
