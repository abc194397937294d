//! Finding out which of a hub's addresses lead to it. Only an answer that proves the key counts.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;
use std::{io, thread};

use rankwire_runtime::transport::JobKey;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::encrypted::Stream;
use super::handshake;
use crate::system::network;

/// How long one address is tried alone before the next is tried too. It is hundreds of round trips
/// on a cluster, so that all hosts choose the same network.
pub(crate) const HEAD_START: Duration = Duration::from_millis(150);

/// How long a survey waits for an address: enough for one lost SYN, which costs a second.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);

/// Connects to the first of the hub's addresses that proves the key.
pub(crate) async fn find_hub(
    mut hubs: Vec<SocketAddr>,
    key: &JobKey,
    timeout: Duration,
) -> io::Result<Stream> {
    // An address that this host has too, such as a container bridge's, most likely leads back here.
    let own = network::own()?;
    hubs.sort_by_key(|hub| own.contains(&hub.ip()));
    let dial = |hub| {
        let (key, (report, outcome)) = (key.clone(), oneshot::channel());
        async move {
            // Not `spawn_blocking`: the runtime could not end before the slowest attempt does.
            thread::Builder::new()
                .spawn(move || drop(report.send(handshake::dial(hub, &key, timeout))))?;
            outcome.await.map_err(io::Error::other)?
        }
    };
    race(hubs, HEAD_START, dial).await.map_err(|failures| {
        io::Error::other(format!(
            "cannot reach the launcher at {failures}; hosts must accept TCP connections from each \
             other, at least on the ports of RANKWIRE_PORTS"
        ))
    })
}

/// Returns the first connection that succeeds. An attempt starts when the one before it has run for
/// `head_start`, or when one fails. The error lists each address with its failure.
pub(crate) async fn race<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
    addresses: Vec<SocketAddr>,
    head_start: Duration,
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut failures = BTreeSet::new();
    loop {
        if let Some(address) = untried.next() {
            let attempt = connect(address);
            attempts.spawn(async move { (address, attempt.await) });
        }
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some((_, Ok(connection))) => return Ok(connection),
                Some((address, Err(error))) => _ = failures.insert(format!("{address} ({error})")),
                None => return Err(io::Error::other(Vec::from_iter(failures).join(" or "))),
            },
            () = tokio::time::sleep(head_start), if untried.len() > 0 => {}
        }
    }
}

/// Says of each address whether it leads to the hub.
pub(crate) fn survey(hubs: &[SocketAddr], key: &JobKey) -> Vec<bool> {
    thread::scope(|scope| {
        let start = |&hub| {
            let dial = move || handshake::dial(hub, key, SURVEY_TIMEOUT).is_ok();
            thread::Builder::new().spawn_scoped(scope, dial)
        };
        let dials: Vec<_> = hubs.iter().map(start).collect();
        dials.into_iter().map(|dial| dial.is_ok_and(|dial| dial.join().unwrap_or(false))).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::future;

    use super::*;

    /// Port 1 never answers, port 2 and 3 refuse, and any other accepts. No socket is opened.
    async fn winner(ports: &[u16], head_start: Duration) -> Result<u16, String> {
        let addresses = ports.iter().map(|&port| ([127, 0, 0, 1], port).into()).collect();
        let connect = |address: SocketAddr| async move {
            match address.port() {
                1 => future::pending().await,
                2 | 3 => Err(io::Error::other("refused")),
                port => Ok(port),
            }
        };
        let raced =
            tokio::time::timeout(Duration::from_secs(30), race(addresses, head_start, connect));
        raced.await.expect("the race ends").map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn the_next_address_is_tried_after_a_failure_or_a_head_start() {
        let hour = Duration::from_secs(3600);
        assert_eq!(winner(&[2, 4, 5], hour).await, Ok(4));
        assert_eq!(winner(&[1, 2, 1, 5], Duration::from_millis(1)).await, Ok(5));
        let both = "127.0.0.1:2 (refused) or 127.0.0.1:3 (refused)";
        assert_eq!(winner(&[3, 2], hour).await, Err(both.into()));
    }
}
