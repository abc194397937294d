//! Jobs that reach their hosts through a real `sshd`, with keys and settings of the test's own.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;
use rankwire_test_support::requires;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::describe;
use crate::networks::show_address;

const SSHD: &str = "/usr/sbin/sshd";

/// A cluster whose second and third hosts, `two` and `three`, run `sshd`.
struct Site {
    cluster: Cluster,
    /// Also the home directory on those hosts.
    folder: TempDir,
}

impl Site {
    /// `mounts` runs on each of those hosts, and changes only what its logins see.
    fn up(mounts: &str) -> Option<Self> {
        requires("openssh-server", Path::new(SSHD).exists()).then_some(())?;
        let site =
            Self { cluster: Cluster::up(Topology::unshaped(3))?, folder: TempDir::new().unwrap() };
        let home = site.folder.path().display();
        let server = format!(
            "HostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\nStrictModes no\nPidFile none\n\
             PasswordAuthentication no\nSetEnv HOME={home}\n"
        );
        let client = format!(
            "IdentityFile {home}/key\nIdentityAgent none\nUserKnownHostsFile {home}/known\n\
             BatchMode yes\nKexAlgorithms curve25519-sha256\n\
             Host two\nHostName 10.77.0.2\nHost three\nHostName 10.77.0.3\n"
        );
        fs::write(site.path("server"), server).unwrap();
        fs::write(site.path("client"), client).unwrap();
        let keys = "ssh-keygen -qt ed25519 -N '' -f key && echo \"* $(cat key.pub)\" >known";
        finish(command(&script(keys)).current_dir(&site.folder)).lines();
        let daemon = format!(
            "mount -t tmpfs run /run; mkdir /run/sshd; {mounts}\n{SSHD} -f {home}/server
             until ss -Hltn | grep -q :22; do sleep 0.01; done"
        );
        let daemon = shlex::try_join(["unshare", "--mount", "sh", "-ec", &daemon]).unwrap();
        site.cluster.configure(&[2, 3], &daemon);
        Some(site)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, options: &str) -> Command {
        self.cluster.launch(&format!("ssh -F {}", self.path("client").display()), options)
    }
}

#[test]
fn a_hostfile_places_ranks_though_each_name_is_127_0_1_1_on_its_own_host() {
    let program = program(describe);
    let names = "echo \"127.0.1.1 $(hostname)\" >/run/hosts; mount --bind /run/hosts /etc/hosts
                 getent hosts $(hostname) | grep -q ^127.0.1.1";
    let Some(site) = Site::up(names) else { return };
    let file = site.path("hosts");
    fs::write(&file, "\u{feff}# racks\r\ntwo\tSLOTS=2\r\n\r\nHOST1\r\nthree:1 user=root\r\n")
        .unwrap();
    let finished = finish(site.run("--tag-output --hostfile").arg(&file).args(&program));
    let mut lines = finished.lines();
    lines.retain(|line| line.contains("host"));
    assert_eq!(
        lines,
        [
            "[0] 0 host2 shm tcp tcp",
            "[1] 1 host2 shm tcp tcp",
            "[2] 2 host1 tcp tcp tcp",
            "[3] 3 host3 tcp tcp tcp"
        ]
    );
}

#[test]
fn arguments_variables_and_input_arrive_as_typed() {
    let Some(site) = Site::up("") else { return };
    let awkward = "a  b\n$(id)`id`;'\"\\*!#~";
    let report = r#"printf '[%s]\n' "$@" "$SET" "${KEPT_BACK-unset}"; printf %s "$RAW" | od -An -tx1; wc -c"#;
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(&vec![b'~'; 3_000_000]).unwrap();
    input.rewind().unwrap();
    let mut job = site.run("--hosts two -x RAW -x");
    job.arg(format!("SET={awkward}")).args(["sh", "-c", report, "sh", awkward, ""]).stdin(input);
    let finished = finish(job.env("RAW", OsStr::from_bytes(b"\xff=\n")).env("KEPT_BACK", "1"));
    let expected = format!("[{awkward}]\n[]\n[{awkward}]\n[unset]\n ff 3d 0a\n3000000\n");
    assert_eq!((finished.stdout, &*finished.stderr), (expected, ""));
}

#[test]
fn hosts_that_are_named_by_ipv6_addresses_talk_over_ipv6() {
    let program = program(show_address);
    let Some(site) = Site::up("") else { return };
    site.cluster.configure(&[1, 2, 3], "ip addr add fd77::$n/64 dev eth0 nodad");
    let finished = finish(site.run("--hosts fd77::1,[fd77::2]:2,root@fd77::3").args(&program));
    assert_eq!(finished.lines(), ["[fd77::1]", "[fd77::2]", "[fd77::2]", "[fd77::3]"]);
}

#[test]
fn hosts_with_no_shared_disk_get_copies_and_keep_none() {
    // The program is this executable itself, without the `env` that comes before it.
    let program = &program(describe)[2..];
    let build = Path::new(*RANKWIRE).parent().unwrap().to_str().unwrap();
    let hide = shlex::try_join(["mount", "-t", "tmpfs", "empty", build]).unwrap();
    let Some(site) = Site::up(&hide) else { return };
    let scratch = site.path("it's $HOME");
    fs::create_dir(&scratch).unwrap();
    let job = |options: &str| {
        let mut job = site.run(options);
        job.args(["-x", "AS_PROGRAM=1", "-x", "TMPDIR"]).env("TMPDIR", &scratch);
        job.current_dir(Path::new(&program[0]).parent().unwrap());
        job
    };
    let is_clean = || fs::read_dir(&scratch).unwrap().count() == 0;

    let finished = finish(job("--hosts host1,two").args(program));
    finished.assert_verdict(&["cannot start ranks on two", "status 127", "--copy"]);
    let finished = finish(job("--hosts host1,two --copy").args(program));
    assert_eq!(finished.lines(), ["0 host1 tcp", "1 host2 tcp"]);
    assert!(is_clean());

    // A program from PATH, a directory that the host lacks, and input that follows the copies.
    let report = script(r#"readlink /proc/$$/exe | grep -cF "$TMPDIR"; pwd; wc -c"#);
    let input = fs::File::open(site.path("key.pub")).unwrap();
    let length = input.metadata().unwrap().len();
    let finished = finish(job("--hosts three --copy").args(report).stdin(input));
    assert_eq!(finished.stdout, format!("1\n/root\n{length}\n"), "{finished:?}");

    let mut killed = start(job("--hosts two --copy").args(script("echo pid 0 $$; exec sleep 100")));
    let pid = killed.pids(1)[0];
    assert!(!is_clean());
    killed.signal(Signal::KILL);
    killed.finish();
    eventually("the rank and the copies are gone", || is_gone(pid) && is_clean());

    finish(job("--hosts two --copy").arg("./absent")).assert_verdict(&["cannot copy \"./absent\""]);
}

#[test]
fn an_interrupted_or_killed_launcher_leaves_no_rank_behind_ssh() {
    let Some(site) = Site::up("") else { return };
    for signal in [Signal::TERM, Signal::KILL] {
        let sleeper = script("sleep 100 & echo pid $RANKWIRE_RANK $!; wait");
        let mut job = start(site.run("--hosts two,three").args(sleeper));
        let pids = job.pids(2);
        job.signal(signal);
        assert!(!job.finish().status.success());
        eventually("the ranks' children end", || pids.iter().copied().all(is_gone));
    }
}

#[test]
fn a_login_that_is_refused_is_reported_in_the_words_of_ssh() {
    let Some(site) = Site::up("") else { return };
    let finished = finish(site.run("--hosts two,no-such-user@three").args(["echo", "started"]));
    finished.assert_verdict(&["cannot start ranks on no-such-user@three", "status 255"]);
    assert!(finished.stderr.contains("Permission denied") && finished.stdout.is_empty());
}
