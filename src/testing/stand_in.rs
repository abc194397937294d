//! The two ends of the control channel with no rank behind them, so that one machine can start a
//! job of the largest size.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rankwire_runtime::transport::JobKey;

use crate::hub::Hub;
use crate::member::{Member, Ticket};
use crate::system::{limits, network};
use crate::{Rank, Settings};

/// Serves a job until the process ends. `opened` is given the hub's port.
pub fn hub(ip: IpAddr, key: JobKey, size: usize, opened: impl FnOnce(u16)) -> io::Result<()> {
    limits::reserve_descriptors(size, "the hub")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let hosts = (0..size).map(|rank| rank.to_string()).collect();
        let mut hub = Hub::open(network::listen(ip, &(0..=0))?, key, hosts)?;
        opened(hub.port());
        loop {
            hub.progress().await;
        }
    })
}

/// Joins with this endpoint info, and shows `each` that of every rank. The result holds the connection.
pub fn join(
    (rank, size): (Rank, usize),
    hub: SocketAddr,
    key: JobKey,
    endpoint: Vec<u8>,
    each: &mut dyn FnMut(&[u8]),
) -> io::Result<impl Sized + use<>> {
    let Settings { start_timeout, liveness_timeout, .. } = Settings::new();
    let ticket = Ticket { rank, size, hub, key };
    let host = crate::system::hostname();
    let mut member = Member::enter(&ticket, host, start_timeout, liveness_timeout)?;
    member.allgather(endpoint, start_timeout)?.iter().for_each(each);
    Ok(member)
}
