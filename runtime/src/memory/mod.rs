//! Memory as the engine and the transports see it.

mod span;

pub use span::{Sink, Source};
