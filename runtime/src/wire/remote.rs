//! What origins and owners say to each other.

use serde::{Deserialize, Serialize, Serializer};

use super::Operator;
use crate::base::{CollectiveId, ElementType, SMALL};

/// The longest small access, in bytes: as for messages.
pub(crate) const SMALL_ACCESS: usize = SMALL;

/// A window is named after the collective that made it, so no name is ever reused.
pub(crate) type WindowId = CollectiveId;

/// A byte in the owner's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowAddress {
    pub window: WindowId,
    pub offset: u64,
}

/// Changes one element, and answers with its old value. Narrower elements use the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Atomic {
    /// Adds, wrapping around.
    Add(u64),
    /// Replaces one value with another.
    CompareSwap {
        /// What it must be.
        expected: u64,
        /// What it then becomes.
        new: u64,
    },
}

/// What an update does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Keep,
    Replace,
    /// Replaces each element of this many bytes that is as expected.
    Swap(u32),
    Combine(Operator, ElementType),
}

/// An access to `count` rows of `len` bytes, `stride` apart, that the owner does in one step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Update {
    pub len: u32,
    pub count: u32,
    pub stride: i64,
    pub change: Change,
    /// Whether it is answered with the old bytes.
    pub fetches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RemoteFrame<'a> {
    /// Asks for an answer with these bytes. A flush asks for none.
    Get {
        at: WindowAddress,
        len: u32,
    },
    /// Has no answer.
    Put {
        at: WindowAddress,
        #[serde(serialize_with = "in_one_copy")]
        bytes: &'a [u8],
    },
    Atomic {
        at: WindowAddress,
        atomic: Atomic,
    },
    Update {
        at: WindowAddress,
        update: Update,
        #[serde(serialize_with = "in_one_copy")]
        operand: &'a [u8],
        /// Empty unless it swaps.
        #[serde(serialize_with = "in_one_copy")]
        expected: &'a [u8],
    },
    /// Answers the oldest get, update or atomic that has had no answer.
    Answer {
        #[serde(serialize_with = "in_one_copy")]
        bytes: &'a [u8],
    },
    /// In place of an answer: the sender has no such window.
    Refusal,
    /// Asks for these bytes to be announced as [`ChunkLabel::Got`].
    GetChunk {
        at: WindowAddress,
        len: u32,
        chunk: u64,
    },
    /// A chunk announced as [`ChunkLabel::Put`] is in the window.
    ChunkWritten {
        chunk: u64,
    },
    /// The chunk will be neither announced nor written.
    ChunkRefused {
        chunk: u64,
    },
    /// The sender's accesses to this window have ended, and it will make no more.
    Release {
        window: WindowId,
    },
}

/// Labels the announcement of a chunk, which its origin has numbered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ChunkLabel {
    Put { at: WindowAddress, chunk: u64 },
    Got { chunk: u64 },
}

impl RemoteFrame<'_> {
    /// Whether bulk should make way for it.
    pub fn is_small_access(&self) -> bool {
        matches!(
            self,
            Self::Get { .. } | Self::Put { .. } | Self::Atomic { .. } | Self::Answer { .. }
        )
    }
}

fn in_one_copy<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
