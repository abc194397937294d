//! What a receive accepts, and what a message is.

use crate::base::{Rank, Tag};

const ANY: u32 = u32::MAX;
/// Exact, any tag, any peer, and both.
pub(super) const FORMS: usize = 4;

/// What a receive accepts or, with no wildcard, what a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    context: u64,
    peer: u32,
    tag: u32,
}

impl Pattern {
    #[inline(always)]
    pub fn new(context: u64, peer: Option<Rank>, tag: Option<Tag>) -> Self {
        Self { context, peer: peer.map_or(ANY, |peer| peer as u32), tag: tag.unwrap_or(ANY) }
    }

    pub fn peer(self) -> Option<Rank> {
        (self.peer != ANY).then_some(self.peer as Rank)
    }

    pub fn context(self) -> u64 {
        self.context
    }

    pub fn tag(self) -> Option<Tag> {
        (self.tag != ANY).then_some(self.tag)
    }

    #[inline(always)]
    pub fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.peer == message.peer || self.peer == ANY)
            && (self.tag == message.tag || self.tag == ANY)
    }

    pub(super) fn form(self) -> usize {
        usize::from(self.tag == ANY) | usize::from(self.peer == ANY) << 1
    }

    pub(super) fn widened(self, form: usize) -> Self {
        let tag = if form & 1 == 0 { self.tag } else { ANY };
        let peer = if form & 2 == 0 { self.peer } else { ANY };
        Self { tag, peer, ..self }
    }
}
