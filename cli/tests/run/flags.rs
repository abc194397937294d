//! The flags of `rankwire run` that one host can show.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fs, thread};

use rankwire_test_support::process::*;
use rankwire_test_support::requires;
use rustix::process::{Pid, Signal};
use rustix::thread::{CpuSet, sched_getaffinity};

#[test]
fn the_size_is_given_in_mpiruns_spellings_or_by_the_slots() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"\xef\xbb\xbfLocalhost slots=2\r\n127.0.0.1\r\n").unwrap();
    let path = file.path().display();
    for options in [
        "-np 3",
        "--np=3",
        "-n3",
        "-x A=-np -bind-to none -tag-output -np 3 --",
        "-ppn 3",
        "-N 3 -H localhost:1,LOCALHOST",
        "-hosts localhost,localhost:2",
        &format!("-hostfile {path}"),
        &format!("-machinefile {path} -np 3"),
    ] {
        let finished = finish(&mut run(options, &words(&["printf", "%s %s\\n", "-np", "-ppn"])));
        let lines: Vec<_> = finished.lines().iter().map(|it| it.ends_with("-np -ppn")).collect();
        assert_eq!(lines, [true; 3], "{options}");
    }
}

#[test]
fn variables_are_set_or_passed_on_byte_for_byte() {
    let mut job = run("-n 1 -x A=old -x A=b=c -x EMPTY= -x RAW", &[]);
    job.args(script(r#"echo "$A ${EMPTY-unset}."; printf %s "$RAW" | od -An -tx1"#));
    let finished = finish(job.env("RAW", OsStr::from_bytes(b"\xff\n")));
    assert_eq!(finished.stdout, "b=c .\n ff 0a\n");
}

#[test]
fn ranks_are_bound_as_asked() {
    let set = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).take(2).collect();
    let list = cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let bound = |options: &str| {
        let mut job = command(&words(&["taskset", "-c", &list, *RANKWIRE, "run"]));
        finish(job.args(options.split(' ')).args(script("taskset -cp $$ | sed 's/.*: //'")))
    };
    let count = cpus.len();
    assert_eq!(bound("-n 2 --bind-to none").lines(), [&list; 2]);
    let mut each: Vec<_> = list.split(',').collect();
    each.sort_unstable();
    assert_eq!(bound(&format!("-n {count} --bind-to hwthread")).lines(), each);
    assert!(each.contains(&bound("-n 1 --bind-to HWTHREAD").lines()[0]));
    let all = format!("-n 1 --bind-to hwthread --cpus-per-rank {count}");
    assert_eq!(bound(&all).lines(), [&list]);
    bound("-n 2 --cpus-per-rank 2").assert_verdict(&["rank 0 (", "cannot be bound", "not 2 each"]);
}

#[test]
fn flags_that_cannot_be_honoured_are_refused_before_any_rank_starts() {
    for (options, cause) in [
        ("--tag-output", "say how many ranks"),
        ("--hosts localhost:0", "\"0\" is not a number of slots"),
        ("--hosts localhost,,localhost", "not a host's name"),
        ("--hosts localhost:99999999999", "from 1 to 4096 ranks"),
        ("--hostfile /dev/null", "/dev/null: it names no host"),
        ("-n 3 --ppn 2", "room for 2 ranks and not 3"),
        ("-n 1 -x NOT_SET_ANYWHERE", "write -x NOT_SET_ANYWHERE=VALUE"),
        ("-n 1 -x =1", "names no variable"),
        ("-n 1 -x RANKWIRE_RANK=4", "only the launcher may set RANKWIRE_RANK"),
        ("-n 1 --bind-to socket --cpus-per-rank 2", "goes with --bind-to core"),
        ("-n 2 --debug-rank 2", "no rank 2 to debug; choose from 0 to 1"),
        ("-n 1 --ports 9-8", "not a range of ports"),
        ("-n 1 --interface 10.0.0.0/40", "or a subnet"),
    ] {
        let finished = finish(&mut run(options, &words(&["echo", "started"])));
        finished.assert_verdict(&[cause]);
        assert_eq!((finished.status.code(), &*finished.stdout), (Some(2), ""), "{options}");
    }
}

#[test]
fn the_rank_to_debug_waits_for_gdb_and_may_stay_stopped_past_every_timeout() {
    let program = program(|| ready()?.shutdown().wait());
    if !requires("gdb", finish(&mut command(&script("gdb --version"))).status.success()) {
        return;
    }
    let timeouts = "-x RANKWIRE_START_TIMEOUT=200ms -x RANKWIRE_LIVENESS_TIMEOUT=200ms";
    let mut job = start(&mut run(&format!("-n 2 --debug-rank 1 {timeouts}"), &program));
    eventually("the rank asks for gdb", || job.errors().ends_with('\n'));
    let errors = job.errors();
    assert!(errors.starts_with("rank 1 waits for a debugger; on "), "{errors}");
    let pid = errors.trim_end().rsplit_once("run: gdb -p ").unwrap().1;
    thread::sleep(Duration::from_millis(600));
    assert!(fs::exists(format!("/proc/{pid}")).unwrap() && job.errors() == errors);

    // The rank is stopped as it exits, while its control connection is open.
    let mut gdb = command(&words(&["gdb", "--batch", "--nx", "--readnever", "-p", pid]));
    let steps = ["tbreak exit", "continue", "shell sleep 1", "continue"];
    let session = finish(gdb.args(steps.iter().flat_map(|step| ["-ex", step])));
    assert!(session.stdout.contains("exited normally"), "{session:?}");
    assert_eq!(job.finish().lines().len(), 2);
}

#[test]
fn a_rank_that_waits_for_a_debugger_behind_a_script_ends_with_its_launcher() {
    let program = program(|| ready().map(drop));
    let mut job = run("-n 1 --debug-rank 0", &script(r#""$@"; true"#));
    let mut job = start(job.arg("sh").args(&program));
    eventually("the rank asks for gdb", || job.errors().ends_with('\n'));
    let pid = job.errors().split_whitespace().last().unwrap().parse().unwrap();
    job.signal(Signal::KILL);
    job.finish();
    eventually("the rank ends", || is_gone(Pid::from_raw(pid).unwrap()));
}

#[test]
fn the_manual_lists_every_flag() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/launching.md"));
    let (page, help) = (page.unwrap(), finish(&mut run("-h", &[])).stdout);
    let is_flag = |word: &&str| word.starts_with("--") && *word != "--help";
    let flags: Vec<_> = help.split([' ', '\n', ',', ']']).filter(is_flag).collect();
    assert!(flags.len() > 10, "{help}");
    for flag in flags {
        assert!(page.contains(&format!("`{flag}")), "docs/launching.md lacks {flag}");
    }
}
