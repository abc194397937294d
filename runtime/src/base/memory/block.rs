//! Memory that the engine allocates, and the pool that spares it page faults.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use super::{Region, lasting};
use crate::base::Plain;

/// Below this, the allocator reuses memory by itself.
const SMALLEST_POOLED: usize = 64 << 10;
/// The most that the pool holds on to.
const POOL_BYTES: usize = 64 << 20;
/// What `calloc` gives. Asking for more would touch every page of a block at once.
const POOL_ALIGN: usize = 16;

static POOL: Mutex<Vec<Block>> = Mutex::new(Vec::new());

/// An initialised allocation.
#[derive(Debug)]
pub(crate) struct Block {
    start: NonNull<u8>,
    layout: Layout,
    pooled: bool,
    /// Whether a NIC may keep it registered.
    is_lasting: bool,
}

// SAFETY: a block owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: a shared block gives out nothing but its address.
unsafe impl Sync for Block {}

impl Block {
    /// Exactly `len` zeros, or `None` if there is no room.
    pub fn zeroed(len: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len, align).ok()?;
        let start = match len {
            0 => std::ptr::without_provenance_mut(align),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc_zeroed(layout) },
        };
        Some(Self { start: NonNull::new(start)?, layout, pooled: false, is_lasting: false })
    }

    fn lasting(len: usize, align: usize) -> Option<Self> {
        let mut block = Self::zeroed(len, align)?;
        block.is_lasting = len >= lasting::SHORTEST;
        // SAFETY: it is removed when the block is freed, and is never handed to a vector.
        unsafe { lasting::add(block.start.as_ptr().cast(), len) };
        Some(block)
    }

    /// At least `len` bytes, which may hold what an earlier user left.
    pub fn pooled(len: usize, align: usize) -> Option<Self> {
        if !(SMALLEST_POOLED..=POOL_BYTES).contains(&len) || align > POOL_ALIGN {
            return Self::lasting(len, align);
        }
        let len = len.next_power_of_two();
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        let mut block = match pool.iter().rposition(|block| block.layout.size() == len) {
            Some(index) => pool.remove(index),
            None => Self::lasting(len, POOL_ALIGN)?,
        };
        block.pooled = true;
        Some(block)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block owns this many initialised bytes.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }

    /// The whole block, for the operation that keeps it until it ends.
    pub fn region(&mut self) -> Region {
        // SAFETY: moving a block leaves its bytes in place, and the operation outlives its regions.
        unsafe { Region::writing(self.bytes()) }
    }

    /// Hands the allocation to a vector. It must have been made for whole, aligned `T`s.
    pub fn into_vec<T>(self, _: Plain<T>) -> Vec<T> {
        let len = self.layout.size() / size_of::<T>();
        assert_eq!((Layout::array::<T>(len), self.is_lasting), (Ok(self.layout), false));
        let start = ManuallyDrop::new(self).start.as_ptr().cast();
        // SAFETY: the global allocator made it with the vector's layout, and any bytes are a `T`.
        unsafe { Vec::from_raw_parts(start, len, len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.pooled {
            let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
            pool.push(Self { pooled: false, ..*self });
            let mut held: usize = pool.iter().map(|block| block.layout.size()).sum();
            while held > POOL_BYTES {
                held -= pool.remove(0).layout.size();
            }
        } else if self.layout.size() > 0 {
            if self.is_lasting {
                lasting::remove(self.start.as_ptr().cast());
            }
            // SAFETY: `zeroed` allocated it with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}
