//! Lets the ranks of one host read each other's memory where Yama forbids it.
//!
//! With `ptrace_scope` 1, Ubuntu's default, only a process's ancestors may read it. It can name one
//! more process, which counts with all its descendants. The least that covers a host's ranks is the
//! process that launched them. That also outlives them, as it must: the permission ends with it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use rustix::process::{PTracer, Pid, getppid, set_ptracer};

use super::{tree, variables};

/// What launchers give each rank. A script in front of the program has them too, and a launcher has
/// at most other values, from a launcher around it.
const MARKS: [&str; 8] = [
    variables::HUB,
    "PMI_FD",
    "PMI_RANK",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "TORCHELASTIC_RUN_ID",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
];

/// Does nothing under another scope, or if no launcher started this process.
pub(crate) fn admit_fellow_ranks() {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    if scope.is_ok_and(|scope| scope.trim() == "1") {
        let marks = MARKS.into_iter().filter_map(|name| {
            Some(OsString::from_iter([name.into(), "=".into(), env::var_os(name)?]))
        });
        let launcher = getppid().and_then(|parent| launcher(parent, &Vec::from_iter(marks)));
        if launcher.is_none_or(|pid| set_ptracer(PTracer::ProcessID(pid)).is_err()) {
            tracing::debug!("Yama keeps this host's other ranks from reading this one's memory");
        }
    }
}

/// The first of `pid` and its ancestors whose environment lacks one of `marks`.
fn launcher(mut pid: Pid, marks: &[OsString]) -> Option<Pid> {
    let read = |pid: Pid, file| fs::read(format!("/proc/{}/{file}", pid.as_raw_pid()));
    marks.first()?;
    // Slurm's daemon is root's, so its environment can't be read.
    while read(pid, "environ").is_ok_and(|all| {
        marks.iter().all(|mark| all.split(|&byte| byte == 0).any(|it| it == mark.as_bytes()))
    }) {
        pid = tree::parent(pid)?;
    }
    // These adopt orphans, and all of the user's processes descend from them.
    let is_init = read(pid, "comm").is_ok_and(|name| matches!(&*name, b"init\n" | b"systemd\n"));
    (!is_init).then_some(pid)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_launcher_is_found_behind_scripts_and_inside_another_launcher() {
        let rank = "sh -c 'echo $$; read -r _'; :";
        let mut inner = Command::new("sh");
        inner.args(["-c", r#"PMI_RANK=1 sh -c "$0"; :"#, rank]).env("PMI_RANK", "0");
        let mut inner = inner.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(inner.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let rank = Pid::from_raw(line.parse().unwrap()).unwrap();
        assert_eq!(launcher(rank, &["PMI_RANK=1".into()]), Some(Pid::from_child(&inner)));
        assert_eq!(launcher(rank, &[]), None);
        inner.wait().unwrap();
    }
}
