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
mod scope;
mod shutdown;
mod staging;
mod trace_region;
mod waiting;
mod windows;

pub use claim::Claim;
pub use collectives::{Grid, Plan};
pub use communicator::Communicator;
#[doc(hidden)]
pub use communicator::WeakCommunicator;
pub use message::{Message, Source, Status, TagFilter};
pub use request::Request;
pub use scope::{Scope, ScopedReceive};
pub use trace_region::TraceRegion;
pub use waiting::{wait_all, wait_any, wait_any_timeout};
#[doc(hidden)]
pub use windows::Alteration;
#[cfg(target_os = "linux")]
pub use windows::SharedArray;
pub use windows::{Integer, Window};
