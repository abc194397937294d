//! Where in its priority lane a peer is.

use std::ops::Range;

use crate::base::{Region, StagedLoan};
use crate::request::Owner;
use crate::wire::Envelope;

#[derive(Default)]
#[repr(u8)]
pub(crate) enum Reader {
    #[default]
    BetweenFrames,
    InFrame(Vec<u8>),
    /// In an eager payload that goes straight to its receive.
    Filling {
        into: Region,
        filled: usize,
        owner: Owner,
    },
    /// The same, where the receive's memory has gaps.
    Unpacking {
        into: StagedLoan,
        range: Range<usize>,
        owner: Owner,
    },
    /// In an eager payload that nobody has asked for yet.
    Keeping {
        bytes: Vec<u8>,
        filled: usize,
        envelope: Envelope,
    },
}

impl Reader {
    pub fn is_filling(&self) -> bool {
        matches!(self, Self::Filling { .. } | Self::Unpacking { .. })
    }

    /// Notes that so many bytes of a payload are in place. Returns how many were missing before.
    pub fn advance(&mut self, count: usize) -> usize {
        let room = match self {
            Self::Unpacking { range, .. } => range.len(),
            _ => self.target().map_or(0, |target| target.len()),
        };
        assert!(count <= room, "a transport fills no more than its target");
        match self {
            Self::Filling { filled, .. } | Self::Keeping { filled, .. } => *filled += count,
            Self::Unpacking { range, .. } => range.start += count,
            Self::BetweenFrames | Self::InFrame(_) => {}
        }
        room
    }

    pub fn target(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Filling { into, filled, .. } => Some(&mut into.bytes_mut()[*filled..]),
            Self::Keeping { bytes, filled, .. } => Some(&mut bytes[*filled..]),
            Self::BetweenFrames | Self::InFrame(_) | Self::Unpacking { .. } => None,
        }
    }
}
