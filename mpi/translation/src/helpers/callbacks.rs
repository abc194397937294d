//! Operations, error handlers and generalised requests. The library calls a function here, whose
//! state is the program's function.

use std::ffi::c_int;
use std::ptr;

use super::call_back;
use crate::codes::ErrorCode;
use crate::conversion::{Conversion, Handle, Interface};
use crate::status::fill_own;
use crate::{call, call_at};

const NO_DESTRUCTOR: usize = 0;
pub(super) const COMM: c_int = 0x0400_0000;
pub(super) const WIN: c_int = 0x2000_0000;
const SESSION: c_int = 0x3800_0000;

/// `ours`, unless the program's function is null.
pub(super) fn in_place_of(function: usize, ours: *const ()) -> *const () {
    if function == 0 { ptr::null() } else { ours }
}

unsafe extern "C" fn apply<I: Interface, const IS_LARGE: bool>(
    left: usize,
    right: usize,
    mut count: i64,
    datatype: c_int,
    function: usize,
) {
    let mut datatype = I::Datatype::outward(datatype);
    // The program gave the count in an `int`, unless it used the large forms throughout.
    let mut short = c_int::try_from(count).unwrap_or_else(|_| {
        assert!(IS_LARGE, "{count} elements are too many for an operation from MPI_Op_create");
        0
    });
    let count = if IS_LARGE { (&raw mut count).cast() } else { &raw mut short };
    // SAFETY: the program gave this function for this purpose.
    unsafe { call_at!(function, (left, right, count, &raw mut datatype) -> ()) }
}

/// `MPI_Op_create`.
pub unsafe fn create_op<I: Interface>(function: usize, commutes: c_int, op: *mut c_int) -> c_int {
    let ours = in_place_of(function, apply::<I, false> as _);
    // SAFETY: the caller's promise.
    unsafe { call!(MPIX_Op_create_x(ours, NO_DESTRUCTOR, commutes, function, op)) }
}

/// `MPI_Op_create_c`.
pub unsafe fn create_large_op<I: Interface>(
    function: usize,
    commutes: c_int,
    op: *mut c_int,
) -> c_int {
    let ours = in_place_of(function, apply::<I, true> as _);
    // SAFETY: the caller's promise.
    unsafe { call!(MPIX_Op_create_x(ours, NO_DESTRUCTOR, commutes, function, op)) }
}

/// The `create_errhandler` of the objects that `H` converts.
pub unsafe fn create_handler<I: Interface, H: Handle>(function: usize, made: *mut c_int) -> c_int {
    unsafe extern "C" fn handle<I: Interface, H: Handle>(
        object: H::Own,
        code: c_int,
        function: usize,
    ) {
        let (mut object, mut code) = (H::outward(object), ErrorCode::<I>::outward(code));
        // Open MPI adds a message and a null pointer, which some handlers read.
        let (message, end) = (c"".as_ptr(), 0_usize);
        // SAFETY: the program gave this function for this purpose. On the machines that MPI's
        // libraries are built for, variadic pointers are passed as fixed ones are.
        unsafe { call_at!(function, (&raw mut object, &raw mut code, message, end) -> ()) }
    }
    let ours = in_place_of(function, handle::<I, H> as _);
    // SAFETY: the caller's promise.
    unsafe {
        match H::NULL {
            COMM => call!(MPIX_Comm_create_errhandler_x(ours, NO_DESTRUCTOR, function, made)),
            WIN => call!(MPIX_Win_create_errhandler_x(ours, NO_DESTRUCTOR, function, made)),
            SESSION => call!(MPIX_Session_create_errhandler_x(ours, NO_DESTRUCTOR, function, made)),
            _ => call!(MPIX_File_create_errhandler_x(ours, NO_DESTRUCTOR, function, made)),
        }
    }
}

/// The program's functions for one generalised request.
struct Generalised {
    query: usize,
    free: usize,
    cancel: usize,
    state: isize,
}

impl Generalised {
    unsafe extern "C" fn query<I: Interface>(&self, status: usize) -> c_int {
        let Self { query, state, .. } = *self;
        // SAFETY: the program gave this function for this purpose, and the library gives a status.
        unsafe {
            fill_own::<I, _>(status, |status| {
                call_back!(query, (state, status), (&raw const state, status))
            })
        }
    }

    unsafe extern "C" fn cancel<I: Interface>(&self, is_complete: c_int) -> c_int {
        let Self { cancel, state, .. } = *self;
        // SAFETY: the program gave this function for this purpose.
        unsafe {
            call_back!(cancel, (state, is_complete), (&raw const state, &raw const is_complete))
        }
    }

    /// The library calls it once, and last.
    unsafe extern "C" fn free<I: Interface>(self: Box<Self>) -> c_int {
        let Self { free, state, .. } = *self;
        // SAFETY: the program gave this function for this purpose.
        if free == 0 { 0 } else { unsafe { call_back!(free, (state), (&raw const state)) } }
    }
}

/// `MPI_Grequest_start`.
pub unsafe fn start_request<I: Interface>(
    query: usize,
    free: usize,
    cancel: usize,
    state: isize,
    request: *mut c_int,
) -> c_int {
    let state = Box::into_raw(Box::new(Generalised { query, free, cancel, state }));
    let query = in_place_of(query, Generalised::query::<I> as _);
    let cancel = in_place_of(cancel, Generalised::cancel::<I> as _);
    let free = Generalised::free::<I> as *const ();
    // SAFETY: the caller's promise.
    unsafe { call!(MPI_Grequest_start(query, free, cancel, state, request)) }
}
