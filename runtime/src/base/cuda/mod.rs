//! CUDA devices, through the driver's library. It is loaded at run time, and needs to be of CUDA 12.

mod copies;
mod device;
mod driver;
mod stream;

pub(crate) use copies::{Copies, Direction, Lines};
pub(crate) use device::{Device, Export, PINNED_BLOCK, Pinned};
pub use driver::{device_count, has_driver, is_on_device};
pub use stream::{Enqueued, Stream};
