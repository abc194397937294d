//! Calls for which the installed MPICH is no guide.

use std::process::Command;

use crate::support::{compile, outcome, output, rankwire};

/// Makes the command for each case.
fn cases() -> Option<impl Fn(&str) -> Command> {
    let program = compile("cases/calls.c", &["-D_GNU_SOURCE", "-Wl,-z,now"])?;
    Some(move |case: &str| {
        let mut command = rankwire(2, "shm");
        command.arg(&program).env("CASE", case);
        command
    })
}

fn passes(case: &str) {
    let Some(command) = cases() else { return };
    assert_eq!(output(&mut command(case)).matches("finalized").count(), 2);
}

#[test]
fn freed_receives_cost_other_messages_nothing_and_still_arrive() {
    passes("freed");
}

#[test]
fn extremes_skip_nans_and_an_exclusive_scan_leaves_rank_0_alone() {
    passes("nans");
}

#[test]
fn half_precision_numbers_are_reduced() {
    passes("halves");
}

#[test]
fn operations_and_handlers_get_their_state() {
    passes("callbacks");
}

#[test]
fn a_missing_function_links_but_no_probe_finds_it() {
    passes("probes");
}

#[test]
fn a_fatal_error_in_a_status_names_the_function_the_peer_and_the_cause() {
    let Some(command) = cases() else { return };
    for function in ["MPI_Waitall", "MPI_Testall", "MPI_Waitsome", "MPI_Testsome"] {
        let (code, _, errors) = outcome(&mut command(function));
        let line = errors.lines().find(|line| line.contains(function)).unwrap_or_default();
        let is_clear = line.contains("request 1: rank 1 sent") && line.contains("MPI_ERR_TRUNCATE");
        assert!(code == Some(17) && is_clear, "{function}: {code:?} {errors}");
    }
}
