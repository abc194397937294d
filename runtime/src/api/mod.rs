//! What programs call.

mod claim;
mod collectives;
mod communicator;
mod completion_queue;
pub(crate) mod loan;
mod message;
mod point_to_point;
mod recovery;
pub(crate) mod request;

pub use crate::collective::{Layout, Neighbours};
pub use claim::Claim;
pub use collectives::{Grid, Plan};
pub use communicator::Communicator;
pub use completion_queue::CompletionQueue;
pub use message::{MAX_TAG, Message, Source, Status, Tag, TagFilter};
pub use request::Request;
