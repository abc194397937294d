//! What every layer uses: errors, ids, elements, groups, memory, settings and the system.

pub(crate) mod cuda;
mod element;
mod error;
mod fuse;
mod group;
mod ids;
mod job;
mod lock;
mod memory;
pub mod os;
mod per_peer;
mod tuning;
mod value;

pub use element::{Element, ElementType, Plain};
pub(crate) use element::{Shape, pack_all, unpack_all};
pub use error::{Error, ErrorKind, Result, Setback, sign_errors, take_setback};
pub(crate) use error::{Facts, Fault};
pub(crate) use fuse::{Fuse, die};
pub(crate) use group::Group;
pub(crate) use ids::CollectiveId;
pub use ids::{MAX_TAG, Rank, Tag};
pub use job::{Peer, Stage, Standing};
pub use lock::{BiasedGuard, BiasedLock};
pub use memory::lasting;
pub(crate) use memory::{
    Block, Borrowed, Lender, Memory, Nothing, Piece, Region, STAGED_BYTES, Staged, StagedLoan,
};
pub use memory::{Buffer, Foreign, MemoryKind, RecvBuffer, SendBuffer, Sink, Source, Truncating};
pub use memory::{
    DeviceBuffer, Gapped, Item, RecvData, Rows, Run, Runs, Scattered, SendData, Strided,
};
pub(crate) use per_peer::PerPeer;
pub use tuning::Tuning;
pub(crate) use value::{decode, encode};

/// Payloads up to this size are small: only credits limit them, and bulk makes way for them.
/// One takes 33 us on a gigabit link.
pub(crate) const SMALL: usize = 4 << 10;

/// With a fixed seed, so that a simulation replays.
pub(crate) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
