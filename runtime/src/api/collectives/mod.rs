//! Operations that all ranks of a communicator call together.

mod allocating;
mod borrowed;
mod derived;
mod grid;
mod launch;
mod owned;
mod plan;

pub use grid::Grid;
pub use plan::Plan;
