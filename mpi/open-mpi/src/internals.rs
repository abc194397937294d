//! What Open MPI's libraries for C++ and `mpi_f08` need in order to load, and that is no part of MPI.

use rankwire_mpi_translation::Object;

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

/// They have no way to return an error.
fn refuse(what: &str) -> ! {
    eprintln!("rankwire: this program uses {what}, which Rankwire does not implement");
    std::process::exit(1)
}

export! {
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
