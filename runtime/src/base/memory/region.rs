//! A stretch of memory with no lifetime.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;

/// Bytes on loan to the engine for the length of one operation.
///
/// The engine writes each byte through one region at a time, and never while it reads it: transfers
/// cut their regions into disjoint pieces, and a schedule orders the steps that overlap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    start: NonNull<u8>,
    /// With [`READ_ONLY`], so that a region is two words and travels in registers.
    len: usize,
}

/// No slice is this long.
const READ_ONLY: usize = 1 << (usize::BITS - 1);

// SAFETY: these are plain bytes, and the loan lets any thread that drives the engine use them.
unsafe impl Send for Region {}

impl Region {
    pub const EMPTY: Self = Self { start: NonNull::dangling(), len: 0 };

    /// # Safety
    /// The bytes stay in place and unchanged for as long as this region or a part of it is used.
    #[inline]
    pub unsafe fn reading(bytes: &[u8]) -> Self {
        Self { len: bytes.len() | READ_ONLY, start: NonNull::from(bytes).cast() }
    }

    /// # Safety
    /// The bytes stay in place, and are reached in no other way, for as long as this region or a
    /// part of it is used.
    #[inline]
    pub unsafe fn writing(bytes: &mut [u8]) -> Self {
        Self { len: bytes.len(), start: NonNull::from(bytes).cast() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len & !READ_ONLY
    }

    pub fn as_ptr(self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.start.as_ptr(), self.len())
    }

    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(
            offset <= self.len() && len <= self.len() - offset,
            "a part lies within its region"
        );
        // SAFETY: the offset is within the region, as just checked.
        Self { start: unsafe { self.start.add(offset) }, len: len | self.len & READ_ONLY }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the constructors' contract keeps the bytes valid, and the engine is not writing them.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.len & READ_ONLY == 0, "the region was lent for reading");
        // SAFETY: as above, and the engine is not using them through another region.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// Overwrites all of it. One number is the commonest payload, and is spared a call.
    #[inline(always)]
    pub fn fill(&mut self, bytes: &[u8]) {
        match (<&mut [u8; 8]>::try_from(self.bytes_mut()), bytes.try_into()) {
            (Ok(into), Ok(word)) => *into = word,
            _ => self.bytes_mut().copy_from_slice(bytes),
        }
    }
}
