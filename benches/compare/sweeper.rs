//! Removes a test cluster even if the benchmark that made it is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Starts a process that stops the named cluster and takes it down once its input closes.
pub fn start(testbed: &str, name: &str) -> io::Result<Child> {
    Command::new("sh")
        .args(["-c", r#"read -r _; "$0" stop; "$0" down"#, testbed])
        .env("TESTBED", name)
        .stdin(Stdio::piped())
        .process_group(0)
        .spawn()
}
