//! The memory of an access, a range of its packed bytes at a time.

use std::ops::Range;

use crate::base::{Element, Memory, RecvData, Result, SendData, Staged};

/// What is written.
pub(super) enum Input<'a> {
    Slice(&'a [u8]),
    /// With room for a packed range.
    Staged(Staged, Vec<u8>),
}

/// What is read into.
pub(super) enum Output<'a> {
    Slice(&'a mut [u8]),
    Staged(Staged, Vec<u8>),
}

impl<'a> Input<'a> {
    /// Nothing for a slice of elements that are not plain.
    pub fn of<B: SendData + ?Sized>(data: &'a B) -> Option<Self> {
        Some(match data.memory() {
            Memory::Slice(slice) => Self::Slice(B::Element::PLAIN?.bytes(slice)),
            Memory::Staged(staged) => Self::Staged(staged, Vec::new()),
        })
    }

    /// How much of it to take at once. Packed bytes should stay in the cache.
    pub fn step(&self) -> usize {
        if let Self::Slice(_) = self { SLICE_STEP } else { STAGED_STEP }
    }

    pub fn get(&mut self, range: Range<usize>) -> Result<&[u8]> {
        match self {
            Self::Slice(slice) => Ok(&slice[range]),
            Self::Staged(staged, room) => {
                let packed = grown(room, range.len());
                staged.pack_from(range.start, packed).map_err(|fault| fault.during("write"))?;
                Ok(packed)
            }
        }
    }
}

impl<'a> Output<'a> {
    /// Nothing for a slice of elements that are not plain.
    pub fn of<B: RecvData + ?Sized>(data: &'a mut B) -> Option<Self> {
        Some(match data.memory_mut() {
            Memory::Slice(slice) => Self::Slice(B::Element::PLAIN?.bytes_mut(slice)),
            Memory::Staged(staged) => Self::Staged(staged, Vec::new()),
        })
    }

    pub fn step(&self) -> usize {
        if let Self::Slice(_) = self { SLICE_STEP } else { STAGED_STEP }
    }

    /// Room for a range, which [`Self::settle`] then moves into place.
    pub fn room(&mut self, range: Range<usize>) -> &mut [u8] {
        match self {
            Self::Slice(slice) => &mut slice[range],
            Self::Staged(_, room) => grown(room, range.len()),
        }
    }

    /// Takes the start of the latest room's range.
    pub fn settle(&mut self, range: Range<usize>) -> Result<()> {
        let Self::Staged(staged, room) = self else { return Ok(()) };
        staged.unpack_from(range.start, &room[..range.len()]).map_err(|fault| fault.during("read"))
    }
}

/// A walk can't be left early, so this bounds the runs that are passed over after an error.
const SLICE_STEP: usize = 64 << 20;
const STAGED_STEP: usize = 1 << 20;

/// The first `len` bytes, with any contents.
pub(super) fn grown(room: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if room.len() < len {
        *room = vec![0; len];
    }
    &mut room[..len]
}
