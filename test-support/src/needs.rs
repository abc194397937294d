//! Skipping a test that lacks something: never silently, and never in CI.

use std::io::{self, Write};
use std::{env, thread};

/// Says that the test ends early for want of `need`.
///
/// # Panics
///
/// When `CI=true`.
#[track_caller]
pub fn skip(need: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "this test needs {need}");
    let line = format!("skipped: {} needs {need}\n", thread::current().name().unwrap_or("a test"));
    // The runner hides `eprintln!` in a test that passes.
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Returns `present`, after a [`skip`] if it is false.
#[track_caller]
pub fn requires(need: &str, present: bool) -> bool {
    if !present {
        skip(need);
    }
    present
}

/// [`requires`] a program on the path.
#[track_caller]
pub fn installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    requires(program, env::split_paths(&path).any(|folder| folder.join(program).exists()))
}

/// [`requires`] root.
#[track_caller]
pub fn is_root() -> bool {
    requires("root", rustix::process::geteuid().is_root())
}
