//! The calls on the hints of communicators and windows.

use super::with_common;
use crate::prelude::*;

fn set(object: c_int, info: MPI_Info) -> Result {
    with_common(object, |common| common.hints.update(info))
}

fn get(object: c_int, used: Ptr<MPI_Info>) -> Result {
    with_common(object, |common| used.set(common.hints.in_effect(object)?))
}

export!(
    fn MPI_Comm_set_info(comm: MPI_Comm, hints: MPI_Info) -> Result {
        set(comm.0, hints)
    }

    fn MPI_Win_set_info(win: MPI_Win, hints: MPI_Info) -> Result {
        set(win.0, hints)
    }

    fn MPI_Comm_get_info(comm: MPI_Comm, used: Ptr<MPI_Info>) -> Result {
        get(comm.0, used)
    }

    fn MPI_Win_get_info(win: MPI_Win, used: Ptr<MPI_Info>) -> Result {
        get(win.0, used)
    }
);
