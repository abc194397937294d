//! An error handler, and calling it.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::abi::*;

pub type Plain = unsafe extern "C" fn(*mut c_int, *mut c_int, ...);
pub type WithState = unsafe extern "C" fn(c_int, c_int, usize);
pub type OfFile = unsafe extern "C" fn(*mut MPI_File, *mut c_int, ...);
pub type OfFileWithState = unsafe extern "C" fn(MPI_File, c_int, usize);
/// What MPICH 4's C++ bindings give. It takes the kind of object, pointers to that and to the code, and the function.
pub type Proxy = unsafe extern "C" fn(c_int, *mut c_int, *mut c_int, usize);

#[derive(Clone, Copy)]
pub enum Callback {
    Plain(Plain),
    WithState(WithState, usize),
    OfFile(OfFile),
    OfFileWithState(OfFileWithState, usize),
    Proxied { proxy: Proxy, function: usize, is_of_file: bool },
}

impl Callback {
    pub fn identity(self) -> (usize, usize) {
        match self {
            Self::Plain(function) => (function as usize, 0),
            Self::WithState(function, state) => (function as usize, state),
            Self::Proxied { function, .. } => (function, 0),
            Self::OfFile(function) => (function as usize, 0),
            Self::OfFileWithState(function, state) => (function as usize, state),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Handler {
    /// Stays valid for the life of the process, so that every object can give it out again.
    pub handle: MPI_Errhandler,
    pub callback: Option<Callback>,
    /// The object that it is set on, as the program knows it.
    pub object: c_int,
}

impl Handler {
    pub const FATAL: Self = Self { handle: MPI_ERRORS_ARE_FATAL, callback: None, object: 0 };

    pub fn call(self, object: Option<c_int>, mut code: c_int, abort: impl FnOnce()) {
        let mut object = object.unwrap_or(self.object);
        let mut file = MPI_File(object as usize);
        match self.callback {
            // SAFETY: the program gave this function for this purpose.
            Some(Callback::Plain(function)) => unsafe { function(&mut object, &mut code) },
            // SAFETY: as above.
            Some(Callback::WithState(function, state)) => unsafe { function(object, code, state) },
            // SAFETY: as above.
            Some(Callback::OfFile(function)) => unsafe { function(&mut file, &mut code) },
            // SAFETY: as above.
            Some(Callback::OfFileWithState(function, state)) => unsafe {
                function(file, code, state)
            },
            Some(Callback::Proxied { proxy, function, is_of_file }) => {
                let (kind, object) = match object & MPI_WIN_NULL.0 {
                    _ if is_of_file => (1, (&raw mut file).cast()),
                    0 => (0, &raw mut object),
                    _ => (2, &raw mut object),
                };
                // SAFETY: as above.
                unsafe { proxy(kind, object, &mut code, function) }
            }
            None if self.handle == MPI_ERRORS_RETURN => {}
            None => abort(),
        }
    }
}
