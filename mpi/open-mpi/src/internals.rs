//! Open MPI's extensions, and what its libraries for C++ and `mpi_f08` need in order to load.

use std::ffi::c_int;

use rankwire_mpi_translation::{Conversion, Object, call};

macro_rules! objects {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        static $name: Object<1024> = Object::new();
    )*};
}

objects! {
    ompi_mpi_errors_throw_exceptions ompi_errcode_intern_lastused ompi_errcodes_intern
    ompi_registered_datareps
}

/// The library has no function of these names, so a call raises the error that says so.
macro_rules! unsupported {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            // SAFETY: if it is found at all, it is a stub that reads no argument.
            crate::c::Code::outward(unsafe { call!($name()) })
        }
    )*};
}

unsupported! {
    MPIX_Comm_ack_failed MPIX_Comm_agree MPIX_Comm_failure_ack MPIX_Comm_failure_get_acked
    MPIX_Comm_get_failed MPIX_Comm_iagree MPIX_Comm_is_revoked MPIX_Comm_revoke MPIX_Comm_shrink
    MPI_Session_set_info OMPI_Affinity_str
}

/// These have no way to return an error.
fn refuse(what: &str) -> ! {
    eprintln!("rankwire: this program uses {what}, which Rankwire does not implement");
    std::process::exit(1)
}

export! {
    MPIX_Query_rocm_support () -> c_int {
        0
    }

    ompi_attr_create_keyval | ompi_errhandler_create | ompi_errhandler_invoke
    | ompi_op_set_cxx_callback () -> () {
        refuse("callbacks through Open MPI's C++ bindings")
    }

    ompix_comm_ack_failed_f | ompix_comm_agree_f | ompix_comm_failure_ack_f
    | ompix_comm_failure_get_acked_f | ompix_comm_get_failed_f | ompix_comm_iagree_f
    | ompix_comm_is_revoked_f | ompix_comm_revoke_f | ompix_comm_shrink_f () -> () {
        refuse("Open MPI's extension for failed processes")
    }
}
