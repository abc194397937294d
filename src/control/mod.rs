//! The control channel: how ranks find each other, and hear when one leaves or dies.
//!
//! Every rank keeps one encrypted TCP connection to a hub in the launching process. The channel
//! depends on no transport and on no rank, so it also reports peers that never connected.

pub(crate) mod backoff;
pub(crate) mod encrypted;
pub(crate) mod handshake;
pub(crate) mod heartbeat;
pub(crate) mod listener;
pub(crate) mod reader;
pub(crate) mod search;
pub(crate) mod table;
pub(crate) mod trace;
pub(crate) mod wire;

/// Heartbeats in one liveness timeout. Both ends count silent intervals and not the time on a clock,
/// so a job that was suspended as a whole resumes unharmed.
pub(crate) const BEATS: u32 = 16;
