//! Signalling a process together with its descendants, since a rank may be a script.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// What `/proc/PID/stat` says.
#[derive(Clone, Copy)]
struct Process {
    pid: Pid,
    parent: Option<Pid>,
    threads: u64,
    /// A bit for each signal that has a handler.
    caught: u64,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The second field is the name in brackets, which may hold any byte.
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let parent = Pid::from_raw(field(4)?.try_into().ok()?);
        Some(Self { pid, parent, threads: field(20)?, caught: field(34)? })
    }

    fn catches(&self, signal: Signal) -> bool {
        self.caught >> (signal.as_raw() - 1) & 1 == 1
    }
}

#[cfg(target_os = "linux")]
pub(crate) fn parent(pid: Pid) -> Option<Pid> {
    Process::read(pid)?.parent
}

/// Signals our own unreaped children and what descends from them. Among ranks, some are spared:
///
/// | signal | goes to |
/// |---|---|
/// | `SIGUSR1`, `SIGUSR2` | Those that catch it. It would kill the others. |
/// | `SIGTERM` | All but a script whose program catches it. The rank would end with the script. |
/// | Any other | All. |
pub(crate) fn signal(roots: impl IntoIterator<Item = u32>, signal: Signal, are_ranks: bool) {
    let roots = Vec::from_iter(roots.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)));
    let mut children = if roots.is_empty() { HashMap::new() } else { children_by_parent() };
    // Where there is no `/proc`, only the roots are known.
    let unknown = |pid| Process { pid, parent: None, threads: 0, caught: 0 };
    let root = |&pid: &Pid| (Process::read(pid).unwrap_or(unknown(pid)), None::<usize>);
    // Each with its parent's index, which is less than its own.
    let mut all = Vec::from_iter(roots.iter().map(root));
    let mut next = 0;
    while let Some(&(Process { pid, .. }, _)) = all.get(next) {
        all.extend(children.remove(&pid).into_iter().flatten().map(|child| (child, Some(next))));
        next += 1;
    }
    let mut is_above_catcher = vec![false; all.len()];
    for (index, (process, parent)) in all.iter().enumerate().rev() {
        if let Some(parent) = *parent {
            is_above_catcher[parent] |= is_above_catcher[index] || process.catches(signal);
        }
    }
    for ((process, _), is_above_catcher) in all.iter().zip(is_above_catcher) {
        // A process that has joined the job has threads.
        let is_script = is_above_catcher && process.threads == 1;
        let is_spared = match signal {
            Signal::USR1 | Signal::USR2 => true,
            Signal::TERM => is_script,
            _ => false,
        };
        if !(are_ranks && is_spared) || process.catches(signal) {
            // It may have just ended.
            let _ = kill_process(process.pid, signal);
        }
    }
}

fn children_by_parent() -> HashMap<Pid, Vec<Process>> {
    let read = |entry: fs::DirEntry| {
        Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?)
    };
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
        process.parent.into_iter().for_each(|it| children.entry(it).or_default().push(process));
    }
    children
}
