//! Settles the ranks of a meeting on one network.
//!
//! Each client takes the first of rank 0's addresses that answers, and a dropped SYN can make that
//! the second best. So what clients reached only shows what their hosts can reach. One client of each
//! host then tries the better addresses that are in doubt, while the port is quiet.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time;

use super::bootstrap::{self, Answer, Bytes32};
use crate::control::wire::frame;

/// How long a client tries an address: time for several SYNs, and a millisecond for each other host.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(1));

/// A client on another host.
pub(super) struct Guest<'a> {
    pub stream: &'a mut TcpStream,
    /// The same for the clients of one host.
    pub stack: Bytes32,
    /// The address of rank 0's that it reached, and afterwards the one that it is to use.
    pub address: &'a mut IpAddr,
}

/// `ranked` is rank 0's addresses, best first.
pub(super) async fn settle(
    mut guests: Vec<Guest<'_>>,
    ranked: &[IpAddr],
    port: u16,
    timeout: Duration,
) {
    let mut reach = HashMap::<Bytes32, HashSet<IpAddr>>::new();
    for guest in &guests {
        reach.entry(guest.stack).or_default().insert(*guest.address);
    }
    let common = |reach: &HashMap<_, HashSet<_>>| {
        ranked.iter().position(|ip| reach.values().all(|reached| reached.contains(ip)))
    };
    let in_doubt = &ranked[..common(&reach).unwrap_or(ranked.len())];
    let patience = PATIENCE.0 + PATIENCE.1 * reach.len() as u32;

    let (mut hosts, mut asked) = (HashSet::new(), Vec::new());
    for guest in guests.iter_mut().filter(|guest| hosts.insert(guest.stack)) {
        let untried = in_doubt.iter().filter(|ip| !reach[&guest.stack].contains(ip));
        let addresses = Vec::from_iter(untried.map(|&ip| SocketAddr::new(ip, port)));
        if !addresses.is_empty() {
            // A client that has gone is missed by the hub.
            let _ = guest.stream.write_all(&frame(&Answer::Survey { addresses, patience })).await;
            asked.push(guest);
        }
    }
    let deadline = time::Instant::now() + timeout.min(4 * patience);
    for guest in asked {
        let answer = bootstrap::read::<Vec<IpAddr>>(guest.stream);
        if let Ok(Ok(reached)) = time::timeout_at(deadline, answer).await {
            reach.entry(guest.stack).or_default().extend(reached);
        }
    }

    // With no common address, the hosts' networks may still be routed to each other.
    let common = common(&reach).map(|index| ranked[index]);
    for guest in &mut guests {
        let best = ranked.iter().copied().find(|ip| reach[&guest.stack].contains(ip));
        *guest.address = common.or(best).unwrap_or(*guest.address);
    }
}
