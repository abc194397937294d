//! Connection ids, made without quinn's thread-local generator.
//!
//! `exit` destroys a thread's locals before it runs the program's exit handlers, and those may still
//! open a link, in `MPI_Finalize` for one.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator};
use rankwire_runtime::transport::JobKey;

const LEN: usize = 8;

/// A keyed hash of a counter, which looks random to whoever lacks the secret.
pub struct Ids {
    secret: JobKey,
    count: u64,
}

impl Ids {
    pub fn new(secret: JobKey) -> Self {
        Self { secret, count: 0 }
    }
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        self.count += 1;
        ConnectionId::new(
            &self.secret.prove("rankwire quic id 1", &self.count.to_le_bytes())[..LEN],
        )
    }

    fn cid_len(&self) -> usize {
        LEN
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
