//! The test harness, the derive, and ranks' endings, in real processes.
//!
//! The launcher's own tests are in `cli/tests/run`.

mod derive;
mod endings;
mod harness;

use rustix::process::{Signal, getpid, kill_process};

fn raise(signal: Signal) {
    kill_process(getpid(), signal).unwrap();
    // Another thread may take the signal, and this one run on for a moment.
    std::thread::sleep(std::time::Duration::from_secs(600));
}
