//! The bootstrap client: every rank but rank 0 finds the server, and gets the hub's address from it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{self, Instant};

use super::HubHandle;
use super::bootstrap::{self, Answer, Banner, Bytes32, CLAIM, Claim, Location, Meeting, TOO_SHORT};
use crate::control::backoff;
use crate::control::search::{HEAD_START, race};
use crate::control::wire::{VERSION, frame};
use crate::member::Ticket;
use crate::system;

/// The pause between calls doubles up to this, so 4096 ranks that wait for rank 0 ask their name
/// server at most 8192 times a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long a name's addresses are tried before it is looked up again. Two lost SYNs take 3 s.
const ATTEMPT: Duration = Duration::from_secs(5);

pub(super) async fn join(meeting: &Meeting, timeout: Duration) -> io::Result<(Ticket, HubHandle)> {
    let &Meeting { rank, size, .. } = meeting;
    let (key, program) = (meeting.key()?, meeting.program()?);
    let (mut stream, banner) = find(meeting, timeout).await?;
    if banner.version != VERSION {
        return Err(io::Error::other(format!(
            "rank 0 speaks control version {} and rank {rank} version {VERSION}; \
             build both from one release of Rankwire",
            banner.version
        )));
    }
    let (host, stack) = (system::hostname(), bootstrap::network_stack());
    let claim = frame(&Claim { rank, size, host, stack, timeout, program });
    let proof = key.prove(CLAIM, &[&banner.nonce[..], &claim].concat());
    let ask = async {
        stream.write_all(&[&claim[..], &proof].concat()).await?;
        loop {
            match bootstrap::read(&mut stream).await? {
                Answer::Hub(info) => return Ok(Ok(info)),
                Answer::Refused(reason) => return Ok(Err(reason)),
                Answer::Survey { addresses, patience } => {
                    let reached = survey(addresses, meeting.label(), patience.min(timeout)).await;
                    stream.write_all(&frame(&reached)).await?;
                }
            }
        }
    };
    // Rank 0 answers within `timeout`, if only to say who is missing.
    let answer = limited(Instant::now() + 2 * timeout, ask).await.map_err(|error| {
        io::Error::other(format!("rank 0 was lost while the job started: {error}"))
    })?;
    let info = answer.map_err(io::Error::other)?;
    let key = JobKey::new(bootstrap::job_secret(&key, &info.salt));
    let ticket = Ticket { rank, size, hub: info.hub, key };
    Ok((ticket, HubHandle { hub_host: info.hub_host, _hub: None }))
}

async fn find(meeting: &Meeting, timeout: Duration) -> io::Result<(TcpStream, Banner)> {
    let (rank, label, deadline) = (meeting.rank, meeting.label(), Instant::now() + timeout);
    let until = |deadline| move |address| limited(deadline, connect(address, label));
    let (host, ports) = match &meeting.location {
        Location::Named { host, ports } => (host.as_str(), ports),
        Location::Among(addresses) => {
            return race(addresses.clone(), HEAD_START, until(deadline)).await.map_err(|error| {
                io::Error::other(format!(
                    "rank {rank} cannot reach rank 0 at {error}; \
                     hosts must accept TCP connections from each other"
                ))
            });
        }
        Location::Listening(_) => unreachable!("only rank 0 listens"),
    };
    let mut pause = Duration::from_millis(5);
    loop {
        let limit = Instant::now() + ATTEMPT.min(timeout);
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
                    humantime::format_duration(timeout),
                )));
            }
            Err(_) => time::sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Those of the addresses at which this job's rank 0 answers.
async fn survey(addresses: Vec<SocketAddr>, label: Bytes32, patience: Duration) -> Vec<IpAddr> {
    let deadline = Instant::now() + patience;
    let attempt = |address: SocketAddr| async move {
        limited(deadline, connect(address, label)).await.ok().map(|_| address.ip())
    };
    JoinSet::from_iter(addresses.into_iter().map(attempt))
        .join_all()
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// Connects, and checks that the banner is this job's.
pub(super) async fn connect(
    address: SocketAddr,
    label: Bytes32,
) -> io::Result<(TcpStream, Banner)> {
    let mut stream = backoff::connect_async(address).await?;
    let banner: Banner = bootstrap::read(&mut stream).await?;
    if banner.label != label {
        return Err(io::Error::other("another job meets there"));
    }
    Ok((stream, banner))
}

async fn limited<T>(deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    time::timeout_at(deadline, step).await.map_err(|_| io::Error::other("no answer"))?
}
