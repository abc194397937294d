//! Rankwire's engine. Programs use it through the `rankwire` crate.
#![allow(dead_code, unused_imports)]

mod element;
mod error;
mod memory;
#[doc(hidden)]
pub mod os;
pub mod transport;

pub use element::{Element, ElementType, Plain};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Buffer, RecvBuffer, SendBuffer};
pub use num_complex::Complex;

/// A process's number within a communicator, from zero.
pub type Rank = usize;
