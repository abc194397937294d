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

/// Each case of `recent.c`, as a test.
macro_rules! recent {
    ($($test:ident $case:literal,)*) => {$(
        #[test]
        fn $test() {
            let Some(program) = compile("cases/recent.c", &["-D_GNU_SOURCE"]) else { return };
            let printed = output(rankwire(2, "shm").arg(program).env("CASE", $case));
            assert_eq!(printed.matches("finalized").count(), 2);
        }
    )*};
}

recent! {
    ranks_start_persistent_collectives_in_any_order "persistent",
    partitions_arrive_one_by_one_and_need_no_call_of_the_receiver "partitions",
    a_put_outside_attached_memory_writes_nothing_and_fails_its_flush "unattached",
    fortrans_widest_kinds_are_reduced "kinds",
    c_and_fortran_read_each_others_attributes "attributes",
    the_additions_of_mpi_4_1_work "additions",
    an_inherited_handler_is_told_the_communicator_that_failed "inherited",
    the_tool_interface_starts_and_has_no_variables "tools",
    a_port_is_refused_in_words "ports",
}

#[test]
fn sessions_work_before_after_and_without_mpi_init() {
    let Some(program) = compile("cases/sessions.c", &[]) else { return };
    for arguments in [&[][..], &["init"]] {
        let (code, printed, errors) = outcome(rankwire(3, "tcp").arg(&program).args(arguments));
        assert_eq!((code, &*printed, &*errors), (Some(0), &*"sum 3\n".repeat(6), ""));
    }
}
