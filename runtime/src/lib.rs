//! Rankwire's engine. Programs use it through the `rankwire` crate.
//!
//! The modules form layers, and each imports only from lower ones. `docs/architecture.md` draws them.

mod api;
mod base;
mod collective;
mod engine;
mod flow;
#[doc(hidden)]
pub mod fuzzing;
mod matching;
mod membership;
#[doc(hidden)]
pub mod node;
mod observe;
mod peer;
mod progress;
#[doc(hidden)]
pub mod recovery;
mod remote;
mod request;
mod tagged;
mod transfer;
pub mod transport;
mod wire;

pub use api::*;
#[doc(hidden)]
pub use base::os;
pub use base::{Buffer, Foreign, MemoryKind, RecvBuffer, SendBuffer, Truncating};
pub use base::{Element, ElementType, Error, ErrorKind, MAX_TAG, Plain, Rank, Result, Tag};
pub use collective::{Layout, Neighbours, op};
pub use num_complex::Complex;
pub use observe::{Counters, LaneCounters, PeerCounters};
pub use request::CompletionQueue;
