//! Rankwire's engine. Programs use it through the `rankwire` crate.

mod memory;
#[doc(hidden)]
pub mod os;
pub mod transport;

/// A process's number within a communicator, from zero.
pub type Rank = usize;
