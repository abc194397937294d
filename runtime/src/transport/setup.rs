//! What a transport is told before it opens.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, io};

use crate::base::Rank;

/// This rank's place in its job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// This rank.
    pub rank: Rank,
    /// How many ranks the job has.
    pub size: usize,
    /// The secret that peers must prove.
    pub key: JobKey,
    /// The address to listen on: loopback if the job has one host.
    pub ip: IpAddr,
    /// A peer may be stopped or cut off for this long and come back, so don't give up sooner.
    pub patience: Duration,
    /// The ports to listen on, or `0..=0` for any. [`bind`](Self::bind) finds a free one.
    pub ports: RangeInclusive<u16>,
}

impl Setup {
    /// Describes rank `rank` of `size`.
    pub fn new(rank: Rank, size: usize, key: JobKey, ip: IpAddr) -> Self {
        Self { rank, size, key, ip, patience: Duration::from_secs(30), ports: 0..=0 }
    }

    /// Opens a listening socket where the user allows it. `open` makes a socket and binds it to the
    /// given address, and is called again with another port while it fails with `AddrInUse`.
    pub fn bind<T>(&self, open: impl FnMut(SocketAddr) -> io::Result<T>) -> io::Result<T> {
        // A host's ranks start together, so each begins its search elsewhere.
        super::bind_within(self.ip, &self.ports, self.rank, open)
    }
}

/// The random secret that a job's ranks share. It never prints.
#[derive(Clone)]
pub struct JobKey([u8; 32]);

impl JobKey {
    /// Wraps 32 random bytes.
    pub fn new(secret: [u8; 32]) -> Self {
        Self(secret)
    }

    /// A value that only holders of the key can compute, different for each purpose and message.
    pub fn prove(&self, purpose: &str, message: &[u8]) -> [u8; 32] {
        let key = blake3::derive_key(purpose, &self.0);
        blake3::keyed_hash(&key, message).into()
    }

    /// Checks the result of [`prove`](Self::prove) in constant time.
    pub fn verify(&self, purpose: &str, message: &[u8], proof: &[u8; 32]) -> bool {
        blake3::Hash::from(self.prove(purpose, message)) == *proof
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKey(..)")
    }
}
