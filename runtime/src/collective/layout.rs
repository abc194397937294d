//! How users say where a buffer's blocks lie, and whom they are exchanged with.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::base::Rank;
use crate::wire::digest;

/// Where the blocks of a buffer lie: one range of elements for each rank or neighbour.
///
/// Blocks may be empty, lie in any order and leave gaps. Those that are received into must not
/// overlap. Clones are cheap.
///
/// ```
/// # use rankwire_runtime::Layout;
/// assert_eq!(*Layout::from_counts([3, 0, 2]), [0..3, 3..3, 3..5]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Layout {
    /// Kept so that finding a cached schedule doesn't read the ranges.
    hash: u32,
    ranges: Arc<[Range<usize>]>,
}

impl Layout {
    /// Blocks of these lengths, one after another from the start of the buffer.
    pub fn from_counts(counts: impl IntoIterator<Item = usize>) -> Self {
        let mut end = 0_usize;
        Self::from_ranges(counts.into_iter().map(|count| {
            let start = end;
            end = end.saturating_add(count);
            start..end
        }))
    }

    /// Blocks at these places.
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let ranges: Arc<[_]> = ranges.into_iter().collect();
        Self { hash: digest(ranges.iter().flat_map(|range| [range.start, range.end])), ranges }
    }
}

impl Deref for Layout {
    type Target = [Range<usize>];

    fn deref(&self) -> &Self::Target {
        &self.ranges
    }
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges.fmt(f)
    }
}

/// Whom one rank receives from and sends to in an [`exchange`](crate::Communicator::exchange).
///
/// A rank may be listed many times, this one too: the nth block sent to a rank meets the nth block
/// that it receives from the sender. The block of a `None` is left alone. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Neighbours {
    sources: Arc<[Option<Rank>]>,
    destinations: Arc<[Option<Rank>]>,
}

impl Neighbours {
    /// Takes lists of `Rank` or of `Option<Rank>`.
    pub fn new(
        sources: impl IntoIterator<Item: Into<Option<Rank>>>,
        destinations: impl IntoIterator<Item: Into<Option<Rank>>>,
    ) -> Self {
        Self {
            sources: sources.into_iter().map(Into::into).collect(),
            destinations: destinations.into_iter().map(Into::into).collect(),
        }
    }

    /// Who fills each block of the output.
    pub fn sources(&self) -> &[Option<Rank>] {
        &self.sources
    }

    /// Who gets each block of the input.
    pub fn destinations(&self) -> &[Option<Rank>] {
        &self.destinations
    }
}
