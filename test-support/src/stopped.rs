//! Stopping a process for as long as a test needs it to be silent.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

/// A process that does nothing at all until this is dropped.
pub struct Stopped(Pid);

impl Stopped {
    /// One thread takes the signal. The others run on until that one has had a core, so this waits.
    pub fn new(process: u32) -> Self {
        let stopped = Self(Pid::from_raw(process as i32).unwrap());
        kill_process(stopped.0, Signal::STOP).unwrap();
        let deadline = Instant::now() + Duration::from_secs(45);
        while has_running_thread(process) {
            assert!(Instant::now() < deadline, "process {process} does not stop");
            thread::sleep(Duration::from_millis(1));
        }
        stopped
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // A failed test may have ended it.
        let _ = kill_process(self.0, Signal::CONT);
    }
}

fn has_running_thread(process: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("stat")).ok())
        .any(|stat| !stat.contains(") T "))
}
