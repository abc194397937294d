//! Every case of `rankwire bench` runs under the launcher, through both APIs, and bad requests are refused.

use std::process::{Command, Output};

use serde_json::Value;

const RANKWIRE: &str = env!("CARGO_BIN_EXE_rankwire");

fn bench(ranks: usize, flags: &str) -> Output {
    let mut command = Command::new("timeout");
    command
        .args(["60", RANKWIRE, "run", "-n", &ranks.to_string(), RANKWIRE, "bench"])
        .args(flags.split(' '));
    command.output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// The case prints `lines` records through each API, and each has all of `figures`, as positive numbers.
fn reports(ranks: usize, flags: &str, lines: usize, figures: &[&str]) {
    for api in ["async", "blocking"] {
        let output = bench(ranks, &format!("{flags} --api {api} --seconds 0.02 --json"));
        assert!(output.status.success(), "{flags}, {api}: {}", text(&output.stderr));
        assert_eq!(text(&output.stdout).lines().count(), lines, "{flags}, {api}");
        for line in text(&output.stdout).lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            assert_eq!(record["case"], flags.split(' ').next().unwrap());
            assert_eq!(record["ranks"], ranks);
            for figure in figures {
                assert!(
                    record[figure].as_f64().is_some_and(|value| value > 0.0),
                    "{figure} in {line}"
                );
            }
        }
    }
}

#[test]
fn cases_for_two_ranks_report_their_figures() {
    reports(2, "latency --sizes 8,1MiB", 2, &["p50_us", "p99_us", "mean_us"]);
    reports(2, "bandwidth", 1, &["mb_per_s"]);
    reports(2, "rate", 1, &["messages_per_s"]);
    for case in ["column", "face"] {
        reports(2, &format!("{case} --sizes 8,128KiB --rounds 2"), 2, &["p50_us", "by_hand_us"]);
    }
    for case in ["gradients", "fetch-add", "accumulate", "strided-get"] {
        reports(3, &format!("{case} --sizes 8KiB --rounds 2"), 1, &["p50_us"]);
    }
    reports(2, "threads --sizes 1,3 --rounds 1", 2, &["messages_per_s"]);
    reports(2, "loaded --sizes 1MiB", 1, &["p99_us", "mb_per_s", "alone_mb_per_s"]);
    reports(2, "matching", 2, &["p50_us"]);
    reports(2, "busy-read", 1, &["p50_us"]);
}

#[test]
fn cases_for_any_number_of_ranks_report_their_figures() {
    reports(3, "incast", 1, &["max_us"]);
    reports(3, "halo --sizes 1KiB,64KiB", 2, &["steps_per_s"]);
    reports(3, "collectives --sizes 8,256KiB", 16, &["p50_us"]);
    reports(3, "overlap --of allreduce,gatherv,scatter --sizes 256KiB", 3, &["alone_us", "p50_us"]);
    reports(3, "hashtable", 1, &["p50_us", "p99_us", "mean_us"]);
    reports(3, "idle", 1, &["resident_mib"]);
    reports(3, "footprint", 1, &["own_mib"]);
    reports(3, "startup", 1, &["p50_us"]);
}

#[test]
fn the_table_has_a_row_for_each_size_and_progress_goes_to_stderr() {
    let output = bench(2, "latency --sizes 8,1KiB --seconds 1 --rounds 5");
    let rows: Vec<Vec<_>> = text(&output.stdout)
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect())
        .collect();
    let columns: Vec<_> = rows.iter().map(|row| &row[..2]).collect();
    assert_eq!(columns, [["size", "samples"], ["8", "5"], ["1024", "5"]]);
    assert!(text(&output.stderr).contains("100% latency 1024, 2 of 2"), "{}", text(&output.stderr));
}

#[test]
fn a_request_that_cannot_be_measured_is_refused_with_its_cause() {
    for (ranks, flags, cause) in [
        (3, "latency", "latency needs exactly 2 ranks, and this job has 3"),
        (1, "incast", "incast needs at least 2 ranks, and this job has 1"),
        (2, "latency --sizes 12", "12 is not a multiple of 8 bytes"),
        (2, "latency --sizes 0", "give a size from 1 to 256MiB"),
        (2, "latency --seconds NaN", "give a number from 0.01 to 3600"),
        (2, "matching --sizes 2000000", "2000000 is over 1000000 receives"),
        (2, "threads --sizes 257", "257 is over 256 threads"),
        (2, "rate --of alltoall", "--of applies only to collectives and overlap"),
    ] {
        let output = bench(ranks, flags);
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(text(&output.stderr).contains(cause), "{flags}: {}", text(&output.stderr));
        assert_eq!(text(&output.stdout), "", "{flags}");
    }
}
