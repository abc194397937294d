//! What the side channel's priority lane carries: a length of four bytes, little-endian, and then a
//! [`Frame`] and its payload.

use rankwire_runtime::transport::Atomic;
use serde::{Deserialize, Serialize};

use super::address::RemoteAddress;
use super::path::Hello;

/// The longest payload.
pub(super) const PIECE: usize = 128 << 10;
pub(super) const LONGEST_FRAME: usize = PIECE + 64;

/// The first three name a path.
#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    Hello(usize, Hello),
    Ready(usize),
    /// With the cause.
    Refuse(usize),
    /// With the next bytes of the engine's priority lane.
    Priority,
    Ask(Question),
    /// With the bytes that the oldest question asked for.
    Answer,
}

/// A read or an access that the owner is to do.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Exposed {
        number: u16,
        address: u64,
        len: usize,
    },
    Get(RemoteAddress, usize),
    /// With the bytes.
    Put(RemoteAddress),
    Atomic(RemoteAddress, Atomic),
}
