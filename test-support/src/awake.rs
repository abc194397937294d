//! Keeps every core from halting, with a thread that runs only when nothing else wants the core.
//!
//! The test link's shaper runs on the cores' timers, and a halted virtual core can wake milliseconds late. On a busy
//! hypervisor, 4 MiB between sleeping bare sockets took 50 to 60 ms instead of the wire's 35.

use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::thread::{CpuSet, gettid, sched_setaffinity};

use crate::output::{Result, output_of};

/// The threads end when this is dropped.
pub struct Awake {
    _wanted: Arc<()>,
}

pub fn keep_awake(cores: &[usize]) -> Result<Awake> {
    let wanted = Arc::new(());
    for &core in cores {
        let ((tell, told), wanted) = (mpsc::channel(), Arc::downgrade(&wanted));
        thread::spawn(move || {
            _ = tell.send(gettid());
            while wanted.strong_count() > 0 {
                thread::yield_now();
            }
        });
        let (thread, mut only) = (told.recv()?, CpuSet::new());
        only.set(core);
        sched_setaffinity(Some(thread), &only)?;
        output_of(Command::new("chrt").args([
            "--idle",
            "--pid",
            "0",
            &thread.as_raw_nonzero().to_string(),
        ]))?;
    }
    Ok(Awake { _wanted: wanted })
}
