//! A buffer whose parts can travel separately.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use bytemuck::Pod;

use super::Block;

/// An owned slice from a pool, which splits and rejoins without copying. Send one part while you
/// compute on the rest.
///
/// ```
/// # use rankwire_runtime::Buffer;
/// let mut grid = Buffer::<f64>::zeroed(100);
/// let mut last_row = grid.split_off(90);
/// last_row.fill(1.0);
/// grid.join(last_row).unwrap();
/// assert_eq!((grid.len(), grid[89], grid[90]), (100, 0.0, 1.0));
/// ```
// The buffers that share a block cover disjoint ranges of it.
pub struct Buffer<T> {
    block: Arc<Block>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// A buffer of `len` zeros.
    ///
    /// # Panics
    /// If there is not enough memory.
    #[track_caller]
    pub fn zeroed(len: usize) -> Self {
        let bytes = len.checked_mul(size_of::<T>());
        let block = bytes.and_then(|bytes| Block::pooled(bytes, align_of::<T>()));
        let block = Arc::new(block.expect("not enough memory for the buffer"));
        let mut buffer = Self { block, offset: 0, len, element: PhantomData };
        buffer.fill(T::zeroed());
        buffer
    }
}

impl<T> Buffer<T> {
    /// Keeps the elements before `at`, and returns the rest.
    ///
    /// # Panics
    /// If `at` is past the end.
    #[must_use]
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.len, "can't split a buffer of {} elements at {at}", self.len);
        let (offset, len) = (self.offset + at, self.len - at);
        self.len = at;
        Self { block: self.block.clone(), offset, len, element: PhantomData }
    }

    /// Takes back the part that lies directly after this one. Any other buffer is returned.
    pub fn join(&mut self, next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.block, &next.block) || self.offset + self.len != next.offset {
            return Err(next);
        }
        self.len += next.len;
        Ok(())
    }

    fn start(&self) -> *mut T {
        self.block.start().as_ptr().cast::<T>().wrapping_add(self.offset)
    }
}

impl<T: Pod> From<&[T]> for Buffer<T> {
    #[track_caller]
    fn from(elements: &[T]) -> Self {
        let mut buffer = Self::zeroed(elements.len());
        buffer.copy_from_slice(elements);
        buffer
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the range lies in an initialised block aligned for `T`, which is `Pod`.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and no other buffer covers this range.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
