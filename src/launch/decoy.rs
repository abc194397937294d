//! Catches a rank that starts an MPI library other than Rankwire's.
//!
//! An MPI that finds no launcher runs as a job of one rank, so N ranks would be N jobs that all
//! succeed. No look at the program can foresee that: it may be a script, be linked statically, or
//! load its MPI late. So each rank's environment offers a PMI and a PMIx server. Both are one
//! socket on loopback, which never answers, and whose only use is to tell who called.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{env, future, io};

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time;

use crate::Rank;
use crate::system::network;
use crate::system::variables::{DECOY_NAMESPACE, is_decoy};

/// A caller says its rank's number, which is a random base plus the rank, so that another program
/// can't end the job. PMI takes a C `int`, and these leave room for any rank.
const BASES: RangeInclusive<u32> = 1_000_000_000..=2_000_000_000;
const DIGITS: usize = 10;

/// Callers are heard one at a time, and an MPI speaks as soon as it has connected.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// A rank that has called. Its MPI waits for as long as this is kept.
pub(super) struct Caller {
    pub rank: Rank,
    /// What the rank did and what to do about it, to follow its name.
    pub cause: &'static str,
    _stream: TcpStream,
}

/// The decoy of one host's ranks. The default has no socket.
#[derive(Default)]
pub(super) struct Decoy(Option<Open>);

struct Open {
    address: SocketAddr,
    base: u32,
    callers: mpsc::Receiver<Caller>,
}

impl Decoy {
    /// `env` is what the job sets in its ranks. A job of one rank needs no decoy, and a host whose
    /// loopback is down can have none.
    pub fn open(size: usize, env: &[(OsString, OsString)]) -> Self {
        let open = || {
            let listener = TcpListener::from_std(listen(env)?)?;
            let base = BASES.start() + getrandom::u32()? % (BASES.end() - BASES.start());
            let (address, (report, callers)) = (listener.local_addr()?, mpsc::channel(1));
            tokio::spawn(serve(listener, base, size, report));
            io::Result::Ok(Open { address, base, callers })
        };
        Self(if size > 1 { open().ok() } else { None })
    }

    /// Points the rank's MPI at this decoy, and never to a launcher or a decoy around this job.
    pub fn advertise(&self, command: &mut Command, rank: Rank) {
        if let Some(Open { address, base, .. }) = self.0 {
            command.env_remove("PMI_FD").envs(variables(address, base + rank as u32));
        } else if is_decoy(&|name| env::var_os(name)) {
            for (name, _) in variables((Ipv4Addr::LOCALHOST, 0).into(), 0) {
                command.env_remove(name);
            }
        }
    }

    /// Cancel safe, and pending while nobody calls.
    pub async fn next(&mut self) -> Caller {
        if let Some(open) = &mut self.0
            && let Some(caller) = open.callers.recv().await
        {
            return caller;
        }
        future::pending().await
    }
}

fn listen(env: &[(OsString, OsString)]) -> io::Result<std::net::TcpListener> {
    let ports = env.iter().find(|(name, _)| name == "RANKWIRE_PORTS");
    let ports = ports.and_then(|(_, text)| network::ports(text.to_str()?).ok());
    // No rank listens on this address, so the range loses no port.
    let within = ports.and_then(|ports| network::listen([127, 0, 0, 2].into(), &ports).ok());
    within.map_or_else(|| network::listen(Ipv4Addr::LOCALHOST.into(), &(0..=0)), Ok)
}

/// An `mpiexec` that a rank runs overrides these for its own processes.
fn variables(address: SocketAddr, number: u32) -> Vec<(String, String)> {
    let named = [
        ("PMI_PORT", address.to_string()),
        ("PMI_ID", number.to_string()),
        ("PMIX_NAMESPACE", format!("{DECOY_NAMESPACE}{number}")),
        ("PMIX_RANK", "0".into()),
        // MPICH 5 will not choose between the two protocols.
        ("MPIR_CVAR_PMI_VERSION", "1".into()),
        // Open MPI 4 looks for a PMIx server only if a daemon seems to have started it.
        ("OMPI_MCA_orte_local_daemon_uri", "0.0".into()),
    ];
    let uri = |version| (format!("PMIX_SERVER_URI{version}"), format!("decoy.0;tcp4://{address}"));
    let named = named.into_iter().map(|(name, value)| (name.into(), value));
    named.chain(["2", "21", "3", "4", "41"].map(uri)).collect()
}

async fn serve(listener: TcpListener, base: u32, size: usize, report: mpsc::Sender<Caller>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, and the listener stays readable.
            time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        if let Ok(Some(caller)) = time::timeout(GREETING_TIMEOUT, hear(stream, base, size)).await
            && report.send(caller).await.is_err()
        {
            return;
        }
    }
}

async fn hear(mut stream: TcpStream, base: u32, size: usize) -> Option<Caller> {
    // The first message of either protocol has under 100 bytes.
    let (mut greeting, mut length) = ([0; 512], 0);
    loop {
        length += stream.read(&mut greeting[length..]).await.ok().filter(|&count| count > 0)?;
        if let Some((rank, cause)) = recognise(&greeting[..length], base, size) {
            return Some(Caller { rank, cause, _stream: stream });
        }
    }
}

fn recognise(greeting: &[u8], base: u32, size: usize) -> Option<(Rank, &'static str)> {
    const BY_PMI: &str = "started MPICH itself, where it would be a job of one rank; use `rankwire \
        run --mpi`, with a program that does not link MPICH statically or open it by its path";
    const BY_PMIX: &str = "started an MPI of its own, such as Open MPI, where it would be a job of \
        one rank; use `rankwire run --mpi`, with a program that does not link MPI statically or open it \
        by its path";

    [("pmiid=", BY_PMI), (DECOY_NAMESPACE, BY_PMIX)].into_iter().find_map(|(label, cause)| {
        let mut windows = greeting.windows(label.len() + DIGITS);
        let digits = windows.find_map(|window| window.strip_prefix(label.as_bytes()))?;
        let rank = str::from_utf8(digits).ok()?.parse::<u32>().ok()?.checked_sub(base)? as Rank;
        (rank < size).then_some((rank, cause))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_number_of_one_of_the_ranks_is_recognised() {
        let rank = |greeting: &[u8]| recognise(greeting, 1_500_000_000, 3).map(|(rank, _)| rank);
        assert_eq!(rank(b"cmd=initack pmiid=1500000002\n"), Some(2));
        assert_eq!(rank(b"\xff\xffnative\0rankwire-decoy.1500000001\0v41"), Some(1));
        for greeting in ["", "GET / HTTP/1.0", "pmiid=1500000003", "pmiid=1499999999", "pmiid=15"] {
            assert_eq!(rank(greeting.as_bytes()), None, "{greeting}");
        }
    }
}
