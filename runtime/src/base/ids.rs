//! The numbers that name ranks, messages and collectives.

use serde::{Deserialize, Serialize};

/// A process's number within a communicator, from zero.
pub type Rank = usize;

/// A number from zero to [`MAX_TAG`] that tells messages apart.
pub type Tag = u32;

/// The highest tag.
pub const MAX_TAG: Tag = i32::MAX as Tag;

/// One call of a collective: the `sequence`th on its communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CollectiveId {
    pub context: u64,
    pub sequence: u64,
}
