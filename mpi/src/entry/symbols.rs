//! The symbols that return no error code, and the stubs of what is not implemented.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

use crate::abi::*;
use crate::boundary::{Address, Ptr};
use crate::error::Error;
use crate::object::handler;
use crate::{device, environment};

/// Exports an expression as `MPI_X` and `PMPI_X`.
macro_rules! values {
    ($($name:expr, ($($arg:ident: $type:ty),*) -> $result:ty = $value:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn plain($($arg: $type),*) -> $result {
                $value
            }

            #[unsafe(export_name = concat!("P", $name))]
            extern "C" fn profiled($($arg: $type),*) -> $result {
                $value
            }
        };
    )*};
}
pub(super) use values;

values! {
    "MPI_Wtime", () -> f64 = environment::seconds();
    "MPI_Wtick", () -> f64 = 1e-9;
    "MPIX_Query_cuda_support", () -> c_int = device::is_supported().into();
    "MPI_Aint_add", (base: isize, offset: isize) -> isize = base.wrapping_add(offset);
    "MPI_Aint_diff", (end: isize, start: isize) -> isize = end.wrapping_sub(start);
}

/// Handles are already the integers that other languages use.
macro_rules! conversions {
    ($($kind:literal)*) => {$(values! {
        concat!("MPI_", $kind, "_c2f"), (handle: c_int) -> c_int = handle;
        concat!("MPI_", $kind, "_f2c"), (handle: c_int) -> c_int = handle;
        concat!("MPI_", $kind, "_toint"), (handle: c_int) -> c_int = handle;
        concat!("MPI_", $kind, "_fromint"), (handle: c_int) -> c_int = handle;
    })*};
}

conversions!("Comm" "Errhandler" "Group" "Info" "Message" "Op" "Request" "Session" "Type" "Win");

// A file's handle is as wide as a pointer, and holds a small number.
values! {
    "MPI_File_c2f", (file: usize) -> c_int = file as c_int;
    "MPI_File_toint", (file: usize) -> c_int = file as c_int;
    "MPI_File_f2c", (file: c_int) -> usize = file as usize;
    "MPI_File_fromint", (file: c_int) -> usize = file as usize;
}

/// A C function may ignore its arguments.
macro_rules! unsupported {
    ($($name:ident)*) => {
        pub(super) const STUBS: &[&str] = &[$(stringify!($name)),*];
        values!($(
            stringify!($name), () -> c_int = refuse(stringify!($name));
        )*);
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));

#[cold]
fn refuse(function: &str) -> c_int {
    let is_dynamic = ["_spawn", "_port", "_name", "_accept", "_connect", "_join"];
    let why = match is_dynamic.iter().any(|part| function.contains(part)) {
        true => {
            "Rankwire does not implement spawning or ports, since a job's ranks are fixed; start them \
             all with `rankwire run`, and link their groups with MPI_Intercomm_create"
        }
        false => "Rankwire does not implement it",
    };
    handler::raise(function, Error::new(MPI_ERR_UNSUPPORTED_OPERATION, why), None)
}

/// What another interface's library calls for a stub, which it can't find.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Refuse(function: Ptr<std::ffi::c_char>) -> c_int {
    refuse(&function.text().unwrap_or_default())
}

/// The logical values of MPICH 5's Fortran bindings, which are gfortran's.
#[unsafe(export_name = "MPIR_fortran_true")]
static FORTRAN_TRUE: AtomicI32 = AtomicI32::new(1);
#[unsafe(export_name = "MPIR_fortran_false")]
static FORTRAN_FALSE: AtomicI32 = AtomicI32::new(0);

/// What `MPI_COMM_DUP_FN` and its like expand to.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Dup_fn(
    _object: c_int,
    _key: c_int,
    _state: Address,
    value: Address,
    copy: Ptr<Address>,
    is_copied: Ptr<c_int>,
) -> c_int {
    copy.set(value).and(is_copied.set(1)).map_or(MPI_ERR_ARG, |()| MPI_SUCCESS)
}

/// Pointers that programs only compare. Each points to its own integer, unless MPICH's Fortran
/// bindings have pointed it at theirs.
macro_rules! markers {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub static $name: AtomicPtr<c_int> = {
            static MARKER: AtomicI32 = AtomicI32::new(0);
            AtomicPtr::new(MARKER.as_ptr())
        };
    )*};
}

markers!(MPI_UNWEIGHTED MPI_WEIGHTS_EMPTY MPI_T_PVAR_ALL_HANDLES);
markers!(MPI_F_STATUS_IGNORE MPI_F_STATUSES_IGNORE MPI_F08_STATUS_IGNORE MPI_F08_STATUSES_IGNORE);

/// Does what `mpi_f08` of MPICH 4 expects of its C library. The variables are found wherever they are defined.
pub fn tell_fortran() {
    // SAFETY: the name is a terminated string.
    let find =
        |name: &CStr| NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    let weights = [
        (c"MPIR_C_MPI_UNWEIGHTED", &MPI_UNWEIGHTED),
        (c"MPIR_C_MPI_WEIGHTS_EMPTY", &MPI_WEIGHTS_EMPTY),
    ];
    for (name, marker) in weights {
        if let Some(variable) = find(name) {
            // SAFETY: the variable is a pointer, which Fortran reads only once MPI has started.
            unsafe { variable.cast().write(marker.load(Ordering::Relaxed)) };
        }
    }
    let statuses = [
        (c"MPIR_F08_MPI_STATUS_IGNORE_OBJ", &MPI_F08_STATUS_IGNORE),
        (c"MPIR_F08_MPI_STATUSES_IGNORE_OBJ", &MPI_F08_STATUSES_IGNORE),
    ];
    for (name, marker) in statuses {
        if let Some(status) = find(name) {
            marker.store(status.cast().as_ptr(), Ordering::Relaxed);
        }
    }
}

impl Ptr<c_int> {
    /// Whether a graph's weights are `MPI_UNWEIGHTED`.
    pub fn is_unweighted(self) -> bool {
        self.address() == MPI_UNWEIGHTED.load(Ordering::Relaxed).addr()
    }
}
