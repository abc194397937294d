//! Carries children's output to this process's own in whole lines, or keeps it for a test.
//!
//! One thread does all the writing, so a reader that stalls holds up the ranks that print and never
//! the control channel.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rankwire_runtime::recovery::RankSet;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::system::sleep_until;

/// Beyond this, a line is passed on in pieces, and of kept output only the end stays.
const MAX_HELD: usize = 16 << 20;

/// What a pipe holds by default, and so the most that one read gives.
const READ: usize = 64 << 10;

/// On a terminal, an unfinished line such as a prompt or a progress bar is shown after this long.
const PROMPT: Duration = Duration::from_millis(100);

/// A child's descendants may hold its pipes for ever. After it ends, they are read for this long,
/// and then only for what is already there: at most 1 MiB, the largest pipe that a user can make.
const LINGER: (Duration, usize) = (Duration::from_millis(250), 1 << 20);

/// A child's id, and 0 for its output or 1 for its errors.
pub(crate) type Origin = (usize, usize);

/// Whole lines, unless one is too long or has waited too long.
struct Piece {
    origin: Origin,
    tagged: bool,
    text: Vec<u8>,
}

pub(super) struct Output {
    /// The children whose lines begin with their id. A remote shell's lines are tagged by its agent.
    pub tagged: RankSet,
    /// `None` if the output is kept.
    writer: Option<mpsc::Sender<Piece>>,
    /// Closes when the writer has finished.
    faults: mpsc::UnboundedReceiver<io::Error>,
    pumps: JoinSet<(Origin, Vec<u8>)>,
}

impl Output {
    pub fn kept() -> Self {
        Self {
            tagged: RankSet::default(),
            writer: None,
            faults: mpsc::unbounded_channel().1,
            pumps: JoinSet::new(),
        }
    }

    pub fn forwarded() -> io::Result<Self> {
        let (writer, pieces) = mpsc::channel(16);
        let (report, faults) = mpsc::unbounded_channel();
        // Copies of the descriptors, since the program may hold the standard library's locks.
        let start = || {
            let files = [
                io::stdout().as_fd().try_clone_to_owned()?,
                io::stderr().as_fd().try_clone_to_owned()?,
            ];
            let write = move || write_all(files.map(File::from), pieces, &report);
            thread::Builder::new().name("rankwire-output".into()).spawn(write)
        };
        start().map_err(|error| io::Error::other(format!("cannot forward output: {error}")))?;
        Ok(Self { tagged: RankSet::default(), writer: Some(writer), faults, pumps: JoinSet::new() })
    }

    /// Takes over a child's pipes. Drop the result when the child has ended.
    pub fn collect(&mut self, id: usize, child: &mut Child) -> watch::Sender<()> {
        let running = watch::Sender::new(());
        let pump = |stream, prompts| Pump {
            origin: (id, stream),
            tagged: self.tagged.contains(id),
            writer: self.writer.clone(),
            prompts,
            running: running.subscribe(),
        };
        if let Some(pipe) = child.stdout.take() {
            self.pumps.spawn(pump(0, io::stdout().is_terminal()).run(pipe));
        }
        if let Some(pipe) = child.stderr.take() {
            self.pumps.spawn(pump(1, io::stderr().is_terminal()).run(pipe));
        }
        running
    }

    /// Adds the launcher's own lines to the errors, without waiting for room.
    pub fn say(&mut self, lines: String) {
        let (Some(writer), origin) = (self.writer.clone(), (usize::MAX, 1)) else { return };
        self.pumps.spawn(async move {
            let _ = writer.send(Piece { origin, tagged: false, text: lines.into() }).await;
            (origin, Vec::new())
        });
    }

    /// Completes when output can't be written. Cancel safe.
    pub async fn fault(&mut self) -> io::Error {
        match self.faults.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Waits until all is written, and returns what was kept.
    pub async fn finish(mut self) -> io::Result<HashMap<Origin, Vec<u8>>> {
        self.writer = None;
        let kept = self.pumps.join_all().await.into_iter().collect();
        let mut outcome = Ok(kept);
        while let Some(error) = self.faults.recv().await {
            outcome = Err(error);
        }
        outcome
    }
}

/// Reads one pipe.
struct Pump {
    origin: Origin,
    tagged: bool,
    writer: Option<mpsc::Sender<Piece>>,
    prompts: bool,
    running: watch::Receiver<()>,
}

impl Pump {
    async fn run(mut self, mut pipe: impl AsyncRead + Unpin) -> (Origin, Vec<u8>) {
        let mut held = Vec::new();
        let (mut show_at, mut give_up_at) = (None, None);
        let mut overtime = 0;
        while overtime <= LINGER.1 {
            let seen = held.len();
            held.reserve(READ);
            let ready = tokio::select! {
                biased;
                _ = self.running.changed(), if give_up_at.is_none() => {
                    give_up_at = Some(Instant::now() + LINGER.0);
                    continue;
                }
                () = sleep_until(show_at) => seen,
                read = pipe.read_buf(&mut held) => {
                    let Ok(count @ 1..) = read else { break };
                    if give_up_at.is_some_and(|when| when <= Instant::now()) {
                        overtime += count;
                    }
                    match held[seen..].iter().rposition(|&byte| byte == b'\n') {
                        Some(end) => seen + end + 1,
                        None if held.len() >= MAX_HELD => held.len(),
                        None => 0,
                    }
                }
                () = sleep_until(give_up_at) => break,
            };
            if self.writer.is_none() {
                if held.len() > 2 * MAX_HELD {
                    held.drain(..held.len() - MAX_HELD);
                }
                continue;
            }
            if ready > 0 {
                let rest = held.split_off(ready);
                self.forward(mem::replace(&mut held, rest)).await;
                show_at = None;
            }
            if self.prompts && !held.is_empty() {
                show_at.get_or_insert_with(|| Instant::now() + PROMPT);
            }
        }
        if self.writer.is_some() && !held.is_empty() {
            self.forward(mem::take(&mut held)).await;
        }
        (self.origin, held)
    }

    async fn forward(&self, text: Vec<u8>) {
        if let Some(writer) = &self.writer {
            // The writer outlives every pump.
            let _ = writer.send(Piece { origin: self.origin, tagged: self.tagged, text }).await;
        }
    }
}

/// The writer's thread. A newline is added only where two children's text would share a line.
fn write_all(
    files: [File; 2],
    mut pieces: mpsc::Receiver<Piece>,
    faults: &mpsc::UnboundedSender<io::Error>,
) {
    let [first, second] =
        files.each_ref().map(|file| file.metadata().map(|it| (it.dev(), it.ino())).ok());
    let mut files = files.map(|file| Some(BlockingWriter(file)));
    let mut unfinished: [Option<Origin>; 2] = [None; 2];
    let errors_place = usize::from(first != second);
    while let Some(Piece { origin: origin @ (id, stream), tagged, text: mut piece }) =
        pieces.blocking_recv()
    {
        let ends_line = piece.ends_with(b"\n");
        let earlier =
            mem::replace(&mut unfinished[stream * errors_place], (!ends_line).then_some(origin));
        if tagged {
            piece = tag_lines(&piece, id, earlier == Some(origin));
        }
        if earlier.is_some_and(|earlier| earlier != origin) {
            piece.insert(0, b'\n');
        }
        if let Some(Err(error)) = files[stream].as_mut().map(|file| file.write_all(&piece)) {
            files[stream] = None;
            let _ = faults.send(error);
        }
    }
    // The launcher's own verdict starts on a fresh line.
    if let (Some((_, 1)), Some(file)) = (unfinished[errors_place], &mut files[1]) {
        let _ = file.write_all(b"\n");
    }
}

/// `continues` says that the first line was begun by an earlier piece.
fn tag_lines(text: &[u8], id: usize, continues: bool) -> Vec<u8> {
    let (tag, mut tagged) = (format!("[{id}] "), Vec::with_capacity(text.len()));
    for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
        if index > 0 || !continues {
            tagged.extend_from_slice(tag.as_bytes());
        }
        tagged.extend_from_slice(line);
    }
    tagged
}

/// Writes to a descriptor that another process may have made non-blocking.
struct BlockingWriter(File);

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                outcome => return outcome,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
