//! Who drives the engine: a waiting caller if there is one, and otherwise a sleeping thread.

mod fuse;
mod habit;
mod handover;
mod shared;
mod sleeper;
mod slowness;
mod times;
mod waiting;

pub(crate) use fuse::Fuse;
pub(crate) use handover::Driven;
pub(crate) use shared::Shared;
pub use shared::{Clock, is_in_chore};
pub(crate) use slowness::measure_slowness;
pub(crate) use waiting::Polled;
