//! Files that many ranks read and write, over the public collectives.
//!
//! An access is a [`Placement`], which says where its bytes lie in the file, and the memory that
//! they come from or go to. A rank makes one alone (`independent`), or all make theirs together
//! (`two_phase`). The MPI library and the calls for `.npy` files both build on these.

mod agreement;
mod batch;
mod coverage;
mod descriptor;
mod independent;
#[cfg(target_os = "linux")]
mod mapping;
mod memory;
mod npy;
mod placement;
mod two_phase;

pub use agreement::agree;
pub use descriptor::{File, Lock};
pub use npy::Dtype;
pub use placement::Placement;
pub use two_phase::Aggregation;
