//! Passes this process's input on to a rank 0 on another host.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

/// How often a job in the background looks whether the terminal has become its own.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// Returns when the input ends or nobody reads `feed`, and takes no input after that.
///
/// The thread must block `SIGTTIN`. Reading the terminal from the background then fails, where it
/// would stop the whole job, whether or not rank 0 wants any input.
pub(super) fn forward(mut feed: PipeWriter) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut space = vec![0; 64 << 10];
    loop {
        let mut ends = [PollFd::new(&input, PollFlags::IN), PollFd::new(&feed, PollFlags::empty())];
        retry_on_intr(|| poll(&mut ends, None))?;
        if !ends[1].revents().is_empty() {
            return Ok(());
        }
        match input.read(&mut space) {
            Ok(0) => return Ok(()),
            Ok(count) => feed.write_all(&space[..count])?,
            Err(error)
                if Errno::from_io_error(&error) == Some(Errno::IO) && input.is_terminal() =>
            {
                thread::sleep(BACKGROUND_PAUSE);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}
