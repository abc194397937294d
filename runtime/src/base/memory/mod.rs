//! Memory as users, the engine and the transports see it.
//!
//! The engine works on [`Region`]s: a pointer and a length. One rule keeps them valid: **an
//! operation does not end until the engine and the transport have let go of its memory, and the
//! memory is not touched or freed until the operation has ended.** The `api::loan` module upholds
//! the second half, and the protocol the first.

mod block;
mod buffer;
mod foreign;
mod owned;
mod region;
mod span;

pub(crate) use block::Block;
pub use buffer::Buffer;
pub use foreign::{Foreign, MemoryKind};
pub(crate) use owned::Nothing;
pub use owned::{RecvBuffer, SendBuffer, Truncating};
pub(crate) use region::Region;
pub(crate) use span::Lender;
pub use span::{Sink, Source};
