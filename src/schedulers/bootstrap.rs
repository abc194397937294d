//! The bootstrap protocol: where ranks meet rank 0, their frames, and the keys that follow.
//!
//! | from | frame |
//! |---|---|
//! | rank 0 | [`Banner`] |
//! | client | [`Claim`], and a proof of the meeting's key over the banner's nonce and the claim |
//! | rank 0, once all have come | [`Answer`] |
//!
//! Rank 0 speaks first, so a client that dials some other service sends it nothing. The frames are
//! not encrypted. The job's key is derived from the meeting's key and the answer's salt, so it
//! is secret if either of them is.
//!
//! Something must tell a job's ranks from another job's: an exchange's random token, or else the
//! user's passphrase, or else, on loopback only, the program that they run.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{env, fmt, fs, io};

use rankwire_runtime::transport::JobKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::LOOPBACK;
use super::program::Program;
use crate::Rank;
use crate::control::wire::read_frame_async;
use crate::system::{self, cores, variables};

pub(super) const TOO_SHORT: &str = "raise RANKWIRE_START_TIMEOUT if that is too short";

const MAKE_A_KEY: &str = "make one for each job with `openssl rand -hex 32`";

/// Anyone who sees a proof can try guesses against it at leisure.
const SHORTEST_PASSPHRASE: usize = 16;

pub(super) type Bytes32 = [u8; 32];

pub(crate) struct Meeting {
    pub(super) rank: Rank,
    pub(super) size: usize,
    pub(super) location: Location,
    /// The same for all ranks of one job. From an exchange it is random and secret. Otherwise it
    /// only tells apart jobs that might use the same port.
    pub(super) token: Vec<u8>,
}

#[derive(Debug)]
pub(super) enum Location {
    /// Rank 0 has told the others of this socket.
    Listening(TcpListener),
    /// Rank 0 listens already, and one of these should lead there. The likeliest come first.
    Among(Vec<SocketAddr>),
    /// Rank 0 will listen on a free one of these ports, and the name may not resolve yet.
    Named { host: String, ports: RangeInclusive<u16> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Banner {
    /// From [`Meeting::label`]. It and the version come first in every release.
    pub label: Bytes32,
    pub version: u32,
    pub nonce: Bytes32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub rank: Rank,
    pub size: usize,
    pub host: String,
    /// From [`network_stack`].
    pub stack: Bytes32,
    /// How long the client is willing to wait for the others.
    pub timeout: Duration,
    /// From [`Meeting::program`].
    pub program: Option<Program>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct HubInfo {
    pub hub: SocketAddr,
    pub hub_host: String,
    pub salt: Bytes32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Hub(HubInfo),
    /// Why this client, or the whole job, can't start.
    Refused(String),
    /// Say which of these lead to rank 0, and wait for another answer.
    Survey {
        addresses: Vec<SocketAddr>,
        patience: Duration,
    },
}

pub(super) const CLAIM: &str = "rankwire meeting claim";

impl Meeting {
    /// Names the job in public.
    pub(super) fn label(&self) -> Bytes32 {
        digest("rankwire meeting label", &self.token)
    }

    /// This process's program, where nothing else tells its job from another.
    pub(super) fn program(&self) -> io::Result<Option<Program>> {
        match &self.location {
            Location::Named { host, .. } if env::var_os(variables::KEY).is_none() => {
                loopback(host).map(|_| Some(Program::own())).ok_or_else(|| {
                    io::Error::other(format!(
                        "ranks that meet at {host} need {}, or another job could mix with theirs; \
                         {MAKE_A_KEY}, and give it to every rank",
                        variables::KEY
                    ))
                })
            }
            _ => Ok(None),
        }
    }

    /// What a client must prove: the token, and the user's passphrase if there is one.
    pub(super) fn key(&self) -> io::Result<JobKey> {
        let passphrase = env::var_os(variables::KEY);
        if passphrase.as_ref().is_some_and(|text| text.len() < SHORTEST_PASSPHRASE) {
            return Err(io::Error::other(format!(
                "{} is shorter than {SHORTEST_PASSPHRASE} characters; {MAKE_A_KEY}",
                variables::KEY
            )));
        }
        let token = JobKey::new(digest("rankwire meeting token", &self.token));
        let passphrase = passphrase.unwrap_or_default();
        Ok(JobKey::new(token.prove("rankwire meeting key", passphrase.as_encoded_bytes())))
    }
}

/// The token is left out, since it may be secret.
impl fmt::Debug for Meeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {} at {:?}", self.rank, self.size, self.location)
    }
}

/// The address of a host that is loopback wherever it is named. Any other name may resolve to
/// loopback here, and to a real address elsewhere.
pub(super) fn loopback(host: &str) -> Option<IpAddr> {
    let ip =
        if host.eq_ignore_ascii_case("localhost") { LOOPBACK.into() } else { host.parse().ok()? };
    Some(IpAddr::to_canonical(&ip)).filter(IpAddr::is_loopback)
}

/// The job's key. The salt makes it new in every run.
pub(super) fn job_secret(meeting_key: &JobKey, salt: &Bytes32) -> Bytes32 {
    meeting_key.prove("rankwire job key", salt)
}

/// The same for processes that reach each other over loopback.
pub(super) fn network_stack() -> Bytes32 {
    let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let parts = format!("{:?}", (system::hostname(), cores::machine(), namespace));
    digest("rankwire network stack", parts.as_bytes())
}

fn digest(purpose: &str, bytes: &[u8]) -> Bytes32 {
    JobKey::new([0; 32]).prove(purpose, bytes)
}

pub(super) fn random() -> io::Result<Bytes32> {
    let mut bytes = Bytes32::default();
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// Reads one frame from a port at which anything may listen.
pub(super) async fn read<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    read_frame_async(stream).await.map_err(|error| match error.kind() {
        kind @ io::ErrorKind::InvalidData => io::Error::new(kind, "another program answers there"),
        _ => error,
    })
}
