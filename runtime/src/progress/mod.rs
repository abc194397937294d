//! Who drives the engine: a waiting caller if there is one, and otherwise a sleeping thread.

mod handover;
mod policy;
mod pollers;
mod shared;
mod sleeper;
mod waiting;

pub(crate) use shared::{Afterwards, Shared};
pub use shared::{Clock, Report, is_in_callback};
pub(crate) use waiting::Polled;
pub(crate) use waiting::Signal;
