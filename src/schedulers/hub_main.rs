//! What runs in the hub's own process, which rank 0 starts.

use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rankwire_runtime::transport::JobKey;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::bootstrap::Bytes32;
use crate::control::listener::EXTRA_PENDING;
use crate::control::wire::{MAX_FRAME, frame, read_frame};
use crate::hub::Hub;
use crate::system::limits::{self, GRACE, MAX_RANKS};
use crate::system::{network, sleep_until};

/// It holds the key, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub secret: Bytes32,
    pub ip: IpAddr,
    pub ports: RangeInclusive<u16>,
    pub hosts: Vec<String>,
}

/// The hub's port, or why it has none.
pub(super) type Opened = Result<u16, String>;

/// The `main` of the hub's process.
pub(super) fn serve() -> io::Result<()> {
    let lifeline = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let orders: Orders = read_frame(&lifeline, MAX_RANKS * MAX_FRAME)?;
    let size = orders.hosts.len();
    lifeline.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut lifeline = tokio::net::UnixStream::from_std(lifeline)?;
        let hub = open(orders);
        let opened: Opened = hub.as_ref().map(Hub::port).map_err(io::Error::to_string);
        lifeline.write_all(&frame(&opened)).await?;
        run(hub?, size, lifeline).await;
        Ok(())
    })
}

fn open(Orders { secret, ip, ports, hosts }: Orders) -> io::Result<Hub> {
    let size = hosts.len();
    limits::reserve_descriptors(size + EXTRA_PENDING + 32, &format!("the hub of {size} ranks"))?;
    Hub::open(network::listen(ip, &ports)?, JobKey::new(secret), hosts)
}

async fn run(hub: Hub, size: usize, mut lifeline: tokio::net::UnixStream) {
    // Dropped before the lifeline, so that a trace is complete when rank 0 exits.
    let mut hub = hub;
    let (mut orphaned, mut closing) = (false, None);
    loop {
        if orphaned {
            let deserted = hub.connected().all(|rank| rank == 0);
            if deserted && (0..size).all(|rank| hub.roster.has_entered(rank)) {
                return;
            }
            // Ranks that are done may run on for hours, and latecomers may never come. Both have a
            // moment to hear the last news.
            if deserted || hub.roster.all_gone() {
                closing.get_or_insert(Instant::now() + GRACE);
            }
        }
        tokio::select! {
            _ = hub.progress() => {}
            _ = lifeline.read_u8(), if !orphaned => orphaned = true,
            () = sleep_until(closing) => return,
        }
    }
}
