//! Who drives the engine: a waiting caller if there is one, and otherwise a sleeping thread.

mod handover;
mod policy;
mod shared;
mod sleeper;
mod slowness;
mod waiting;

pub(crate) use shared::Shared;
pub use shared::{Clock, Report, is_in_chore};
pub(crate) use slowness::measure_slowness;
pub(crate) use waiting::Polled;
