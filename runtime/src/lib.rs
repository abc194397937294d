//! Rankwire's engine. Programs use it through the `rankwire` crate.
//!
//! The modules form layers, and each imports only from lower ones. `docs/architecture.md` draws them.

mod api;
mod base;
mod collective;
mod engine;
mod file;
mod flow;
#[doc(hidden)]
pub mod fuzzing;
mod matching;
mod membership;
#[doc(hidden)]
pub mod node;
mod observe;
pub mod op;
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
pub use base::cuda::{Enqueued, Stream, device_count};
#[doc(hidden)]
pub use base::os;
pub use base::{Buffer, Foreign, MemoryKind, RecvBuffer, SendBuffer, Truncating};
pub use base::{DeviceBuffer, RecvData, SendData, Strided};
pub use base::{Element, ElementType, Error, ErrorKind, MAX_TAG, Plain, Rank, Result, Tag};
pub use collective::{Layout, Neighbours};
pub use file::Dtype;
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use observe::{Counters, LaneCounters, PeerCounters};
pub use request::CompletionQueue;

/// For the MPI library only.
#[doc(hidden)]
pub mod files {
    pub use crate::base::os::spawn_masked;
    pub use crate::file::{Aggregation, File, Lock, Placement, agree};
}

/// For the MPI library only.
#[doc(hidden)]
pub mod lock {
    pub use crate::base::{BiasedGuard, BiasedLock};
}

/// For the MPI library only.
#[doc(hidden)]
pub mod scattered {
    pub use crate::api::Alteration;
    pub use crate::base::cuda::{has_driver, is_on_device};
    pub use crate::base::{Item, Rows, Run, Runs, Scattered};
}
