//! The error handlers of files.

use super::handle::with;
use super::null::{NO_FILE, without_file};
use crate::error::handler::{Callback, OfFile, OfFileWithState};
use crate::object::handler::{call_with, create, look_up};
use crate::prelude::*;

/// `MPI_FILE_NULL` has a handler too.
fn with_common(file: MPI_File, visit: impl FnOnce(&Common) -> Result) -> Result {
    match file {
        MPI_FILE_NULL => without_file(|| visit(&NO_FILE)),
        _ => with(file, |file| visit(&file.comm.common)),
    }
}

export!(
    fn MPI_File_create_errhandler(call: Option<OfFile>, handler: Ptr<MPI_Errhandler>) -> Result {
        create(call.map(Callback::OfFile), handler)
    }

    fn MPIX_File_create_errhandler_x(
        call: Option<OfFileWithState>,
        _destructor: Address,
        state: usize,
        handler: Ptr<MPI_Errhandler>,
    ) -> Result {
        create(call.map(|call| Callback::OfFileWithState(call, state)), handler)
    }

    fn MPI_File_set_errhandler(file: MPI_File, handler: MPI_Errhandler) -> Result {
        with_common(file, |common| {
            *lock(&common.handler) = look_up(handler, file.0 as c_int)?;
            Ok(())
        })
    }

    fn MPI_File_get_errhandler(file: MPI_File, handler: Ptr<MPI_Errhandler>) -> Result {
        with_common(file, |common| handler.set(lock(&common.handler).handle))
    }

    fn MPI_File_call_errhandler(file: MPI_File, code: c_int) -> Result {
        with_common(file, |common| {
            let handler = *lock(&common.handler);
            call_with("MPI_File_call_errhandler", handler, code);
            Ok(())
        })
    }
);
