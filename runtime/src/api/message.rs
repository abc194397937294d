//! How messages are addressed and described.

use crate::base::{Group, Rank, Tag};
use crate::request::Received;

/// Whom a receive accepts a message from. A plain rank converts to this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Any rank of the communicator.
    Any,
    /// Only this one.
    Rank(Rank),
}

impl From<Rank> for Source {
    fn from(rank: Rank) -> Self {
        Self::Rank(rank)
    }
}

/// Which tag a receive accepts. A plain tag converts to this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagFilter {
    /// Any tag.
    Any,
    /// Only this one.
    Tag(Tag),
}

impl From<Tag> for TagFilter {
    fn from(tag: Tag) -> Self {
        Self::Tag(tag)
    }
}

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: Rank,
    /// The tag that it was sent with.
    pub tag: Tag,
    /// How many elements were received. For a probe or a serde value, how many bytes.
    pub len: usize,
}

/// A received message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message<D> {
    /// The payload. A buffer that was passed in keeps its length; `status.len` elements are new.
    pub data: D,
    /// Where it came from.
    pub status: Status,
}

impl Status {
    #[inline(always)]
    pub(super) fn of(group: &Group, found: Received, element_size: usize) -> Self {
        let peer = found.peer as Rank;
        let source = group.rank_of(peer).unwrap_or(peer);
        Self { source, tag: found.tag, len: found.bytes as usize / element_size }
    }
}
