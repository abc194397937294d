//! `MPI_FILE_NULL`, which takes the errors that belong to no open file.

use std::sync::LazyLock;

use crate::error::handler::Handler;
use crate::prelude::*;

/// Holds the handler of `MPI_FILE_NULL`, which new files inherit.
pub static NO_FILE: LazyLock<Common> = LazyLock::new(|| {
    let handler = Handler { handle: MPI_ERRORS_RETURN, ..Handler::FATAL };
    Common { handler: handler.into(), ..Common::default() }
});

/// Runs a call whose error goes to the handler of `MPI_FILE_NULL`.
pub fn without_file<R>(call: impl FnOnce() -> Result<R>) -> Result<R> {
    call().map_err(|error| error.with_handler(*lock(&NO_FILE.handler)))
}
