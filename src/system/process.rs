//! The process calls that have no safe wrapper, and signalling a process with its descendants.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_int;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use super::cores::Cpu;

/// Makes the child run on `cpus`, if any, and get `signal` when the thread that spawns it ends.
#[cfg(target_os = "linux")]
pub(crate) fn tie_to_parent(command: &mut Command, cpus: &[Cpu], signal: Signal) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};
    use rustix::thread::{CpuSet, sched_setaffinity};

    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    let (pinned, parent) = (!cpus.is_empty(), getpid());
    let prepare = move || {
        set_parent_process_death_signal(Some(signal))?;
        if getppid() != Some(parent) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        if pinned {
            sched_setaffinity(None, &set)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls. It takes no lock and
    // allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Other systems have neither call. Their ranks end when they lose the control channel.
#[cfg(not(target_os = "linux"))]
pub(crate) fn tie_to_parent(_: &mut Command, _: &[Cpu], _: Signal) {}

/// Signals our own unreaped children and all that descends from them, since a rank may be a script.
pub(crate) fn signal_trees(roots: impl IntoIterator<Item = u32>, signal: Signal) {
    let mut pending: Vec<_> = roots.into_iter().collect();
    let mut children = if pending.is_empty() { HashMap::new() } else { children_by_parent() };
    while let Some(pid) = pending.pop() {
        pending.extend(children.remove(&pid).unwrap_or_default());
        if let Some(pid) = pid.try_into().ok().and_then(Pid::from_raw) {
            // It may have just ended.
            let _ = kill_process(pid, signal);
        }
    }
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let family = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        // "pid (name) state parent ...", where the name may hold any byte.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some((stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?, pid))
    };
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for (parent, pid) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(family) {
        children.entry(parent).or_default().push(pid);
    }
    children
}

/// Ends the process without running exit hooks, which might wait for ever.
pub(crate) fn exit_now(code: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
