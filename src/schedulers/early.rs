//! Turns a second run of rank 0's program into the hub, before its `main` begins.
//!
//! No other executable can be counted on to be installed, and a bare `fork` of a program with
//! threads, gigabytes or registered memory is neither safe nor cheap. So the loader calls
//! [`before_main`] in every program that can call `init`, and it returns at once in all but the hub.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, hint};

use super::{descriptors, hub_main};
use crate::system::{self, variables};

/// The number puts it before the program's own constructors.
#[used]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array.00101"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    if env::var_os(variables::SERVE_HUB).is_none() {
        return;
    }
    // Schedulers signal whole process groups, and the ranks may handle that and go on. The hub ends
    // when they do.
    use libc::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for signal in [SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // SAFETY: only the hub runs from here on, and the process ends without running exit hooks.
    unsafe { descriptors::close_inherited() };
    system::process::exit_now(hub_main::serve().is_err().into());
}

/// The command whose process runs [`hub_main::serve`]. It uses standard output for itself.
pub(super) fn hub_command() -> io::Result<Command> {
    let program = env::current_exe()?;
    let mut command = Command::new(&program);
    command.env(variables::SERVE_HUB, "1").stdout(Stdio::null());

    // Naming the static keeps it in a program that links Rankwire from an archive.
    let own_code = *hint::black_box(&BEFORE_MAIN) as usize;
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    if let Some(library) = file_at(&maps, own_code).filter(|&file| file != program) {
        // Rankwire is in a shared library, which a program such as Python loads only later. It goes
        // by descriptor, since LD_PRELOAD can't hold a path with spaces or colons.
        let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
        preload.push(" /proc/self/fd/1");
        command.env("LD_PRELOAD", preload).stdout(File::open(library)?);
        // AddressSanitizer would not start behind it.
        command.env("ASAN_OPTIONS", "verify_asan_link_order=0");
    }
    Ok(command)
}

/// The file that is mapped at an address. A line of `maps` is "START-END ... /PATH".
fn file_at(maps: &[u8], address: usize) -> Option<&Path> {
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let (start, end) = str::from_utf8(fields).ok()?.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|bound| usize::from_str_radix(bound, 16).ok());
        (start?..end?).contains(&address).then_some(Path::new(OsStr::from_bytes(path)))
    })
}
