//! How every rank but rank 0 finds the reception, and gets its invitation to the hub.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{self, Instant};

use super::Stay;
use super::meeting::{self, Answer, Banner, Bytes32, CLAIM, Claim, Meeting, TOO_SHORT, Venue};
use crate::control::search::{HEAD_START, race};
use crate::control::wire::{VERSION, frame};
use crate::member::Ticket;
use crate::system;

/// The pause between calls doubles up to this, so 4096 ranks that wait for rank 0 ask their name
/// server at most 8192 times a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long a name's addresses are tried before it is looked up again. Two lost SYNs take 3 s.
const ATTEMPT: Duration = Duration::from_secs(5);

pub(super) async fn call(meeting: &Meeting, patience: Duration) -> io::Result<(Ticket, Stay)> {
    let &Meeting { rank, size, .. } = meeting;
    let (key, program) = (meeting.key()?, meeting.program()?);
    let (mut stream, banner) = find(meeting, patience).await?;
    if banner.version != VERSION {
        return Err(io::Error::other(format!(
            "rank 0 speaks control version {} and rank {rank} version {VERSION}; \
             build both from one release of Rankwire",
            banner.version
        )));
    }
    let (host, stack) = (system::hostname(), meeting::network_stack());
    let claim = frame(&Claim { rank, size, host, stack, patience, program });
    let proof = key.prove(CLAIM, &[&banner.nonce[..], &claim].concat());
    let ask = async {
        stream.write_all(&[&claim[..], &proof].concat()).await?;
        meeting::read::<Answer>(&mut stream).await
    };
    // Rank 0 answers within `patience`, if only to say who is missing.
    let answer = limited(Instant::now() + 2 * patience, ask).await.map_err(|error| {
        io::Error::other(format!("rank 0 was lost while the job started: {error}"))
    })?;
    let invitation = answer.map_err(io::Error::other)?;
    let key = JobKey::new(meeting::job_secret(&key, &invitation.salt));
    let ticket = Ticket { rank, size, hub: invitation.hub, key };
    Ok((ticket, Stay { hub_host: invitation.hub_host, _hub: None }))
}

async fn find(meeting: &Meeting, patience: Duration) -> io::Result<(TcpStream, Banner)> {
    let (rank, label, deadline) = (meeting.rank, meeting.label(), Instant::now() + patience);
    let until = |deadline| move |address| limited(deadline, knock(address, label));
    let (host, ports) = match &meeting.venue {
        Venue::Named { host, ports } => (host.as_str(), ports),
        Venue::Among(addresses) => {
            return race(addresses.clone(), HEAD_START, until(deadline)).await.map_err(|error| {
                io::Error::other(format!(
                    "rank {rank} cannot reach rank 0 at {error}; \
                     hosts must accept TCP connections from each other"
                ))
            });
        }
        Venue::Listening(_) => unreachable!("only rank 0 listens"),
    };
    let mut pause = Duration::from_millis(5);
    loop {
        let limit = Instant::now() + ATTEMPT.min(patience);
        let attempt = async {
            let found = limited(limit, lookup_host((host, 0))).await;
            let found = found.map_err(|error| io::Error::other(format!("{host} ({error})")))?;
            let on_ports = |at: SocketAddr| ports.clone().map(move |port| (at.ip(), port).into());
            race(found.flat_map(on_ports).collect(), Duration::ZERO, until(limit)).await
        };
        match attempt.await {
            Ok(found) => return Ok(found),
            Err(error) if Instant::now() >= deadline => {
                return Err(io::Error::other(format!(
                    "rank {rank} did not find rank 0 within {} at {error}; {TOO_SHORT}",
                    humantime::format_duration(patience),
                )));
            }
            Err(_) => time::sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Connects, and checks that the banner is this job's.
pub(super) async fn knock(address: SocketAddr, label: Bytes32) -> io::Result<(TcpStream, Banner)> {
    let mut stream = TcpStream::connect(address).await?;
    let banner: Banner = meeting::read(&mut stream).await?;
    if banner.label != label {
        return Err(io::Error::other("another job meets there"));
    }
    Ok((stream, banner))
}

async fn limited<T>(deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    time::timeout_at(deadline, step).await.map_err(|_| io::Error::other("no answer"))?
}
