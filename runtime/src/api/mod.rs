//! What programs call.

mod claim;
mod collectives;
mod communicator;
mod counters;
mod loan;
mod message;
mod point_to_point;
mod recovery;
mod request;
mod shutdown;
mod windows;

pub use claim::Claim;
pub use collectives::{Grid, Plan};
pub use communicator::Communicator;
pub use message::{Message, Source, Status, TagFilter};
pub use request::Request;
#[cfg(target_os = "linux")]
pub use windows::SharedArray;
pub use windows::{Integer, Window};
