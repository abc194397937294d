//! Connecting to a port that the whole job calls at once.
//!
//! A full accept queue drops SYNs, and `somaxconn` may be 128. The kernel sends them again after 1, 3
//! and 7 s, all at the same moment, so each wave would get only one queue's worth through. Callers
//! therefore give an attempt up early, at a random time, and start another.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// Hundreds of round trips on a cluster.
const SHORTEST: Duration = Duration::from_millis(50);
/// More than a round trip around the world.
const LONGEST: Duration = Duration::from_millis(800);

/// How long each attempt may take: from one to two times a base that doubles.
fn attempts() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(SHORTEST), |&base| Some(LONGEST.min(2 * base)))
        .map(|base| base + base * (getrandom::u32().unwrap_or(0) % 1024) / 1024)
}

pub(crate) fn connect(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let start = Instant::now();
    let cut = |attempt: Duration| attempt.min(timeout.saturating_sub(start.elapsed()));
    let is_final = |outcome: &io::Result<_>| {
        !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
    };
    let attempts = attempts().map(cut).take_while(|attempt| !attempt.is_zero());
    let mut outcomes = attempts.map(|attempt| TcpStream::connect_timeout(&address, attempt));
    outcomes.find(is_final).unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
}

/// The caller sets the time limit.
pub(crate) async fn connect_async(address: SocketAddr) -> io::Result<tokio::net::TcpStream> {
    for attempt in attempts() {
        let connect = tokio::net::TcpStream::connect(address);
        if let Ok(outcome) = tokio::time::timeout(attempt, connect).await {
            return outcome;
        }
    }
    unreachable!("the attempts never end")
}
