//! Rank 0's side of the meeting: it gathers one call from every other rank, starts the hub, and
//! answers them all.
//!
//! The port is closed before anyone is answered, so the next job can use it at once. Callers that
//! have yet to prove the key hold a bounded number of descriptors.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{self, Instant};

use super::hub_main::Orders;
use super::hub_process::HubProcess;
use super::meeting::{self, Answer, Banner, Bytes32, CLAIM, Claim, Invitation, Meeting, Venue};
use super::program::Program;
use super::{LOOPBACK, Stay, guest};
use crate::Settings;
use crate::control::listener::{self, EXTRA_PENDING};
use crate::control::wire::{VERSION, clip, frame};
use crate::member::Ticket;
use crate::system::{self, limits, network, variables};

/// How long whatever holds a neighbouring port has to show a banner.
const KNOCK: Duration = Duration::from_millis(500);

struct Guest {
    stream: TcpStream,
    host: String,
    /// The address that it reached, if it called from another host.
    from_afar: Option<IpAddr>,
}

/// Rank 0's own seat stays empty.
type Seats = Vec<Option<Guest>>;

pub(super) async fn hold(meeting: Meeting, settings: &Settings) -> io::Result<(Ticket, Stay)> {
    let (size, label, key) = (meeting.size, meeting.label(), meeting.key()?);
    let program = meeting.program()?;
    limits::reserve_descriptors(size + EXTRA_PENDING + 32, &format!("rank 0 of {size}"))?;
    let listener = listen(meeting.venue, label, settings).await?;
    let mut seats = Seats::from_iter((0..size).map(|_| None));
    let gathered =
        gather(listener, label, &key, program.as_ref(), &mut seats, settings.start_timeout).await;

    // Ranks on this host take the address that the other hosts reached, since each rank goes on to
    // listen on the interface that leads to the hub.
    let outward = Vec::from_iter(seats.iter().flatten().filter_map(|guest| guest.from_afar));
    let here = outward.first().copied().unwrap_or(LOOPBACK.into());
    let opened = gathered.and_then(|()| {
        let salt = meeting::random()?;
        let secret = meeting::job_secret(&key, &salt);
        let ip = if outward.is_empty() { here } else { network::wildcard(&outward) };
        let orders = Orders { secret, ip, ports: settings.ports.clone(), hosts: hosts(&seats) };
        let (hub, port) = HubProcess::start(&orders, settings.start_timeout)?;
        Ok((salt, secret, hub, port))
    });

    let hub_host = system::hostname();
    for guest in seats.iter_mut().flatten() {
        let answer: Answer = match &opened {
            &Ok((salt, _, _, port)) => {
                let hub = SocketAddr::new(guest.from_afar.unwrap_or(here), port);
                Ok(Invitation { hub, hub_host: hub_host.clone(), salt })
            }
            Err(error) => Err(clip(error.to_string())),
        };
        // A guest that has gone is missed by the hub.
        let _ = guest.stream.write_all(&frame(&answer)).await;
    }
    let (_, secret, hub, port) = opened?;
    let ticket = Ticket { rank: 0, size, hub: (here, port).into(), key: JobKey::new(secret) };
    Ok((ticket, Stay { hub_host, _hub: Some(hub) }))
}

async fn listen(venue: Venue, label: Bytes32, settings: &Settings) -> io::Result<TcpListener> {
    let listener = match venue {
        Venue::Listening(listener) => listener,
        Venue::Named { host, ports } => {
            let ip = match meeting::loopback(&host) {
                Some(ip) => ip,
                None => network::wildcard(&network::offered(&settings.interface, &[])?),
            };
            let unable = |cause: String| {
                let port = ports.start();
                io::Error::other(format!(
                    "rank 0 cannot receive the others at {host}:{port}: {cause}"
                ))
            };
            let listener =
                network::listen(ip, &ports).map_err(|error| unable(error.to_string()))?;
            let own = listener.local_addr()?.port();
            // Guests try every port, and could not tell two rank 0s with one label apart. The
            // last port is taken first.
            for port in ports.clone().filter(|&port| own != *ports.end() && port != own) {
                let here = if ip.is_loopback() { ip } else { LOOPBACK.into() };
                if let Ok(Ok(_)) =
                    time::timeout(KNOCK, guest::knock((here, port).into(), label)).await
                {
                    return Err(unable(
                        "another job meets there; give each its own MASTER_PORT".into(),
                    ));
                }
            }
            listener
        }
        Venue::Among(_) => unreachable!("rank 0 calls nobody"),
    };
    TcpListener::from_std(listener)
}

/// Each rank's host, until it tells the hub itself. The names are equal only in a job on one host.
fn hosts(seats: &Seats) -> Vec<String> {
    let here = system::hostname();
    let name = |seat: &Option<Guest>| match seat {
        Some(Guest { host, from_afar: Some(_), .. }) if *host == here => format!("another {host}"),
        Some(Guest { host, from_afar: Some(_), .. }) => host.clone(),
        _ => here.clone(),
    };
    seats.iter().map(name).collect()
}

async fn gather(
    listener: TcpListener,
    label: Bytes32,
    key: &JobKey,
    program: Option<&Program>,
    seats: &mut Seats,
    mut patience: Duration,
) -> io::Result<()> {
    let (mut deadline, stack) = (Instant::now() + patience, meeting::network_stack());
    let (missing, (report, mut claims)) = (Cell::new(seats.len() - 1), mpsc::unbounded_channel());
    let handshake = |stream| {
        let (greeting, report) = (greet(stream, label, key.clone()), report.clone());
        async move { report.send(greeting.await.ok()?).ok() }
    };
    let mut accepting = pin!(listener::accept(listener, || missing.get(), handshake));
    while missing.get() > 0 {
        tokio::select! {
            biased;
            () = time::sleep_until(deadline) => return Err(absentees(seats, patience)),
            Some((mut stream, claim)) = claims.recv() => {
                if let Err(reason) = check(&claim, program, seats) {
                    let _ = refuse(&mut stream, reason).await;
                    continue;
                }
                if claim.patience < deadline.saturating_duration_since(Instant::now()) {
                    (deadline, patience) = (Instant::now() + claim.patience, claim.patience);
                }
                let reached = stream.local_addr()?.ip().to_canonical();
                let from_afar = (claim.stack != stack && !reached.is_loopback()).then_some(reached);
                let guest = Guest { stream, host: claim.host, from_afar };
                if seats[claim.rank].replace(guest).is_none() {
                    missing.set(missing.get() - 1);
                }
            }
            never = &mut accepting => match never {},
        }
    }
    Ok(())
}

async fn greet(
    mut stream: TcpStream,
    label: Bytes32,
    key: JobKey,
) -> io::Result<(TcpStream, Claim)> {
    let nonce = meeting::random()?;
    stream.write_all(&frame(&Banner { label, version: VERSION, nonce })).await?;
    let claim: Claim = meeting::read(&mut stream).await?;
    let mut proof = Bytes32::default();
    stream.read_exact(&mut proof).await?;
    if key.verify(CLAIM, &[&nonce[..], &frame(&claim)].concat(), &proof) {
        return Ok((stream, claim));
    }
    let reason = format!("{} differs from rank 0's; give all ranks the same one", variables::KEY);
    refuse(&mut stream, reason).await?;
    Err(io::ErrorKind::PermissionDenied.into())
}

fn check(claim: &Claim, program: Option<&Program>, seats: &Seats) -> Result<(), String> {
    let &Claim { rank, size, .. } = claim;
    if let (Some(ours), Some(theirs)) = (program, &claim.program)
        && ours.digest != theirs.digest
    {
        return Err(format!(
            "another job meets at this address: its rank 0 runs a different program or build; give \
             each job its own port or, if the two are one job, give all its ranks the same {}; \
             rank 0 runs {:?}, and this process {:?}",
            variables::KEY,
            ours.name,
            theirs.name,
        ));
    }
    if size != seats.len() || !(1..size).contains(&rank) {
        return Err(format!(
            "this process claims to be rank {rank} of {size}, but rank 0 says that the job has {} ranks",
            seats.len()
        ));
    }
    // A rank that was restarted while it waited takes its seat again.
    let waits = |guest: &&Guest| {
        guest
            .stream
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    match seats[rank].as_ref().filter(waits) {
        Some(Guest { host, .. }) => {
            Err(format!("another process, on {host}, has already joined the job as rank {rank}"))
        }
        None => Ok(()),
    }
}

async fn refuse(stream: &mut TcpStream, reason: String) -> io::Result<()> {
    stream.write_all(&frame(&Answer::Err(clip(reason)))).await
}

fn absentees(seats: &Seats, patience: Duration) -> io::Error {
    const SHOWN: usize = 16;
    let ranks = Vec::from_iter((1..seats.len()).filter(|&rank| seats[rank].is_none()));
    let shown = Vec::from_iter(ranks.iter().take(SHOWN).map(usize::to_string)).join(", ");
    let who = match ranks.len() {
        1 => format!("rank {shown}"),
        ..=SHOWN => format!("ranks {shown}"),
        count => format!("ranks {shown} and {} more", count - SHOWN),
    };
    let patience = humantime::format_duration(patience);
    io::Error::other(format!(
        "{who} did not join the job within {patience}; {}",
        meeting::TOO_SHORT
    ))
}
