//! A program that keeps an MPI other than Rankwire's is refused, where each rank would run alone.

use std::process::Command;

use crate::support::{
    PREFIX, compile, compile_with, debian_mpich, limited, mpich, outcome, output, rankwire,
};

/// Hides the program from the launcher, and its failure too.
const SCRIPT: [&str; 4] = ["sh", "-c", r#""$@"; true"#, "sh"];

fn without_the_flag(ranks: usize) -> Command {
    let mut command = limited(PREFIX.join("bin/rankwire"));
    command.args(["run", "-n", &ranks.to_string()]).env("UCX_TLS", "sm,self");
    command
}

#[track_caller]
pub fn assert_refused(command: &mut Command, advice: &str) {
    let (code, said, errors) = outcome(command);
    let last = errors.lines().last().unwrap_or_default();
    assert!(code == Some(1) && said.is_empty() && last.contains(advice), "{code:?} {said}{errors}");
}

#[test]
fn a_forgotten_flag_is_named_however_mpich_is_loaded() {
    let Some(program) = compile("cases/size.c", &[]) else { return };
    assert_refused(without_the_flag(3).arg(&program), "--mpi");
    assert_refused(without_the_flag(2).args(SCRIPT).arg(&program), "--mpi");
    let late = compile("loader.c", &["-Wl,--as-needed"]).unwrap();
    assert_refused(without_the_flag(2).arg(late).arg("libmpich.so.12"), "--mpi");
}

#[test]
fn a_rank_may_start_a_job_of_its_own_on_mpich() {
    let Some(program) = compile("cases/size.c", &[]) else { return };
    for inner in [without_the_flag(1), mpich(1)] {
        let mut job = without_the_flag(2);
        job.arg(inner.get_program()).args(inner.get_args()).arg(&program);
        assert_eq!(output(&mut job).matches("one of 1: MPICH").count(), 2);
    }
}

#[test]
fn an_mpich_that_the_flag_cannot_replace_is_refused() {
    let Some(mpich) = debian_mpich() else { return };
    let late = compile("loader.c", &["-Wl,--as-needed"]).unwrap();
    assert_refused(rankwire(2, "tcp").arg(late).arg(mpich), "open it by its path");

    let flags = ["-Wl,--as-needed", "-l:libmpich.a", "-lhwloc", "-lucp", "-lucs"];
    let program = compile("cases/size.c", &flags).unwrap();
    assert_refused(rankwire(3, "tcp").arg(&program), "statically");

    let mut rank = limited(PREFIX.join("bin/rankwire"));
    rank.env("RANKWIRE_ADDRESS", "localhost:1").env("RANKWIRE_SIZE", "2").env("RANKWIRE_RANK", "0");
    let (code, said, errors) = outcome(rank.arg("mpi").arg(&program));
    assert!(code != Some(0) && said.is_empty() && errors.contains("statically"), "{said}{errors}");
}

#[test]
fn an_open_mpi_that_is_not_replaced_is_refused() {
    let Some(program) = compile_with("mpicc.openmpi", "cases/size.c", &[]) else { return };
    assert_refused(without_the_flag(2).arg(&program), "--mpi");

    let library = output(limited("cc").arg("-print-file-name=libmpi.so.40"));
    let late = compile_with("mpicc.openmpi", "cases/init.c", &["-Wl,--as-needed"]).unwrap();
    assert_refused(rankwire(2, "tcp").args(SCRIPT).arg(&late).arg(library.trim()), "by its path");
    let mut rank = limited(PREFIX.join("bin/rankwire"));
    let (code, said, errors) = outcome(rank.arg("mpi").arg(&late).arg(library.trim()));
    assert!(code != Some(0) && said.is_empty() && errors.contains("by-name"), "{said}{errors}");
}
