//! What a rank knows of the others in its job.

use std::sync::Arc;

/// One rank of the job.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Ranks with equal names share a host.
    pub host: Arc<str>,
    /// Which of this rank's transports reaches it. Ignored for this rank itself.
    pub transport: usize,
}

/// How far this rank is on its way out. Every other rank must be told, as a [`Standing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It sends no more envelopes. May be skipped.
    Leaving,
    /// It needs and gives nothing more.
    Done,
}

/// What the control channel knows of a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// See [`Stage::Leaving`].
    Leaving,
    /// See [`Stage::Done`].
    Done,
    /// It has died. The text continues "rank 3 (node2) ".
    Dead(String),
}
