//! Ranks' input and output.

use std::io::{Seek, Write};

use rankwire_test_support::process::*;
use rustix::process::{Signal, kill_process};

#[test]
fn long_and_unfinished_lines_stay_whole() {
    let writer = r#"for line in 1 2 3; do head -c 300000 /dev/zero | tr '\0' $RANKWIRE_RANK; sleep 0.05; [ $line = 3 ] || echo; done"#;
    let finished = finish(&mut run("-n 4", &script(writer)));
    let expected: Vec<_> = (0..12).map(|line| (line / 3).to_string().repeat(300_000)).collect();
    assert!(finished.lines() == expected, "lines were mixed or cut");
}

#[test]
fn tags_begin_every_line_of_output_and_of_errors() {
    let writer = r"printf 'one\n\ntw'; sleep 0.1; echo o; echo bad >&2; printf end";
    let finished = finish(&mut run("-n 2 --tag-output", &script(writer)));
    let expected = [0, 1].map(|rank| ["", "end", "one", "two"].map(|it| format!("[{rank}] {it}")));
    assert_eq!(finished.lines(), expected.concat());
    assert!(["[0] bad\n[1] bad\n", "[1] bad\n[0] bad\n"].contains(&&*finished.stderr));

    // This line is passed on in two pieces.
    let finished = finish(&mut run("-n 1 --tag-output", &script("head -c 17000000 /dev/zero")));
    assert!(finished.stdout == format!("[0] {}", "\0".repeat(17_000_000)));
}

#[test]
fn rank_zero_gets_all_of_the_input_and_its_output_is_unchanged() {
    let text = "0123456789\n".repeat(500_000) + "no newline";
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(text.as_bytes()).unwrap();
    input.rewind().unwrap();
    let finished = finish(run("-n 3", &words(&["cat"])).stdin(input));
    assert!(finished.status.success() && finished.stdout == text);
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    for (line, cause) in [
        (r#""$0" run -n 2 echo text > /dev/full"#, "No space left"),
        (r#"set -o pipefail; "$0" run -n 2 yes | head -1"#, "Broken pipe"),
    ] {
        let finished = finish(&mut command(&words(&["bash", "-c", line, *RANKWIRE])));
        finished.assert_verdict(&["cannot write the job's output", cause]);
    }
}

#[test]
fn a_stalled_reader_costs_no_output_and_no_heartbeat() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        (0..3000).for_each(|_| println!("{}", "x".repeat(1000)));
        world.shutdown().wait()
    });
    let line = r#"set -o pipefail; "$@" | { sleep 3; grep -c xxx; }"#;
    let mut job = command(&words(&["bash", "-c", line, "bash", *RANKWIRE, "run", "-n", "2"]));
    assert_eq!(finish(job.args(&program).env("RANKWIRE_LIVENESS_TIMEOUT", "2s")).lines(), ["6000"]);
}

#[test]
fn a_background_process_does_not_hold_the_job_open() {
    let mut job = start(&mut run("-n 1", &script("sleep 100 & echo pid 0 $!")));
    assert!(job.finish().status.success());
    kill_process(job.pids(1)[0], Signal::KILL).unwrap();
}
