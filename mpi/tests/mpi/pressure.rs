//! Senders that are faster than their receivers.

use crate::support::{compile, outcome, output, rankwire};

const WAYS_TO_WAIT: [&str; 4] = ["send", "wait", "test", "sendrecv"];

#[test]
fn a_sender_that_waits_does_not_grow() {
    let Some(program) = compile("cases/pressure.c", &[]) else { return };
    let sizes = [["2000", "65536"], ["200000", "8"]].into_iter().cycle();
    for (how, size) in WAYS_TO_WAIT.into_iter().flat_map(|how| [how; 2]).zip(sizes) {
        let grown = output(rankwire(2, "shm").arg(&program).args(["late", how]).args(size));
        assert!(grown.trim().parse::<u32>().unwrap() <= 16, "{how} {size:?}: {grown} MiB");
    }
}

#[test]
fn sends_are_buffered_where_holding_them_would_deadlock() {
    let Some(program) = compile("cases/pressure.c", &[]) else { return };
    for (how, transport) in WAYS_TO_WAIT.into_iter().zip(["shm", "tcp", "udp", "shm"]) {
        output(rankwire(2, transport).arg(&program).args(["last-first", how, "1000", "30000"]));
    }
}

#[test]
fn past_the_hard_limit_the_flooder_is_named() {
    let Some(program) = compile("cases/pressure.c", &[]) else { return };
    for how in ["send", "free"] {
        let mut job = rankwire(2, "shm");
        job.env("RANKWIRE_MAX_BUFFERED", "10MiB").arg(&program);
        let (code, _, errors) = outcome(job.args(["last-first", how, "1000", "30000"]));
        let is_named = errors.contains("has flooded rank 1") && errors.contains("MAX_BUFFERED");
        assert!(code != Some(0) && is_named, "{how}: {code:?} {errors}");
    }
}
