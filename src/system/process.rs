//! The process calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::c_int;

use rustix::process::Signal;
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

/// Whether the other end of a Unix socket belongs to this user.
#[cfg(target_os = "linux")]
pub(crate) fn is_same_user(socket: std::os::fd::BorrowedFd<'_>) -> bool {
    use std::os::fd::AsRawFd;

    // Not through rustix, whose type can't hold the id zero that a hidden process has.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (socket.as_raw_fd(), std::ptr::from_mut(&mut peer).cast());
    // SAFETY: `place` has room for the `len` bytes that the kernel may write.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) };
    status == 0 && peer.uid == rustix::process::geteuid().as_raw()
}

/// Ends the process without running exit hooks, which might wait for ever.
pub(crate) fn exit_now(code: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
