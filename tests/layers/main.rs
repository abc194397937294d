//! Fails on an import that runs upward or in a circle, in any crate.
//!
//! It sees paths, and not types: a call of a method that a higher module defines goes unnoticed.

mod examples;
mod imports;
mod rules;
mod tree;

use std::path::Path;

use rules::Rules;

#[track_caller]
fn check(folder: &str, rules: Rules) {
    let violations = rules.violations(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    assert!(violations.is_empty(), "in {folder}:\n{}", violations.join("\n"));
}

#[test]
fn the_engine_is_in_layers() {
    let rows: &[&[&str]] = &[
        &["base"],
        &["recovery"],
        &["wire"],
        &["transport", "observe", "op"],
        &["request", "matching", "flow", "membership"],
        &["peer"],
        &["transfer"],
        &["tagged", "collective", "remote"],
        &["engine"],
        &["progress"],
        &["api"],
        &["file"],
        &["node", "files", "lock", "scattered"],
        &["fuzzing"],
    ];
    check("runtime/src", Rules { rows, ..Rules::default() });
}

#[test]
fn the_root_crate_is_in_layers() {
    let rows: &[&[&str]] = &[
        &["system", "transport"],
        &["control", "settings"],
        &["hub", "member"],
        &["launch", "schedulers"],
        &["init"],
        &["testing"],
    ];
    check("src", Rules { rows, ..Rules::default() });
}

#[test]
fn the_mpi_library_has_no_circles() {
    let exceptions = &[
        // The C functions that `export!` makes call `entry`. Nothing can import one of them.
        ("boundary", "entry"),
    ];
    check("mpi/src", Rules { exceptions, ..Rules::default() });
}

#[test]
fn the_other_mpi_interfaces_have_no_circles() {
    check("mpi/table/src", Rules::default());
    check("mpi/translation/src", Rules::default());
}

#[test]
fn the_transports_have_no_circles() {
    check("transports/src", Rules::default());
}

#[test]
fn the_command_has_no_circles() {
    check("cli/src", Rules::default());
}

#[test]
fn the_macros_have_no_circles() {
    check("macros/src", Rules::default());
}

#[test]
fn the_test_support_has_no_circles() {
    check("test-support/src", Rules::default());
}
