//! Reads frames from an async connection, and gives up on a silent one.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time;

use super::BEATS;
use super::encrypted::ReadHalf;
use super::heartbeat::Heartbeat;
use super::wire::{Decoder, MAX_FRAME};
use crate::system::limits::MAX_TIMEOUT;

pub(crate) struct Reader {
    stream: ReadHalf,
    decoder: Decoder,
    pub liveness: Duration,
    pub heartbeat: Heartbeat,
}

impl Reader {
    pub fn new(stream: ReadHalf, liveness: Duration) -> Self {
        Self { stream, decoder: Decoder::new(MAX_FRAME), liveness, heartbeat: Heartbeat::default() }
    }

    pub fn interval(&self) -> Duration {
        (self.liveness / BEATS).clamp(Duration::from_millis(1), MAX_TIMEOUT)
    }

    /// Cancel safe. Silence is `TimedOut`, and a hang-up `UnexpectedEof`.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut space = [0; 512];
        loop {
            if let Some(message) = self.decoder.pop()? {
                return Ok(message);
            }
            match time::timeout(self.interval(), self.stream.read(&mut space)).await {
                Ok(Ok(0)) => return Err(hung_up()),
                Ok(count) => {
                    self.decoder.push(&space[..count?]);
                    self.heartbeat.heard();
                }
                Err(_) if self.heartbeat.count_silence() => {}
                Err(_) => return Err(silence(self.liveness)),
            }
        }
    }
}

pub(crate) fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed")
}

pub(crate) fn silence(liveness: Duration) -> io::Error {
    let liveness = humantime::format_duration(liveness);
    let cause = format!("no heartbeat for {liveness} (RANKWIRE_LIVENESS_TIMEOUT)");
    io::Error::new(io::ErrorKind::TimedOut, cause)
}
