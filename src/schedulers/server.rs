//! The bootstrap server: rank 0 accepts one connection from every other rank, starts the hub, and
//! answers them all.
//!
//! The port is closed before anyone is answered, so the next job can use it at once.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{self, Instant};

use super::bootstrap::{self, Answer, Banner, Bytes32, CLAIM, Claim, HubInfo, Location, Meeting};
use super::hub_main::Orders;
use super::hub_process::HubProcess;
use super::program::Program;
use super::survey::{self, Guest};
use super::{HubHandle, LOOPBACK, client};
use crate::Settings;
use crate::control::listener::{self, EXTRA_PENDING};
use crate::control::wire::{VERSION, clip, frame};
use crate::member::Ticket;
use crate::system::{self, limits, network, variables};

/// How long whatever holds a neighbouring port has to show a banner.
const BANNER_TIMEOUT: Duration = Duration::from_millis(500);

struct Client {
    stream: TcpStream,
    host: String,
    stack: Bytes32,
    /// The address of this host's that it uses, if it connected from another.
    outward: Option<IpAddr>,
}

/// By rank. Rank 0's own entry stays empty.
type Clients = Vec<Option<Client>>;

pub(super) async fn serve(
    meeting: Meeting,
    settings: &Settings,
) -> io::Result<(Ticket, HubHandle)> {
    let (size, label, key) = (meeting.size, meeting.label(), meeting.key()?);
    let program = meeting.program()?;
    limits::reserve_descriptors(size + EXTRA_PENDING + 32, &format!("rank 0 of {size}"))?;
    let is_named = matches!(meeting.location, Location::Named { .. });
    let listener = listen(meeting.location, label, settings).await?;
    let port = listener.local_addr()?.port();
    let mut clients = Clients::from_iter((0..size).map(|_| None));
    let (report, claims) = mpsc::unbounded_channel();
    let handshake = |stream| {
        let (greeting, report) = (greet(stream, label, key.clone()), report.clone());
        async move { report.send(greeting.await.ok()?).ok() }
    };
    // How many connections the job itself may yet open.
    let expected = Cell::new(size - 1);
    let meet = async {
        gather(claims, program.as_ref(), &mut clients, &expected, settings.start_timeout).await?;
        expected.set(size - 1);
        settle(&mut clients, is_named, port, settings).await
    };
    let gathered = tokio::select! {
        biased;
        gathered = meet => gathered,
        never = listener::accept(listener, || expected.get(), handshake) => match never {},
    };

    // Ranks on this host take the address that the other hosts reached, since each rank goes on to
    // listen on the interface that leads to the hub.
    let outward = Vec::from_iter(clients.iter().flatten().filter_map(|client| client.outward));
    let here = outward.first().copied().unwrap_or(LOOPBACK.into());
    let opened = gathered.and_then(|()| {
        let salt = bootstrap::random()?;
        let secret = bootstrap::job_secret(&key, &salt);
        let ip = if outward.is_empty() { here } else { network::wildcard(&outward) };
        let orders = Orders { secret, ip, ports: settings.ports.clone(), hosts: hosts(&clients) };
        let (hub, port) = HubProcess::start(&orders, settings.start_timeout)?;
        Ok((salt, secret, hub, port))
    });

    let hub_host = system::hostname();
    for client in clients.iter_mut().flatten() {
        let answer = match &opened {
            &Ok((salt, _, _, port)) => {
                let hub = SocketAddr::new(client.outward.unwrap_or(here), port);
                Answer::Hub(HubInfo { hub, hub_host: hub_host.clone(), salt })
            }
            Err(error) => Answer::Refused(clip(error.to_string())),
        };
        // A client that has gone is missed by the hub.
        let _ = client.stream.write_all(&frame(&answer)).await;
    }
    let (_, secret, hub, port) = opened?;
    let ticket = Ticket { rank: 0, size, hub: (here, port).into(), key: JobKey::new(secret) };
    Ok((ticket, HubHandle { hub_host, _hub: Some(hub) }))
}

async fn listen(
    location: Location,
    label: Bytes32,
    settings: &Settings,
) -> io::Result<TcpListener> {
    let listener = match location {
        Location::Listening(listener) => listener,
        Location::Named { host, ports } => {
            let ip = match bootstrap::loopback(&host) {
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
            // Clients try every port, and could not tell two rank 0s with one label apart. The
            // last port is taken first.
            for port in ports.clone().filter(|&port| own != *ports.end() && port != own) {
                let here = if ip.is_loopback() { ip } else { LOOPBACK.into() };
                if let Ok(Ok(_)) =
                    time::timeout(BANNER_TIMEOUT, client::connect((here, port).into(), label)).await
                {
                    return Err(unable(
                        "another job meets there; give each its own MASTER_PORT".into(),
                    ));
                }
            }
            listener
        }
        Location::Among(_) => unreachable!("rank 0 calls nobody"),
    };
    TcpListener::from_std(listener)
}

/// Each rank's host, until it tells the hub itself. The names are equal only in a job on one host.
fn hosts(clients: &Clients) -> Vec<String> {
    let here = system::hostname();
    let name = |client: &Option<Client>| match client {
        Some(Client { host, outward: Some(_), .. }) if *host == here => {
            format!("another {host}")
        }
        Some(Client { host, outward: Some(_), .. }) => host.clone(),
        _ => here.clone(),
    };
    clients.iter().map(name).collect()
}

/// Moves the clients of other hosts to one network. Where the user has named rank 0's address, only
/// those that the name led to are considered.
async fn settle(
    clients: &mut Clients,
    is_named: bool,
    port: u16,
    settings: &Settings,
) -> io::Result<()> {
    let guests = Vec::from_iter(clients.iter_mut().flatten().filter_map(|client| {
        let Client { stream, stack, outward, .. } = client;
        Some(Guest { stream, stack: *stack, address: outward.as_mut()? })
    }));
    if !guests.is_empty() {
        let mut ranked = network::offered(&settings.interface, &[])?;
        ranked.retain(|ip| !is_named || guests.iter().any(|guest| guest.address == ip));
        survey::settle(guests, &ranked, port, settings.start_timeout).await;
    }
    Ok(())
}

async fn gather(
    mut claims: mpsc::UnboundedReceiver<(TcpStream, Claim)>,
    program: Option<&Program>,
    clients: &mut Clients,
    missing: &Cell<usize>,
    mut timeout: Duration,
) -> io::Result<()> {
    let (mut deadline, stack) = (Instant::now() + timeout, bootstrap::network_stack());
    while missing.get() > 0 {
        tokio::select! {
            biased;
            () = time::sleep_until(deadline) => return Err(timeout_error(clients, timeout)),
            Some((mut stream, claim)) = claims.recv() => {
                if let Err(reason) = check(&claim, program, clients) {
                    let _ = refuse(&mut stream, reason).await;
                    continue;
                }
                if claim.timeout < deadline.saturating_duration_since(Instant::now()) {
                    (deadline, timeout) = (Instant::now() + claim.timeout, claim.timeout);
                }
                let reached = stream.local_addr()?.ip().to_canonical();
                let outward = (claim.stack != stack && !reached.is_loopback()).then_some(reached);
                let client = Client { stream, host: claim.host, stack: claim.stack, outward };
                if clients[claim.rank].replace(client).is_none() {
                    missing.set(missing.get() - 1);
                }
            }
        }
    }
    Ok(())
}

async fn greet(
    mut stream: TcpStream,
    label: Bytes32,
    key: JobKey,
) -> io::Result<(TcpStream, Claim)> {
    let nonce = bootstrap::random()?;
    stream.write_all(&frame(&Banner { label, version: VERSION, nonce })).await?;
    let claim: Claim = bootstrap::read(&mut stream).await?;
    let mut proof = Bytes32::default();
    stream.read_exact(&mut proof).await?;
    if key.verify(CLAIM, &[&nonce[..], &frame(&claim)].concat(), &proof) {
        return Ok((stream, claim));
    }
    let reason = format!("{} differs from rank 0's; give all ranks the same one", variables::KEY);
    refuse(&mut stream, reason).await?;
    Err(io::ErrorKind::PermissionDenied.into())
}

fn check(claim: &Claim, program: Option<&Program>, clients: &Clients) -> Result<(), String> {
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
    if size != clients.len() || !(1..size).contains(&rank) {
        return Err(format!(
            "this process claims to be rank {rank} of {size}, but rank 0 says that the job has {} ranks",
            clients.len()
        ));
    }
    // A rank that was restarted while it waited replaces its old connection.
    let waits = |client: &&Client| {
        client
            .stream
            .try_read(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    match clients[rank].as_ref().filter(waits) {
        Some(Client { host, .. }) => {
            Err(format!("another process, on {host}, has already joined the job as rank {rank}"))
        }
        None => Ok(()),
    }
}

async fn refuse(stream: &mut TcpStream, reason: String) -> io::Result<()> {
    stream.write_all(&frame(&Answer::Refused(clip(reason)))).await
}

fn timeout_error(clients: &Clients, timeout: Duration) -> io::Error {
    const SHOWN: usize = 16;
    let ranks = Vec::from_iter((1..clients.len()).filter(|&rank| clients[rank].is_none()));
    let shown = Vec::from_iter(ranks.iter().take(SHOWN).map(usize::to_string)).join(", ");
    let who = match ranks.len() {
        1 => format!("rank {shown}"),
        ..=SHOWN => format!("ranks {shown}"),
        count => format!("ranks {shown} and {} more", count - SHOWN),
    };
    let timeout = humantime::format_duration(timeout);
    io::Error::other(format!(
        "{who} did not join the job within {timeout}; {}",
        bootstrap::TOO_SHORT
    ))
}
