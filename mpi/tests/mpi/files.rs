//! File I/O, where the installed MPICH is no guide.

use std::path::PathBuf;
use std::sync::LazyLock;

use rankwire_test_support::is_root;

use crate::abi::MPI_ERR_NO_SUCH_FILE;
use crate::support::{compile, limited, outcome, output, rankwire, scratch};

/// A link of its own for each case, since the program keeps its files beside itself.
fn program(case: &str) -> Option<PathBuf> {
    static BUILT: LazyLock<Option<PathBuf>> = LazyLock::new(|| compile("cases/files.c", &["-O"]));
    let link = scratch(&format!("files_{case}")).join("program");
    std::fs::hard_link(BUILT.as_ref()?, &link).unwrap();
    Some(link)
}

fn passes(case: &str, layouts: &[(usize, &str)]) {
    let Some(program) = program(case) else { return };
    for &(ranks, transport) in layouts {
        let said = output(rankwire(ranks, transport).arg(&program).env("CASE", case));
        assert_eq!(said.matches("finalized").count(), ranks);
    }
}

const THREE: &[(usize, &str)] = &[(3, "shm")];

#[test]
fn random_views_write_and_read_their_own_bytes_up_to_the_files_end() {
    passes("random_views", &[(1, "shm"), (3, "tcp"), (5, "shm")]);
}

#[test]
fn collectives_merge_small_runs_in_bounded_memory_and_skip_holes() {
    passes("merging", &[(2, "shm")]);
}

#[test]
fn short_runs_fill_each_others_gaps_in_few_calls_until_the_disk_is_full() {
    let Some(program) = program("gaps").filter(|_| is_root()) else { return };
    let (folder, job) = (scratch("small_disk"), rankwire(3, "shm"));
    let mount = r#"mount -t tmpfs -o size=3m small "$FOLDER" && exec "$@""#;
    let mut command = limited("unshare");
    command.args(["--mount", "sh", "-c", mount, "sh"]).arg(job.get_program()).args(job.get_args());
    let said = output(command.arg(program).env("CASE", "gaps").env("FOLDER", folder));
    assert_eq!(said.matches("finalized").count(), 3);
}

#[test]
fn ranks_that_all_access_the_same_runs_overfill_no_aggregator() {
    passes("overlapping", THREE);
}

#[test]
fn a_full_disk_fails_every_rank_of_a_collective_and_only_the_caller_otherwise() {
    passes("full_disk", THREE);
}

#[test]
fn one_ranks_wrong_arguments_hang_nobody() {
    passes("wrong_arguments", THREE);
}

#[test]
fn nonblocking_accesses_start_alone_and_end_without_calls() {
    passes("background", &[(3, "shm"), (2, "tcp")]);
}

#[test]
fn atomic_accesses_never_mix() {
    passes("atomic", THREE);
}

#[test]
fn a_registered_representation_converts_and_scales_the_view() {
    passes("registered", THREE);
}

#[test]
fn external32_has_the_standards_bytes_and_extents() {
    passes("external32", THREE);
}

#[test]
fn a_large_count_is_written_and_reported() {
    passes("large", &[(2, "shm")]);
}

#[test]
fn modes_prefixes_and_permissions_take_effect() {
    passes("modes", &[(1, "shm"), (3, "shm")]);
}

#[test]
fn a_fatal_error_names_the_file_and_the_cause() {
    let Some(program) = program("fatal") else { return };
    let (code, _, errors) = outcome(rankwire(2, "shm").arg(program).env("CASE", "fatal"));
    assert_eq!(code, Some(MPI_ERR_NO_SUCH_FILE), "{errors}");
    assert!(errors.contains("program.missing/file: No such file or directory"), "{errors}");
}
