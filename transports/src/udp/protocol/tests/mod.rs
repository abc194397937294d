//! The protocol in virtual time: datagram by datagram, and between hosts of a simulated network.

mod handlers;
mod network;
mod runs;

use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source};

/// Everything that an endpoint reported about its one peer.
#[derive(Default)]
pub struct Events {
    pub priority: Vec<u8>,
    pub bulk: Vec<u8>,
    pub sources_back: usize,
    sinks_back: usize,
    writable: bool,
    failures: Vec<io::Error>,
}

impl Inbox for Events {
    fn priority(&mut self, _: Rank, bytes: &[u8]) {
        self.priority.extend_from_slice(bytes);
    }

    fn writable(&mut self, _: Rank) {
        self.writable = true;
    }

    fn sent(&mut self, _: Rank, _: Source) {
        self.sources_back += 1;
    }

    fn received(&mut self, _: Rank, sink: Sink) {
        self.sinks_back += 1;
        self.bulk.extend_from_slice(&sink);
    }

    fn failed(&mut self, _: Rank, cause: io::Error) {
        self.failures.push(cause);
    }
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
