//! The one way in for memory that Rust does not own.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;

use super::Region;

/// Where memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The process's ordinary memory.
    Host,
}

/// Elements that something else allocated, such as a C program, as a buffer to send or receive.
///
/// ```
/// # use rankwire_runtime::{Foreign, MemoryKind};
/// let mut owner = vec![1.5_f64; 8];
/// let start = owner.as_mut_ptr();
/// // SAFETY: the vector holds eight elements, and only `middle` can reach it.
/// let middle = unsafe { Foreign::new(start.add(2), 4, MemoryKind::Host, owner) };
/// assert_eq!(*middle, [1.5; 4]);
/// ```
pub struct Foreign<T> {
    start: NonNull<T>,
    len: usize,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the constructor's contract makes it the elements' only user, like a `Box<[T]>`.
unsafe impl<T: Send> Send for Foreign<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Foreign<T> {}

impl<T: Pod> Foreign<T> {
    /// `owner` is dropped with the buffer, and so only after any operation on it has ended, even
    /// one whose request was dropped. It may be `()`. With no elements, `start` is ignored.
    ///
    /// # Safety
    /// `start` is aligned, and points to `len` initialised elements of this kind of memory. They
    /// stay in place when `owner` moves. From now until the buffer's last use, and for ever if its
    /// request is forgotten:
    /// - nothing else writes them;
    /// - if the buffer is received into or borrowed mutably, they are writable and nothing else
    ///   reads them.
    #[inline]
    pub unsafe fn new(
        start: *mut T,
        len: usize,
        kind: MemoryKind,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let MemoryKind::Host = kind;
        let start = NonNull::new(start).filter(|_| len > 0).unwrap_or(NonNull::dangling());
        Self { start, len, _owner: Box::new(owner) }
    }
}

impl Foreign<u8> {
    /// All of it, for the engine that keeps it until its operations have ended.
    pub(crate) fn region(&mut self) -> Region {
        // SAFETY: moving it leaves its bytes in place, and the engine uses only the region.
        unsafe { Region::writing(self) }
    }
}

impl<T: Pod + Send + Sync> From<Vec<T>> for Foreign<T> {
    fn from(mut elements: Vec<T>) -> Self {
        // SAFETY: the vector is only ever dropped, and moving it leaves its elements in place.
        unsafe { Self::new(elements.as_mut_ptr(), elements.len(), MemoryKind::Host, elements) }
    }
}

impl<T> Deref for Foreign<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the constructor's contract.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Foreign<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the constructor's contract.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> fmt::Debug for Foreign<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Foreign").field("start", &self.start).field("len", &self.len).finish()
    }
}
