//! `rankwire report` on files in format 1, which every later release must still read.

use std::fs;
use std::path::Path;

use rankwire_test_support::process::*;
use serde_json::json;
use tempfile::{TempDir, tempdir};

pub fn report(folder: &Path) -> Finished {
    finish(command(&words(&[*RANKWIRE, "report"])).arg(folder))
}

/// Every rank talks to every other and waits for the one before it. The last is slow.
fn trace(size: usize, text: &str) -> String {
    let args = json!({ "format": 1, "ranks": size, "program": text, "started": text });
    let mut lines = format!("[{{\"name\":\"rankwire_trace\",\"ph\":\"M\",\"args\":{args}}}\n");
    for rank in 0..size {
        let waiting = if rank == size - 1 { 1000 } else { 900_000 };
        let waited = |peer| if (peer + 1) % size == rank { waiting } else { 0 };
        let peers: Vec<_> = (0..size).map(|to| [to, 1, 1 << (to % 20), waited(to), 0]).collect();
        let args = json!({
            "rank": rank, "host": text, "began_ns": 0, "until_ns": 1_000_000, "waiting_ns": waiting,
            "clock_error_ns": 0, "events_left_out": 0, "exited": true,
            "death": (rank == 0).then_some(text), "sizes": [[0, 1, 0], [64, 1, u64::MAX]],
            "peers": peers, "added_later": 1,
        });
        lines += &format!(",{{\"name\":\"rankwire_rank\",\"ph\":\"M\",\"args\":{args}}}\n");
    }
    lines
}

fn folder_with(trace: &str) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("trace.json"), trace).unwrap();
    folder
}

#[test]
fn the_page_stands_alone_and_users_text_stays_text_at_any_size() {
    for size in [2, 9, 300] {
        let text = r#""></title><script src=//x>&"#;
        let folder = folder_with(&(trace(size, text) + r#",{"name":"rankwire_rank","ph":"#));
        report(folder.path()).lines();
        let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
        let escaped = "&quot;&gt;&lt;/title&gt;&lt;script src=//x&gt;&amp;";
        assert!(page.contains(&format!("The others wait for rank {} ({escaped})", size - 1)));
        let rest = page.replace(escaped, "");
        assert!(["<script", "src=", "href=", "url(", "NaN"].iter().all(|bad| !rest.contains(bad)));
        assert!(page.len() < 2 << 20, "{}", page.len());
    }
}

/// Three allreduces for which rank 1 is late, and then 1 MiB from rank 0 to rank 2.
#[test]
fn a_trace_from_the_first_release_is_read_whole() {
    let folder = folder_with(include_str!("traces/0.1.0.json"));
    let said = report(folder.path()).lines().join("\n");
    let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
    let verdict = "The others wait for rank 1 (node1). It computes for 602.1ms of 627.4ms, \
        which costs 2 ranks 580.3ms each.\nWrote ";
    assert!(said.starts_with(verdict), "{said}");
    for figure in [
        "<code>./steps</code>, started 2026-12-31T23:12:43Z",
        "<b>3</b>ranks on 1 host",
        "<b>65%</b>of it spent waiting",
        "<b>21</b>messages",
        "<b>1.0 MiB</b>of payload",
        "1.0 MiB to under 2.0 MiB",
    ] {
        assert!(page.contains(figure), "{figure} is not in {page}");
    }
}

#[test]
fn a_file_that_cannot_be_understood_is_refused_with_the_reason() {
    let good = trace(2, "a");
    for (trace, reason) in [
        (
            good.replace(r#""format":1"#, r#""format":2"#),
            "its format is 2, and this release reads 1",
        ),
        (good.replace(r#""ranks":2"#, r#""ranks":1"#), "line 2: a job of 1 ranks has no rank 1"),
        (good.replace(r#""ranks":2"#, r#""ranks":99999999999"#), "no job has 99999999999 ranks"),
        (good.replace("until_ns", "x"), "line 2: missing field `until_ns`"),
        (good.lines().next().unwrap().into(), "no rank has reported"),
        ("[]".into(), "not a trace"),
        (String::new(), "not a trace"),
    ] {
        report(folder_with(&trace).path()).assert_verdict(&[reason]);
    }
    report(tempdir().unwrap().path()).assert_verdict(&["there is none"]);
}
