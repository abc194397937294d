//! The part of a request slot that callers read without the engine's lock.
//!
//! Only the lock's holder starts and ends a slot. Its release store of the state is its last touch of
//! the operation's memory, so a caller that loads that state owns the memory again. The caller then
//! pushes the slot on a free list, which the lock's holder takes whole.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicU64};

/// Ends the free list.
pub const NONE: u32 = u32::MAX;

/// Also the state of one that has ended, and whose outcome must be taken under the lock.
const UNPUBLISHED: u32 = 0;
const SUCCEEDED: u32 = 1;
const DELIVERED: u32 = 2;

/// What a receive found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Received {
    pub peer: u32,
    pub tag: u32,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct Completion {
    state: AtomicU32,
    /// The slot's place in its engine's table.
    index: AtomicU32,
    next_free: AtomicU32,
    peer: AtomicU32,
    tag: AtomicU32,
    bytes: AtomicU64,
}

/// Slots that callers have collected.
pub struct FreeList(AtomicU32);

impl Completion {
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.index.load(Relaxed)
    }

    pub fn assign(&self, index: u32) {
        self.index.store(index, Relaxed);
    }

    /// Makes the slot ready for a new operation, and returns the next free one.
    #[inline(always)]
    pub fn start(&self) -> u32 {
        self.state.store(UNPUBLISHED, Relaxed);
        self.next_free.load(Relaxed)
    }

    /// Puts the slot ahead of `next` in a list that is not shared.
    #[inline(always)]
    pub fn link(&self, next: u32) {
        self.next_free.store(next, Relaxed);
    }

    #[inline(always)]
    pub fn publish(&self, found: Option<Received>) {
        let Some(found) = found else { return self.state.store(SUCCEEDED, Release) };
        self.peer.store(found.peer, Relaxed);
        self.tag.store(found.tag, Relaxed);
        self.bytes.store(found.bytes, Relaxed);
        self.state.store(DELIVERED, Release);
    }

    /// Reads the outcome and frees the slot, if one was published. Only the request may call it.
    #[inline(always)]
    pub fn collect<R>(
        &self,
        free: &FreeList,
        read: impl FnOnce(Option<Received>) -> R,
    ) -> Option<R> {
        let found = match self.state.load(Acquire) {
            UNPUBLISHED => return None,
            SUCCEEDED => None,
            _ => Some(Received {
                peer: self.peer.load(Relaxed),
                tag: self.tag.load(Relaxed),
                bytes: self.bytes.load(Relaxed),
            }),
        };
        let found = read(found);
        // The list is only ever taken whole, so a head that comes back unchanged does no harm.
        let push = |head| {
            self.link(head);
            Some(self.index())
        };
        let _ = free.0.fetch_update(Release, Relaxed, push);
        Some(found)
    }
}

impl FreeList {
    pub fn new() -> Self {
        Self(AtomicU32::new(NONE))
    }

    /// Empties the list, and returns its first slot.
    pub fn take(&self) -> u32 {
        self.0.swap(NONE, Acquire)
    }
}
