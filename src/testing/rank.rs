//! A test's body as the whole life of a rank. Each function returns the status to exit with.

use std::panic::{self, AssertUnwindSafe};
use std::process::{ExitCode, Termination};

use crate::{Communicator, Result};

pub(super) fn run_and_shut_down<T: Termination>(body: impl FnOnce(Communicator) -> T) -> i32 {
    status(|world| {
        let code = body(world.clone()).report();
        if code == ExitCode::SUCCESS {
            world.shutdown().wait()?;
        } else {
            // Its peers should hear that it failed, and not first that it left.
            std::mem::forget(world);
        }
        Ok(code)
    })
}

pub(super) fn run_as_main<T: Termination>(body: impl FnOnce(Communicator) -> T) -> i32 {
    status(|world| Ok(body(world).report()))
}

/// What a Rust program with this `main` would exit with.
fn status(main: impl FnOnce(Communicator) -> Result<ExitCode>) -> i32 {
    match panic::catch_unwind(AssertUnwindSafe(|| crate::init().wait().and_then(main).report())) {
        // An `ExitCode` can be compared, but not read.
        Ok(code) => (0..=u8::MAX).find(|&raw| code == raw.into()).map_or(1, i32::from),
        Err(_) => 101,
    }
}
