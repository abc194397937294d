//! Running commands under a deadline, and programs for them to launch.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio, Termination};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use rankwire::Communicator;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

/// The command that cargo has built with this test.
pub static RANKWIRE: LazyLock<&str> = LazyLock::new(|| {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("rankwire");
    assert!(path.exists(), "{path:?} is missing: run `cargo test --workspace`");
    path.into_os_string().into_string().unwrap().leak()
});

/// Makes `main` a program, and returns its command line. Call it first in a test: the program is
/// this executable, running the same test up to here.
pub fn program<T: Termination>(main: impl FnOnce() -> T) -> Vec<String> {
    if env::var_os("AS_PROGRAM").is_some() {
        process::exit(i32::from(main().report() != ExitCode::SUCCESS));
    }
    let (exe, thread) = (env::current_exe().unwrap(), thread::current());
    let words = ["env", "AS_PROGRAM=1", exe.to_str().unwrap(), thread.name().unwrap()];
    words.into_iter().chain(["--exact", "--nocapture", "--quiet"]).map(str::to_owned).collect()
}

pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

pub fn script(text: &str) -> Vec<String> {
    words(&["sh", "-c", text])
}

/// `rankwire run OPTIONS PROGRAM`.
pub fn run(options: &str, program: &[String]) -> Command {
    // A shell starts background jobs, such as a test run, with SIGINT ignored.
    let mut command = command(&words(&["env", "--default-signal=INT", *RANKWIRE, "run"]));
    command.args(options.split(' ')).args(program);
    command
}

/// A program for `program`: each rank says its process id, then waits for a message that never comes.
pub fn wait_for_ever() -> rankwire::Result<()> {
    let world = ready()?;
    world.recv::<u8>((world.rank() + 1) % world.size(), 0).wait().map(drop)
}

/// Joins, and prints a line for [`Running::pids`].
pub fn ready() -> rankwire::Result<Communicator> {
    let world = rankwire::init().wait()?;
    println!("pid {} {}", world.rank(), process::id());
    Ok(world)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(45);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_gone(pid: Pid) -> bool {
    // An orphan stays a zombie where the first process reaps nobody.
    fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid()))
        .map_or(true, |stat| stat.contains(") Z "))
}

/// A command in a process group of its own, which is killed if the test gives up on it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn start(command: &mut Command) -> Running {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).process_group(0);
    Running { child: command.spawn().unwrap(), stdout, stderr }
}

#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    start(command).finish()
}

fn read(file: &NamedTempFile) -> String {
    let mut bytes = Vec::new();
    File::open(file).unwrap().read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// What it has written to its errors so far.
    pub fn errors(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for a line `pid RANK PID` from each rank.
    #[track_caller]
    pub fn pids(&self, size: usize) -> Vec<Pid> {
        let mut pids = vec![None; size];
        eventually("every rank is ready", || {
            for line in read(&self.stdout).split_inclusive('\n') {
                if let ["pid", rank, pid, ""] = line.split([' ', '\n']).collect::<Vec<_>>()[..] {
                    pids[rank.parse::<usize>().unwrap()] = Pid::from_raw(pid.parse().unwrap());
                }
            }
            pids.iter().all(Option::is_some)
        });
        pids.into_iter().flatten().collect()
    }

    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        Finished {
            status: self.child.wait().unwrap(),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.wait();
            eprintln!("the command's errors:\n{}", read(&self.stderr));
        }
    }
}

impl Finished {
    /// The sorted lines of a command that succeeded, less the test runner's.
    #[track_caller]
    pub fn lines(&self) -> Vec<&str> {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.retain(|line| !["", "running 1 test"].contains(line));
        lines.sort_unstable();
        lines
    }

    /// Checks that the launcher failed, and gave one verdict that holds all of `parts`.
    #[track_caller]
    pub fn assert_verdict(&self, parts: &[&str]) {
        assert!(!self.status.success(), "{self:?}");
        let verdicts: Vec<_> =
            self.stderr.lines().filter(|line| line.starts_with("rankwire: ")).collect();
        let holds_all = |verdict: &str| parts.iter().all(|part| verdict.contains(part));
        assert!(matches!(verdicts[..], [verdict] if holds_all(verdict)), "{}", self.stderr);
    }
}
