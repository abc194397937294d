//! How both ends of a control connection prove the job's key without sending it.
//!
//! | from | bytes |
//! |---|---|
//! | caller | greeting: `rankwire`, version (`u32`, little-endian), nonce (16) |
//! | hub | its own greeting, and a proof over both greetings (32) |
//! | caller | a proof over both greetings (32) |
//!
//! This layout is the same in every version, so that a mismatch can be named.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::wire::VERSION;

const MAGIC: &[u8; 8] = b"rankwire";
const HUB: &str = "rankwire control hub";
const CALLER: &str = "rankwire control caller";

/// A hub that is crowded by strangers drops its oldest handshakes, so a caller tries a few times.
const ATTEMPTS: usize = 4;

type Greeting = [u8; 28];

fn greeting() -> io::Result<Greeting> {
    let mut greeting = Greeting::default();
    greeting[..8].copy_from_slice(MAGIC);
    greeting[8..12].copy_from_slice(&VERSION.to_le_bytes());
    getrandom::fill(&mut greeting[12..])?;
    Ok(greeting)
}

fn version(greeting: &Greeting) -> u32 {
    u32::from_le_bytes([greeting[8], greeting[9], greeting[10], greeting[11]])
}

/// Connects to the hub. Each step may take `patience`.
pub(crate) fn dial(hub: SocketAddr, key: &JobKey, patience: Duration) -> io::Result<TcpStream> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let dropped =
        |error: &io::Error| [BrokenPipe, ConnectionReset, UnexpectedEof].contains(&error.kind());
    for _ in 1..ATTEMPTS {
        match dial_once(hub, key, patience) {
            Err(error) if dropped(&error) => {}
            outcome => return outcome,
        }
    }
    dial_once(hub, key, patience)
}

fn dial_once(hub: SocketAddr, key: &JobKey, patience: Duration) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&hub, patience)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    let ours = greeting()?;
    stream.write_all(&ours)?;

    let (mut theirs, mut proof) = (Greeting::default(), [0; 32]);
    let answer = stream.read_exact(&mut theirs).and_then(|()| stream.read_exact(&mut proof));
    answer.map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "it does not answer"),
        _ => error,
    })?;
    let both = [ours, theirs].concat();
    if !key.verify(HUB, &both, &proof) {
        return Err(io::Error::other("it does not hold this job's key"));
    }
    if version(&theirs) != VERSION {
        return Err(io::Error::other(format!(
            "it speaks control version {} and this program version {VERSION}; \
             build both from one release of Rankwire",
            version(&theirs)
        )));
    }
    stream.write_all(&key.prove(CALLER, &both))?;
    Ok(stream)
}

/// The hub's side. An error means that the caller is a stranger.
pub(crate) async fn answer(stream: &mut tokio::net::TcpStream, key: &JobKey) -> io::Result<()> {
    let mut theirs = Greeting::default();
    stream.read_exact(&mut theirs[..MAGIC.len()]).await?;
    if !theirs.starts_with(MAGIC) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    stream.read_exact(&mut theirs[MAGIC.len()..]).await?;
    let ours = greeting()?;
    let both = [theirs, ours].concat();
    stream.write_all(&[&ours[..], &key.prove(HUB, &both)].concat()).await?;

    let mut proof = [0; 32];
    stream.read_exact(&mut proof).await?;
    if key.verify(CALLER, &both, &proof) && version(&theirs) == VERSION {
        Ok(())
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}
