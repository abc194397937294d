//! Rankwire's engine. Programs use it through the `rankwire` crate.

mod api;
mod collective;
mod element;
mod engine;
mod error;
mod fuzzing;
mod group;
mod loopback;
mod matcher;
mod memory;
#[doc(hidden)]
pub mod node;
mod observe;
#[doc(hidden)]
pub mod os;
mod progress;
mod protocol;
#[doc(hidden)]
pub mod recovery;
mod remote;
pub mod transport;
mod tuning;
mod value;
mod wire;

pub use api::*;
pub use collective::op;
pub use element::{Element, ElementType, Plain};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Buffer, Foreign, MemoryKind, RecvBuffer, SendBuffer, Truncating};
pub use num_complex::Complex;
pub use observe::{Counters, LaneCounters, PeerCounters};
#[cfg(target_os = "linux")]
pub use remote::SharedArray;
pub use remote::{Integer, Window};

/// A process's number within a communicator, from zero.
pub type Rank = usize;

/// With a fixed seed, so that a simulation replays.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
