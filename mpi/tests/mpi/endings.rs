//! How jobs end, where MPICH's behaviour is no guide or would take too long to ask.

use std::path::Path;

use crate::support::{compile, outcome, output, rankwire};

#[test]
fn a_failure_ends_the_job_and_names_its_cause() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    for (case, status, cause) in [
        ("abort", 42, "rank 1: the program called MPI_Abort with code 42"),
        ("abort-with-hook", 43, "MPI_Abort with code 43"),
        ("skips-barrier", 35, "MPI_ERR_NOT_SAME"),
        ("abort-zero", 1, "MPI_Abort with code 256"),
        ("bad-rank", 6, "rank 1: MPI_Send: there is no rank 9"),
        ("unsupported", 44, "MPI_Open_port: Rankwire does not implement spawning or ports"),
        ("vanish", 15, "rank 0: MPI_Barrier: barrier failed: rank 1"),
        ("early", 1, "MPI_Init has not been called"),
        ("late", 15, "this rank has shut down"),
    ] {
        let (code, _, errors) = outcome(rankwire(2, "shm").arg(&program).arg(case));
        assert!(code == Some(status) && errors.contains(cause), "{case}: {code:?} {errors}");
    }
}

#[test]
fn an_unsupported_function_returns_its_class_and_its_name() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    let said = output(rankwire(1, "tcp").arg(program).arg("unsupported-returns"));
    assert!(said.starts_with("1 MPI_Open_port"), "{said}");
}

#[test]
fn unmatched_receives_and_small_sends_do_not_hold_up_finalize() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    let (code, _, errors) = outcome(rankwire(2, "tcp").arg(program).arg("leftovers"));
    assert!(code == Some(0) && errors.contains("never received"), "{code:?} {errors}");
}

#[test]
fn any_number_of_small_sends_return_before_their_receives() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    output(rankwire(2, "shm").arg(program).arg("flood"));
}

/// Runs `cases/exits.c` on two ranks, and returns the status, the output and the last error line.
fn exit_by(program: &Path, transport: &str, way: &str, status: i32) -> (i32, String, String) {
    let mut job = rankwire(2, transport);
    let (code, output, errors) =
        outcome(job.args(["--timeout", "30s"]).arg(program).args([way, &status.to_string()]));
    (code.unwrap(), output, errors.lines().last().unwrap_or_default().to_owned())
}

#[test]
fn what_a_rank_printed_survives_its_crash_and_its_being_killed() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    let (code, output, _) = exit_by(&program, "shm", "crash", 0);
    let counts = ["before init\n", "a line\n", "half of one"].map(|it| output.matches(it).count());
    assert_eq!((code, counts), (137, [2; 3]), "{output}");
}

#[test]
fn a_failure_after_finalize_costs_no_other_rank_its_results() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    let (code, output, verdict) = exit_by(&program, "shm", "results", 6);
    assert_eq!((code, &*output), (6, "results\n"), "{verdict}");
    assert!(verdict.starts_with("rankwire: rank 1 ("), "{verdict}");
}

#[test]
fn exit_handlers_and_destructors_may_communicate_and_finalize() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    for way in ["early-handler", "late-handler", "destructor"] {
        for (transport, status) in [("shm", 0), ("tcp", 4), ("udp", 0), ("quic", 0)] {
            let (code, output, verdict) = exit_by(&program, transport, way, status);
            assert_eq!(code, status, "{way} on {transport}: {verdict}");
            assert_eq!(output, "finished 2\n".repeat(2), "{way} on {transport}");
        }
    }
}

#[test]
fn a_failing_rank_whose_handler_waits_in_finalize_still_ends_the_job() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    for way in ["early-handler-unmet", "late-handler-unmet"] {
        let (code, _, verdict) = exit_by(&program, "shm", way, 3);
        assert!(code == 3 && verdict.starts_with("rankwire: rank 1 ("), "{way}: {code} {verdict}");
    }
}

#[test]
fn returning_without_finalize_delivers_on_every_transport() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    for transport in ["shm", "tcp", "udp", "quic"] {
        assert_eq!(exit_by(&program, transport, "no-finalize", 0), (0, "".into(), "".into()));
    }
}

#[test]
fn exit_in_a_signal_handler_gives_its_status() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    for (transport, way) in [("tcp", "signal"), ("quic", "signal"), ("tcp", "signal-and-handler")] {
        let (code, _, verdict) = exit_by(&program, transport, way, 7);
        assert!(code == 7 && verdict.starts_with("rankwire: rank 1 ("), "{way}: {code} {verdict}");
    }
}

#[test]
fn exit_with_success_ends_a_rank_that_is_blocked_in_a_call() {
    let Some(program) = compile("cases/exits.c", &[]) else { return };
    for way in ["signal-in-barrier", "thread"] {
        assert_eq!(exit_by(&program, "shm", way, 0), (0, "".into(), "".into()), "{way}");
    }
}
