//! MPICH's and Open MPI's launchers on one host. `MPIEXEC` and `MPIRUN` name others than Debian's.

use std::env;

use rankwire_test_support::installed;
use rankwire_test_support::process::*;

use crate::launch;
use crate::programs::*;

pub fn hydra() -> Option<String> {
    let program = env::var("MPIEXEC").unwrap_or("mpiexec.mpich".into());
    installed(&program).then_some(program)
}

pub fn open_mpi() -> Option<String> {
    let program = env::var("MPIRUN").unwrap_or("mpirun.openmpi".into());
    installed(&program).then(|| format!("{program} --allow-run-as-root --oversubscribe"))
}

#[test]
fn hydra_starts_a_job_that_goes_on_when_rank_zero_leaves() {
    let program = program(act);
    let Some(hydra) = hydra() else { return };
    let job = |ranks| launch(&format!("{hydra} -localhost 127.0.0.1 -n {ranks}"), &program);
    assert_says(&mut job(3), &SUM_OF_THREE);
    assert_says(&mut job(1), &["0 of 1 got 0"]);
    assert_says(job(3).env("ACT", "zero-leaves"), &ZERO_LEFT);
    assert!(!finish(job(3).env("ACT", "zero-dies")).status.success());
}

#[test]
fn what_goes_wrong_under_hydra_is_an_error() {
    let program = program(act);
    let Some(hydra) = hydra() else { return };
    let job = |options| launch(&format!("{hydra} -localhost 127.0.0.1 -n 3 {options}"), &program);
    assert_fails(&mut job("-pmi-port"), "cannot talk to");
    assert_fails(&mut job("env PMI_FD=999"), "over PMI_FD=999");
    assert_fails(
        job("").env("ACT", "one-stays-away").env("RANKWIRE_START_TIMEOUT", "500ms"),
        "not every rank joined the job over PMI within 500ms",
    );
}

#[test]
fn open_mpi_starts_a_job_that_goes_on_when_rank_zero_leaves() {
    let program = program(act);
    let Some(mpirun) = open_mpi() else { return };
    let job = |ranks| launch(&format!("{mpirun} -n {ranks}"), &program);
    assert_says(&mut job(3), &SUM_OF_THREE);
    assert_says(job(3).env("ACT", "zero-leaves"), &ZERO_LEFT);
}
