//! A receive, from its posting to its result.

use std::sync::Arc;

use super::completion::Received;
use crate::base::{Block, ElementType, Group, Rank, Region, SMALL, Shape, StagedLoan, Tag};

/// Where a receive puts its message.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Into(Region, &'static Shape),
    /// Like `Into`, but a longer message gets memory as for `Allocate`.
    Spilling(Region, &'static Shape),
    Allocate(&'static Shape),
    /// A message that can't be unpacked piece by piece gets memory as for `Allocate`.
    Staged {
        staged: StagedLoan,
        shape: &'static Shape,
        spills: bool,
    },
    /// A probe, which leaves the message where it is.
    Nowhere,
}

impl Target {
    /// Whether more than a small message may fit.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        match self {
            Self::Into(room, _) | Self::Spilling(room, _) => room.len() > SMALL,
            Self::Staged { staged, .. } => staged.len() > SMALL,
            Self::Allocate(_) | Self::Nowhere => true,
        }
    }

    /// The memory for a message of the same type that fits. Others need more checks.
    #[inline(always)]
    pub fn plain_fit(&self, element: ElementType, bytes: usize) -> Option<Region> {
        let (Self::Into(region, shape) | Self::Spilling(region, shape)) = self else { return None };
        let fits = bytes == region.len() || (bytes < region.len() && shape.size == 1);
        (shape.kind == element && fits).then(|| region.part(0, bytes))
    }
}

/// What a receive or a probe found. It is moved often on the way to the caller, so it is kept small.
pub(crate) struct Delivery {
    pub peer: Rank,
    pub tag: Tag,
    pub bytes: usize,
    /// Its place among all arrivals.
    pub order: u64,
    /// The payload, for [`Target::Allocate`].
    pub block: Option<Box<Block>>,
}

impl From<Received> for Delivery {
    #[inline(always)]
    fn from(Received { peer, tag, bytes }: Received) -> Self {
        Self { peer: peer as Rank, tag, bytes: bytes as usize, order: 0, block: None }
    }
}

/// A delivery, with what it takes to offer its message again.
pub(crate) struct Match {
    pub delivery: Delivery,
    pub context: u64,
    pub element: ElementType,
}

pub(crate) struct Receive {
    pub target: Target,
    pub state: ReceiveState,
}

#[repr(u8)]
pub(crate) enum ReceiveState {
    /// Only a receive from any source keeps its group, to know whose death concerns it.
    Posted {
        key: u64,
        group: Option<Arc<Group>>,
    },
    Probing {
        group: Arc<Group>,
    },
    Matched(Match, Fill),
    Empty,
}

pub(crate) enum Fill {
    Filling,
    /// Filling, only to pass the payload on to another receive.
    Returning,
    Full,
}

impl Receive {
    /// Empties the place, and returns what was delivered there.
    #[inline(always)]
    pub(super) fn end(place: &mut Option<Self>) -> Option<Delivery> {
        let ReceiveState::Matched(Match { delivery, .. }, Fill::Full) = &mut place.as_mut()?.state
        else {
            *place = None;
            return None;
        };
        let delivery = Delivery { block: delivery.block.take(), ..*delivery };
        // It owns nothing now, but dropping it would be a call.
        std::mem::forget(place.take());
        Some(delivery)
    }
}

impl Match {
    /// The memory that the message goes to. A probe has none, nor has one that is staged.
    pub fn payload(&mut self, target: Target) -> Option<Region> {
        match (target, &mut self.delivery.block) {
            (_, Some(block)) => Some(block.region()),
            (Target::Into(into, _) | Target::Spilling(into, _), _) => {
                Some(into.part(0, self.delivery.bytes))
            }
            _ => None,
        }
    }
}
