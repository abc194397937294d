//! The table of open files, and the error handler of a call on one.

use std::sync::{Arc, Mutex};

use slab::Slab;

use super::null::without_file;
use super::state::File;
use crate::prelude::*;

/// A handle is an index plus one, so it fits the integer that Fortran has for it.
static FILES: Mutex<Slab<Arc<File>>> = Mutex::new(Slab::new());

pub fn insert(file: File) -> MPI_File {
    let mut files = lock(&FILES);
    let handle = MPI_File(files.vacant_key() + 1);
    lock(&file.comm.common.handler).object = handle.0 as c_int;
    files.insert(file.into());
    handle
}

pub fn remove(handle: MPI_File) -> Option<Arc<File>> {
    lock(&FILES).try_remove(handle.0.wrapping_sub(1))
}

/// Runs a call on a file, whose handler gets its error.
pub fn with<R>(handle: MPI_File, call: impl FnOnce(&File) -> Result<R>) -> Result<R> {
    let found = lock(&FILES).get(handle.0.wrapping_sub(1)).cloned();
    match found {
        Some(file) => call(&file).map_err(|error| error.on(&file.comm)),
        None => without_file(|| Err(Error::bad_handle(MPI_ERR_FILE, "a file", handle.0 as c_int))),
    }
}
