//! How both ends of a control connection prove the job's key without sending it, and agree on fresh
//! keys for all that follows. It is the Noise protocol's `NNpsk0`.
//!
//! | from | bytes |
//! |---|---|
//! | caller | greeting: `rankwire` and the version (`u32`, little-endian); the first Noise message (48) |
//! | hub | its own greeting; the second Noise message (48), or zeros if it refuses |
//! | caller | an empty record, which shows that the first message was no replay |
//!
//! This layout is the same in every version, so that a mismatch can be named.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use snow::{Builder, HandshakeState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::backoff;
use super::encrypted::{EMPTY_RECORD, Session, Stream};
use super::wire::VERSION;

const MAGIC: &[u8; 8] = b"rankwire";
const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";

/// A hub with too many pending connections drops the oldest, so a caller tries a few times.
const ATTEMPTS: usize = 4;

const GREETING: usize = MAGIC.len() + size_of::<u32>();

/// A greeting and a Noise message.
type Opening = [u8; GREETING + 48];

fn greeting() -> Opening {
    let mut opening = [0; size_of::<Opening>()];
    opening[..MAGIC.len()].copy_from_slice(MAGIC);
    opening[MAGIC.len()..GREETING].copy_from_slice(&VERSION.to_le_bytes());
    opening
}

fn version(opening: &Opening) -> u32 {
    u32::from_le_bytes([opening[8], opening[9], opening[10], opening[11]])
}

/// The greeting is the prologue, so two versions never agree on keys.
fn begin(key: &JobKey, is_caller: bool) -> Result<HandshakeState, snow::Error> {
    let (secret, greeting) = (key.prove("rankwire control channel", &[]), greeting());
    let builder =
        Builder::new(PROTOCOL.parse()?).psk(0, &secret)?.prologue(&greeting[..GREETING])?;
    if is_caller { builder.build_initiator() } else { builder.build_responder() }
}

fn call(key: &JobKey) -> Result<(Opening, HandshakeState), snow::Error> {
    let (mut ours, mut noise) = (greeting(), begin(key, true)?);
    noise.write_message(&[], &mut ours[GREETING..])?;
    Ok((ours, noise))
}

fn respond(key: &JobKey, theirs: &Opening) -> Result<(Opening, Session), snow::Error> {
    let (mut ours, mut noise) = (greeting(), begin(key, false)?);
    noise.read_message(&theirs[GREETING..], &mut [])?;
    noise.write_message(&[], &mut ours[GREETING..])?;
    Ok((ours, Session::new(noise.into_stateless_transport_mode()?)))
}

fn conclude(mut noise: HandshakeState, theirs: &Opening) -> io::Result<Session> {
    if theirs.starts_with(MAGIC) && version(theirs) != VERSION {
        return Err(io::Error::other(format!(
            "it speaks control version {} and this program version {VERSION}; \
             build both from one release of Rankwire",
            version(theirs)
        )));
    }
    (noise.read_message(&theirs[GREETING..], &mut []))
        .and_then(|_| noise.into_stateless_transport_mode())
        .map(Session::new)
        .map_err(|_| io::Error::other("it does not hold this job's key"))
}

/// Connects to the hub. Each step may take `timeout`.
pub(crate) fn dial(hub: SocketAddr, key: &JobKey, timeout: Duration) -> io::Result<Stream> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let dropped =
        |error: &io::Error| [BrokenPipe, ConnectionReset, UnexpectedEof].contains(&error.kind());
    for _ in 1..ATTEMPTS {
        match dial_once(hub, key, timeout) {
            Err(error) if dropped(&error) => {}
            outcome => return outcome,
        }
    }
    dial_once(hub, key, timeout)
}

fn dial_once(hub: SocketAddr, key: &JobKey, timeout: Duration) -> io::Result<Stream> {
    let mut stream = backoff::connect(hub, timeout)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    let (ours, noise) = call(key).map_err(io::Error::other)?;
    stream.write_all(&ours)?;

    let mut theirs = [0; size_of::<Opening>()];
    stream.read_exact(&mut theirs).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "it does not answer"),
        _ => error,
    })?;
    let mut session = conclude(noise, &theirs)?;
    stream.write_all(&session.encryptor.record(&[]))?;
    Ok(Stream::new(stream, session))
}

/// The hub's side. An error means that the caller has not proved the job's key.
pub(crate) async fn answer(
    stream: &mut tokio::net::TcpStream,
    key: &JobKey,
) -> io::Result<Session> {
    let mut theirs = [0; size_of::<Opening>()];
    stream.read_exact(&mut theirs[..MAGIC.len()]).await?;
    if !theirs.starts_with(MAGIC) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    stream.read_exact(&mut theirs[MAGIC.len()..]).await?;
    let Ok((ours, mut session)) = respond(key, &theirs) else {
        stream.write_all(&greeting()).await?;
        return Err(io::ErrorKind::PermissionDenied.into());
    };
    stream.write_all(&ours).await?;

    let mut proof = [0; EMPTY_RECORD];
    stream.read_exact(&mut proof).await?;
    session.decryptor.push(&proof);
    if session.decryptor.decrypt_next()? {
        Ok(session)
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};
    use std::thread;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);

    fn key(byte: u8) -> JobKey {
        JobKey::new([byte; 32])
    }

    /// The caller's and the hub's.
    pub fn sessions() -> [Session; 2] {
        let (first, noise) = call(&key(1)).unwrap();
        let (second, hub) = respond(&key(1), &first).unwrap();
        [conclude(noise, &second).unwrap(), hub]
    }

    /// Answers one call with key 1, and says whether it was admitted.
    fn is_admitted(caller: impl FnOnce(SocketAddr) + Send + 'static) -> bool {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let caller = thread::spawn(move || caller(address));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let hub = async {
            listener.set_nonblocking(true)?;
            let (mut stream, _) = tokio::net::TcpListener::from_std(listener)?.accept().await?;
            answer(&mut stream, &key(1)).await
        };
        let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, hub).await });
        caller.join().unwrap();
        outcome.unwrap().is_ok()
    }

    #[test]
    fn only_the_jobs_key_is_admitted() {
        assert!(is_admitted(|hub| drop(dial(hub, &key(1), TIMEOUT).unwrap())));
        assert!(!is_admitted(|hub| {
            let error = dial(hub, &key(2), TIMEOUT).unwrap_err().to_string();
            assert_eq!(error, "it does not hold this job's key");
        }));
    }

    #[test]
    fn a_recorded_call_is_not_admitted_again() {
        let (first, noise) = call(&key(1)).unwrap();
        let (second, _) = respond(&key(1), &first).unwrap();
        let proof = conclude(noise, &second).unwrap().encryptor.record(&[]);
        assert!(!is_admitted(move |hub| {
            let mut stream = TcpStream::connect(hub).unwrap();
            stream.write_all(&[&first[..], &proof].concat()).unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
        }));
    }

    #[test]
    fn another_version_is_named() {
        let mut theirs = greeting();
        theirs[MAGIC.len()..GREETING].copy_from_slice(&999_u32.to_le_bytes());
        let error = conclude(call(&key(1)).unwrap().1, &theirs).unwrap_err().to_string();
        assert!(error.contains("control version 999"), "{error}");
    }
}
