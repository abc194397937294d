//! Memory as users, the engine and the transports see it.
//!
//! The engine works on [`Region`]s, a pointer and a length, and on [`Staged`] memory. One rule keeps them valid: **an
//! operation does not end until the engine and the transport have let go of its memory, and the
//! memory is not touched or freed until the operation has ended.** The `api::loan` module upholds
//! the second half, and the protocol the first.

#[cfg(feature = "ndarray")]
mod arrays;
mod block;
mod buffer;
mod data;
mod device_buffer;
mod foreign;
pub mod lasting;
mod owned;
mod region;
mod rows;
mod run;
mod scattered;
mod span;
mod staged;
mod strided;

pub(crate) use block::Block;
pub use buffer::Buffer;
pub(crate) use data::{Borrowed, Memory};
pub use data::{RecvData, SendData};
pub use device_buffer::DeviceBuffer;
pub use foreign::{Foreign, MemoryKind};
pub(crate) use owned::Nothing;
pub use owned::{RecvBuffer, SendBuffer, Truncating};
pub(crate) use region::Region;
pub use run::{Item, Rows, Run, Runs};
pub use scattered::Scattered;
pub(crate) use span::Lender;
pub use span::{Sink, Source};
pub use staged::Gapped;
pub(crate) use staged::{Piece, STAGED_BYTES, Staged, StagedLoan};
pub use strided::Strided;
