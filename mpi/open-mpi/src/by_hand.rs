//! What has no row in the table: predefined callbacks, Fortran's functions, and its variables.

use std::ffi::c_int;

use rankwire_mpi_translation::{Object, call, copy_status};

/// Fortran's common blocks, with the sizes that Open MPI 5 gives them.
macro_rules! variables {
    ($($name:ident $size:literal)*) => {$(
        #[unsafe(no_mangle)]
        static $name: Object<$size> = Object::new();
    )*};
}

variables! {
    mpi_fortran_bottom_ 4 mpi_fortran_in_place_ 4 mpi_fortran_errcodes_ignore_ 4
    mpi_fortran_argv_null_ 1 mpi_fortran_argvs_null_ 1
    mpi_fortran_status_ignore_ 24 mpi_fortran_statuses_ignore_ 24
    mpi_fortran_unweighted_ 4 mpi_fortran_weights_empty_ 4
}

/// What C compares a status from Fortran with.
macro_rules! pointers {
    ($($name:ident $variable:ident)*) => {$(
        #[unsafe(no_mangle)]
        static $name: &Object<24> = &$variable;
    )*};
}

pointers! {
    MPI_F_STATUS_IGNORE mpi_fortran_status_ignore_
    MPI_F08_STATUS_IGNORE mpi_fortran_status_ignore_
    MPI_F_STATUSES_IGNORE mpi_fortran_statuses_ignore_
    MPI_F08_STATUSES_IGNORE mpi_fortran_statuses_ignore_
}

export! {
    OMPI_C_MPI_DUP_FN | OMPI_C_MPI_COMM_DUP_FN | OMPI_C_MPI_TYPE_DUP_FN | OMPI_C_MPI_WIN_DUP_FN
    (_: usize, _: c_int, _: usize, value: usize, copy: &mut usize, flag: &mut c_int) -> c_int {
        (*copy, *flag) = (value, 1);
        0
    }

    OMPI_C_MPI_NULL_COPY_FN | OMPI_C_MPI_COMM_NULL_COPY_FN | OMPI_C_MPI_TYPE_NULL_COPY_FN
    | OMPI_C_MPI_WIN_NULL_COPY_FN
    (_: usize, _: c_int, _: usize, _: usize, _: usize, flag: &mut c_int) -> c_int {
        *flag = 0;
        0
    }

    OMPI_C_MPI_NULL_DELETE_FN | OMPI_C_MPI_COMM_NULL_DELETE_FN | OMPI_C_MPI_TYPE_NULL_DELETE_FN
    | OMPI_C_MPI_WIN_NULL_DELETE_FN () -> c_int {
        0
    }

    mpi_dup_fn_ | ompi_dup_fn_f
    (_: usize, _: usize, _: usize, value: &c_int, copy: &mut c_int, flag: &mut c_int, error: &mut c_int)
    -> () {
        (*copy, *flag, *error) = (*value, 1, 0);
    }

    mpi_comm_dup_fn_ | mpi_type_dup_fn_ | mpi_win_dup_fn_
    | ompi_comm_dup_fn_f | ompi_type_dup_fn_f | ompi_win_dup_fn_f
    (_: usize, _: usize, _: usize, value: &isize, copy: &mut isize, flag: &mut c_int, error: &mut c_int)
    -> () {
        (*copy, *flag, *error) = (*value, 1, 0);
    }

    mpi_null_copy_fn_ | mpi_comm_null_copy_fn_ | mpi_type_null_copy_fn_ | mpi_win_null_copy_fn_
    | ompi_null_copy_fn_f | ompi_comm_null_copy_fn_f | ompi_type_null_copy_fn_f
    | ompi_win_null_copy_fn_f
    (_: usize, _: usize, _: usize, _: usize, _: usize, flag: &mut c_int, error: &mut c_int) -> () {
        (*flag, *error) = (0, 0);
    }

    mpi_null_delete_fn_ | mpi_comm_null_delete_fn_ | mpi_type_null_delete_fn_
    | mpi_win_null_delete_fn_ | ompi_null_delete_fn_f | ompi_comm_null_delete_fn_f
    | ompi_type_null_delete_fn_f | ompi_win_null_delete_fn_f
    (_: usize, _: usize, _: usize, _: usize, error: &mut c_int) -> () {
        *error = 0;
    }

    // It is known by its address, so its body differs from that of any function it could be merged with.
    mpi_conversion_fn_null_ () -> () {
        unreachable!("MPI_CONVERSION_FN_NULL is not a function to call")
    }

    // The call itself is what keeps the compiler from holding the buffer in registers.
    mpi_f_sync_reg_ | pmpi_f_sync_reg_ | ompi_f_sync_reg_f
    | mpi_pcontrol_ | pmpi_pcontrol_ | ompi_pcontrol_f () -> () {}

    mpi_wtime_ | pmpi_wtime_ | ompi_wtime_f () -> f64 {
        // SAFETY: that is its type.
        unsafe { call!(MPI_Wtime() -> f64) }
    }

    mpi_wtick_ | pmpi_wtick_ | ompi_wtick_f () -> f64 {
        // SAFETY: that is its type.
        unsafe { call!(MPI_Wtick() -> f64) }
    }

    mpi_aint_add_ | pmpi_aint_add_ | ompi_aint_add_f (base: &isize, offset: &isize) -> isize {
        base.wrapping_add(*offset)
    }

    mpi_aint_diff_ | pmpi_aint_diff_ | ompi_aint_diff_f (end: &isize, start: &isize) -> isize {
        end.wrapping_sub(*start)
    }

    MPI_Status_c2f | MPI_Status_f2c | MPI_Status_c2f08 | MPI_Status_f082c | MPI_Status_f2f08
    | MPI_Status_f082f | PMPI_Status_c2f | PMPI_Status_f2c | PMPI_Status_c2f08 | PMPI_Status_f082c
    | PMPI_Status_f2f08 | PMPI_Status_f082f (from: usize, to: usize) -> c_int {
        // SAFETY: MPI obliges the program to pass two statuses.
        unsafe { copy_status(from, to) };
        0
    }

    mpi_status_f2f08_ | pmpi_status_f2f08_ | ompi_status_f2f08_f
    | mpi_status_f082f_ | pmpi_status_f082f_ | ompi_status_f082f_f
    (from: usize, to: usize, error: &mut c_int) -> () {
        // SAFETY: as above.
        unsafe { copy_status(from, to) };
        *error = 0;
    }
}
