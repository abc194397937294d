//! Counts that show whether a peer called the collectives that this rank did.

use crate::wire::Kind;

/// The messages of all collectives between this rank and one peer.
#[derive(Default)]
pub(crate) struct StepCounts {
    sent: u64,
    last_sent: Option<Kind>,
    /// Those of the peer's that a collective here has taken.
    pub taken: u64,
    /// The same count at the peer, from its goodbye.
    taken_by_peer: u64,
}

impl StepCounts {
    #[inline]
    pub fn count_sent(&mut self, kind: Kind) {
        self.sent += 1;
        self.last_sent = Some(kind);
    }

    /// The peer gives no count if it has met a failure, which excuses what it left out.
    pub fn settle(&mut self, taken_by_peer: Option<u64>) {
        self.taken_by_peer = taken_by_peer.unwrap_or(u64::MAX);
    }

    /// The last collective, if the peer is not known to have taken all of its messages.
    pub fn unsettled(&self) -> Option<Kind> {
        self.last_sent.filter(|_| self.sent > self.taken_by_peer)
    }
}
