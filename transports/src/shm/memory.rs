//! What the rings and doorbells need from shared memory, so that `loom` can stand in for it.

use std::sync::atomic::Ordering;

/// The size of an atomic word.
pub(super) const WORD: usize = size_of::<u64>();

/// Memory that another process may change at any time. Offsets are in bytes, and one that is out
/// of bounds is our own bug and panics.
pub(super) trait Memory {
    /// The unit that cores pass between them. A power of two, of at least two words.
    const LINE: usize;

    fn load(&self, offset: usize, order: Ordering) -> u64;
    fn store(&self, offset: usize, value: u64, order: Ordering);
    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, offset: usize, bits: u64, order: Ordering) -> u64;
    fn fence(order: Ordering);

    fn write(&self, offset: usize, bytes: &[u8]);
    fn read(&self, offset: usize, bytes: &mut [u8]);
}
