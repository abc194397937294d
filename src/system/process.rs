//! The process calls that have no safe wrapper, and signalling a process with its descendants.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_int;
use std::fs;
use std::sync::OnceLock;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use super::cores::Cpu;

/// Makes the child run on `cpus`, if any, and get `signal` when the thread that spawns it ends.
#[cfg(target_os = "linux")]
pub(crate) fn tether(command: &mut Command, cpus: &[Cpu], signal: Signal) {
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
pub(crate) fn tether(_: &mut Command, _: &[Cpu], _: Signal) {}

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

/// Whether this process ignores a signal, as under `nohup`.
pub(crate) fn ignores(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends the process without running exit hooks, which might wait for ever.
pub(crate) fn exit_now(code: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

type ExitHook = Box<dyn Fn(Option<i32>) + Send + Sync>;

static EXIT_HOOK: OnceLock<ExitHook> = OnceLock::new();

/// Runs `hook` when the process exits, with its status where the C library gives it. A process has
/// one hook. Returns whether it was registered.
pub(crate) fn at_exit(hook: impl Fn(Option<i32>) + Send + Sync + 'static) -> bool {
    EXIT_HOOK.set(Box::new(hook)).is_ok() && register() == 0
}

fn run_exit_hook(status: Option<i32>) {
    if let Some(hook) = EXIT_HOOK.get() {
        hook(status);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn register() -> c_int {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        run_exit_hook(Some(status & 0xff));
    }
    // SAFETY: the declaration is glibc's, and the function ignores its argument.
    unsafe { on_exit(exiting, std::ptr::null_mut()) }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn register() -> c_int {
    extern "C" fn exiting() {
        run_exit_hook(None);
    }
    // SAFETY: the function is safe to call at any time.
    unsafe { libc::atexit(exiting) }
}
