//! Calls `librankwire_mpi.so`, which is opened on first use so that its names hide none of ours.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::loader::{Loaded, own_folder};

static LIBRARY: LazyLock<Loaded> = LazyLock::new(|| {
    Loaded::open(&own_folder().join("librankwire_mpi.so")).unwrap_or_else(|error| {
        eprintln!("rankwire: the MPI library is incomplete ({error}); run mpi/install again");
        std::process::exit(127)
    })
});

/// One of the library's functions or variables.
pub struct Symbol {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Symbol {
    /// `name` ends with a terminator.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no terminator") };
        Self { name, address: AtomicUsize::new(0) }
    }

    /// Nothing if the library does not implement it.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        match self.address.load(Ordering::Acquire) {
            0 => self.find(),
            address => Some(address),
        }
    }

    #[cold]
    fn find(&self) -> Option<usize> {
        LIBRARY.symbol(self.name).inspect(|&address| self.address.store(address, Ordering::Release))
    }

    /// Raises the error that says that the function is not implemented.
    #[cold]
    pub fn refuse(&self) -> c_int {
        static REFUSE: Symbol = Symbol::new("MPIR_Refuse\0");
        let address = REFUSE.address().expect("the libraries are of one version");
        // SAFETY: that is its type, and the name is terminated.
        unsafe {
            std::mem::transmute::<usize, extern "C" fn(*const c_char) -> c_int>(address)(
                self.name.as_ptr(),
            )
        }
    }
}

/// Calls the C function at an address. It is unsafe: the arguments must have that function's types.
#[macro_export]
macro_rules! call_at {
    ($address:expr, ($($argument:expr),*) -> $result:ty) => {{
        let function: unsafe extern "C" fn($($crate::call_at!(@type $argument)),*) -> $result =
            ::std::mem::transmute::<usize, _>($address);
        function($($argument),*)
    }};
    (@type $argument:expr) => { _ };
}

/// Calls a function of the library, as [`call_at`] does. It returns an error code unless told.
#[macro_export]
macro_rules! call {
    ($name:ident($($argument:expr),*) $(-> $result:ty)?) => {{
        static SYMBOL: $crate::library::Symbol =
            $crate::library::Symbol::new(concat!(stringify!($name), "\0"));
        $crate::call!(@found SYMBOL, ($($argument),*) $($result)?)
    }};
    (@found $symbol:ident, $arguments:tt) => {
        match $symbol.address() {
            Some(address) => $crate::call_at!(address, $arguments -> ::std::ffi::c_int),
            None => $symbol.refuse(),
        }
    };
    (@found $symbol:ident, $arguments:tt $result:ty) => {
        $crate::call_at!($symbol.address().expect("the library has it"), $arguments -> $result)
    };
}

/// Exports C's functions that return no error code.
#[macro_export]
macro_rules! export_values {
    () => {
        $crate::export_values! {
            MPI_Wtime PMPI_Wtime () -> f64;
            MPI_Wtick PMPI_Wtick () -> f64;
            MPI_Aint_add PMPI_Aint_add (base: isize, offset: isize) -> isize;
            MPI_Aint_diff PMPI_Aint_diff (end: isize, start: isize) -> isize;
            MPIX_Query_cuda_support PMPIX_Query_cuda_support () -> ::std::ffi::c_int;
        }
    };
    ($($plain:ident $profiled:ident ($($name:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $plain($($name: $type),*) -> $result {
            $profiled($($name),*)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $profiled($($name: $type),*) -> $result {
            // SAFETY: the library's function has this type, and takes no pointer.
            unsafe { $crate::call!($plain($($name),*) -> $result) }
        }
    )*};
}

/// Declares a module that holds a file which the build script generated.
///
/// Each of its functions passes the program's arguments on, with the types that the table gives.
#[macro_export]
macro_rules! generated {
    ($name:ident $(, $import:path)?) => {
        #[allow(unsafe_code, unused, nonstandard_style, unreachable_patterns, clippy::all)]
        #[allow(clippy::undocumented_unsafe_blocks)]
        mod $name {
            use $crate::*;
            $(use $import as integers;)?
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    };
}
