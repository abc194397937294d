//! What travels on the control channel after the handshake.
//!
//! A frame is a little-endian `u32` length and that many bytes of postcard. Each reader states the
//! longest frame that it accepts.

use std::fmt;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rankwire_runtime::recovery::{Decision, Notice, RankSet, Setback, Snapshot, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::trace::Piece;
use crate::Rank;

/// Changes with the layout of anything here, of a rank's endpoint info, or of an agent's orders.
pub(crate) const VERSION: u32 = 3;

/// The longest frame other than [`Down::Endpoints`]. Endpoint info with 1024 CPUs is 2.2 KiB.
pub(crate) const MAX_FRAME: usize = 8 << 10;

/// The most characters in a cause. At four bytes each, they fill half a frame.
const MAX_TEXT: usize = 1000;

/// How long a rank must wait, with no message and next to no computing, to count as blocked.
pub(crate) const BLOCKED_AFTER: Duration = Duration::from_secs(5);

/// The first frame to the hub.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub role: Role,
    /// How long either end of this connection may stay silent.
    pub liveness: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Role {
    Rank { rank: Rank, size: usize, host: String },
    Agent { index: usize },
    Probe(Caller),
}

/// The connection that a liveness probe is sent for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Caller {
    Rank(Rank),
    Agent(usize),
}

/// Later frames to the hub.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Up {
    /// Answers [`Down::Beat`].
    Beat,
    /// This rank's endpoint info, and how long it will wait for that of the others.
    Endpoint {
        endpoint: Vec<u8>,
        timeout: Duration,
    },
    /// Asks for the table that [`Down::Gathered`] announced.
    Fetch,
    Leaving,
    Done,
    /// A thread panicked, which the rank may yet survive.
    Panicked(String),
    /// That panic has not aborted the process, and may be caught.
    Unwinding,
    /// The rank's `init` failed.
    Failed(String),
    /// Comes before the panic, the leaving or the exit that it may explain.
    Setback(Setback),
    Vote(Vote),
    /// The rank goes on without this one, whose death it knows of.
    Acknowledge(Rank),
    Evict(Rank),
    /// Answers the [`Down::Explain`] of this number.
    Snapshot(u64, Snapshot),
    /// Replaces the rank's last such report. `None` means that it makes progress again.
    Stalled(Option<Stall>),
    /// The program has called `exit` with a failure. Its exit handlers may yet leave the job.
    Failing {
        code: i32,
        reason: Option<String>,
    },
    /// The program has called `exit(0)` where it can't wait, and may end before it is done.
    Hurried,
    /// The process is exiting, with this status if it is known.
    Exiting(Option<i32>),
    /// From an agent: one of its processes is over.
    Ended {
        rank: Rank,
        end: End,
    },
    /// From an agent: it was sent this signal, as a scheduler sends one to every process of a step.
    Signalled(i32),
    /// Answers [`Down::Survey`]: whether each address in the agent's orders leads to the hub.
    Reaches(Vec<bool>),
    Trace(Piece),
}

impl From<Notice> for Up {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Vote(vote) => Self::Vote(vote),
            Notice::Acknowledge(rank) => Self::Acknowledge(rank),
            Notice::Evict(rank) => Self::Evict(rank),
        }
    }
}

/// What a rank is waiting for, while no message comes or goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub snapshot: Snapshot,
    /// It has done nothing else for a long time.
    pub is_blocked: bool,
}

/// Frames from the hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Down {
    Beat,
    Welcome {
        one_host: bool,
    },
    /// The job can't start, or not with this process.
    Refused(String),
    /// Every rank's endpoint info, as a packed [`Table`](super::table::Table).
    Endpoints(Vec<u8>),
    /// Comes in place of a long table, which the hub keeps until the next one.
    Gathered,
    Leaving(Rank),
    Done(Rank),
    /// Many of those two at once.
    Departures {
        leaving: RankSet,
        done: RankSet,
    },
    /// Some rank has acknowledged this one's death.
    Excused(Rank),
    Dead(Rank, String),
    Decision(Decision),
    /// Asks what the rank is waiting for.
    Explain(u64),
    /// Answers [`Up::Exiting`]: all that the rank sent has arrived.
    Farewell,
    /// To a traced rank: answer with this time of the hub's, and your own.
    AskTime(u64),
    /// The rank's enrolment in the trace is complete.
    Traced,
    /// To an agent: try all of the hub's addresses.
    Survey,
    /// To an agent: start the ranks, and send them to this address.
    Start(SocketAddr),
    /// To an agent: send this signal to all ranks but these.
    Signal(i32, RankSet),
}

/// How a process ended. It prints as the end of a sentence about a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Code(i32),
    Signal(i32),
    /// It never started, or can no longer be watched.
    Lost(String),
}

impl End {
    /// The status that a shell would report.
    pub fn exit_code(&self) -> u8 {
        let code = match *self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
            Self::Lost(_) => 1,
        };
        code.try_into().unwrap_or(1)
    }
}

impl From<io::Result<ExitStatus>> for End {
    fn from(status: io::Result<ExitStatus>) -> Self {
        match status {
            Ok(status) => match status.signal() {
                Some(signal) => Self::Signal(signal),
                None => Self::Code(status.code().unwrap_or(1)),
            },
            Err(error) => Self::Lost(format!("could not be waited for: {error}")),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {}", signal_name(*signal)),
            Self::Lost(cause) => f.write_str(cause),
        }
    }
}

pub(crate) fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}

/// Shortens a cause so that it fits a frame.
pub(crate) fn clip(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT) {
        text.replace_range(end.., "...");
    }
    text
}

/// Encodes one frame.
pub(crate) fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("plain data always encodes");
    let length = u32::try_from(bytes.len() - 4).expect("no frame comes near 4 GiB");
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads one frame of at most `limit` bytes, and no byte beyond it.
pub(crate) fn read_frame<T: DeserializeOwned>(mut input: impl Read, limit: usize) -> io::Result<T> {
    let mut header = [0; 4];
    input.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header, limit)?];
    input.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(malformed)
}

/// Like [`read_frame`], with the limit [`MAX_FRAME`]. Not cancel safe.
pub(crate) async fn read_frame_async<T: DeserializeOwned>(
    input: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let mut header = [0; 4];
    input.read_exact(&mut header).await?;
    let mut body = vec![0; body_length(header, MAX_FRAME)?];
    input.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(malformed)
}

fn body_length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        length if length <= limit => Ok(length),
        length => Err(malformed(format_args!("{length} bytes, over the limit of {limit}"))),
    }
}

/// Cuts a byte stream into frames, for a reader that may time out or be cancelled within one.
#[derive(Debug)]
pub(crate) struct Decoder {
    bytes: Vec<u8>,
    taken: usize,
    limit: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), taken: 0, limit }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next frame, if all of it has arrived.
    pub fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.bytes[self.taken..].split_first_chunk() else {
            return Ok(None);
        };
        let length = body_length(*header, self.limit)?;
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(malformed)?;
        self.taken += header.len() + length;
        if self.taken == self.bytes.len() {
            // Frees the buffer, which the one frame of all endpoints may have made large.
            *self = Self::new(self.limit);
        }
        Ok(Some(message))
    }
}

fn malformed(cause: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed control frame: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_being_cut_anywhere() {
        let sent = [Down::Beat, Down::Dead(3, "é".repeat(40)), Down::Endpoints(vec![7; 600])];
        let stream: Vec<u8> = sent.iter().flat_map(frame).collect();
        for step in 1..=stream.len() {
            let (mut decoder, mut got) = (Decoder::new(MAX_FRAME), Vec::<Down>::new());
            for piece in stream.chunks(step) {
                decoder.push(piece);
                got.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
            }
            assert_eq!(got, sent);
        }
    }

    #[test]
    fn an_overlong_frame_is_refused_at_its_header() {
        let mut decoder = Decoder::new(MAX_FRAME);
        decoder.push(&u32::MAX.to_le_bytes());
        assert!(decoder.pop::<Up>().unwrap_err().to_string().contains("over the limit"));
        let error = read_frame::<Up>(&u32::MAX.to_le_bytes()[..], MAX_FRAME).unwrap_err();
        assert!(error.to_string().contains("over the limit"));
    }

    #[test]
    fn reading_one_frame_leaves_what_follows_it() {
        let bytes = [&frame(&Down::Done(7))[..], b"input"].concat();
        let mut rest = &bytes[..];
        assert_eq!(read_frame::<Down>(&mut rest, MAX_FRAME).unwrap(), Down::Done(7));
        assert_eq!(rest, b"input");
    }

    #[test]
    fn a_length_inside_a_frame_cannot_claim_more_than_the_frame_holds() {
        let mut decoder = Decoder::new(MAX_FRAME);
        decoder.push(&frame(&(3_u8, u64::MAX >> 1)));
        assert!(decoder.pop::<Down>().is_err());
    }

    #[test]
    fn the_longest_cause_fits_a_frame() {
        let cause = clip("🦀".repeat(100_000));
        assert!(frame(&Down::Dead(usize::MAX, cause)).len() < MAX_FRAME);
    }
}
