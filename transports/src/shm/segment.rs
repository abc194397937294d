//! Shared pages with no name: a sealed memfd and its mapping.
//!
//! The pages are reserved before they are used and the size is sealed, so no access raises
//! `SIGBUS`. They are freed when the last process that holds them ends, however it ends. No Rust
//! reference ever covers bytes that a peer writes, other than as atomics.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{self, AtomicU64, Ordering};

use rankwire_runtime::transport::{Gapped, Sink, Source};
use rankwire_runtime::{Foreign, MemoryKind};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::retry_on_intr;
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use super::memory::{Memory, WORD};

pub(super) struct Segment {
    base: *mut u8,
    len: usize,
    /// The file's length, of which `len` bytes are mapped.
    size: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Segment {}

impl Segment {
    /// Makes `size` zeroed bytes and the descriptor that shares them, and maps the first `len`.
    pub fn create(size: usize, len: usize) -> io::Result<(Self, OwnedFd)> {
        let file = fs::memfd_create("rankwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, size as u64)?;
        reserve(&file, len)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file, size, len)?, file))
    }

    /// Maps a segment's first `len` bytes, after checking that it has `size` and can never have fewer.
    pub fn map(file: &OwnedFd, size: usize, len: usize) -> io::Result<Self> {
        assert!(len <= size);
        let is_sealed = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        if !is_sealed || fs::fstat(file)?.st_size as u64 != size as u64 {
            let cause = "the peer's shared memory is unsealed or has the wrong size";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0)? };
        Ok(Self { base: base.cast(), len, size })
    }

    /// Extends the mapping to the whole segment.
    pub fn map_all(&mut self) -> io::Result<()> {
        if self.len < self.size {
            // SAFETY: this is the whole mapping, nothing borrows it, and the file has `size` bytes.
            let base =
                unsafe { mm::mremap(self.base.cast(), self.len, self.size, MremapFlags::MAYMOVE)? };
            (self.base, self.len) = (base.cast(), self.size);
        }
        Ok(())
    }

    /// Reserves all of this rank's own segment, and maps it again as memory from `start` on. Call it
    /// once.
    pub fn lend(file: &OwnedFd, start: usize, len: usize) -> io::Result<Foreign<u8>> {
        reserve(file, start + len)?;
        let segment = Self::map(file, start + len, start + len)?;
        let bytes = segment.span(start, len);
        // SAFETY: the mapping lives as long as the buffer, and peers only read these bytes.
        Ok(unsafe { Foreign::new(bytes, len, MemoryKind::Host, Mutex::new(segment)) })
    }

    /// Writes `len` of a source's bytes, from `at` on.
    pub fn pack(&self, offset: usize, source: &Source, at: usize, len: usize) {
        // SAFETY: the span is inside the mapping.
        if !unsafe { source.pack(at, self.raw_slice(offset, len)) } {
            self.write(offset, &source[at..][..len]);
        }
    }

    pub fn pack_gapped(&self, offset: usize, payload: &mut Gapped<'_>, len: usize) {
        // SAFETY: the span is inside the mapping.
        unsafe { payload.pack(self.raw_slice(offset, len)) }
    }

    /// `target` came from an inbox.
    pub fn unpack_gapped(&self, offset: usize, target: &mut Gapped<'_>, len: usize) {
        // SAFETY: as in `read`.
        unsafe { target.unpack(self.raw_slice(offset, len)) }
    }

    pub fn unpack(&self, offset: usize, sink: &mut Sink, at: usize, len: usize) {
        // SAFETY: as in `read`.
        if !unsafe { sink.unpack(at, self.raw_slice(offset, len)) } {
            self.read(offset, &mut sink[at..][..len]);
        }
    }

    fn raw_slice(&self, offset: usize, len: usize) -> ptr::NonNull<[u8]> {
        ptr::NonNull::new(ptr::slice_from_raw_parts_mut(self.span(offset, len), len))
            .expect("it is mapped")
    }

    #[inline]
    fn span(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.base.wrapping_add(offset)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(WORD));
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.span(offset, WORD).cast()) }
    }
}

fn reserve(file: &OwnedFd, len: usize) -> io::Result<()> {
    Ok(retry_on_intr(|| fs::fallocate(file, FallocateFlags::empty(), 0, len as u64))?)
}

/// Copies in pieces for which the C library uses vector moves. Its `rep movsb` takes up to eight
/// times as long on AMD's Zen 3, depending on how the two addresses are aligned.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    const PIECE: usize = 2 << 10;
    let mut done = 0;
    while done < len {
        let piece = PIECE.min(len - done);
        // SAFETY: the caller's promise, for a part of its bytes.
        unsafe { ptr::copy_nonoverlapping(from.add(done), to.add(done), piece) };
        done += piece;
    }
}

impl Memory for Segment {
    const LINE: usize = 64;

    #[inline]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.word(offset).load(order)
    }

    #[inline]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.word(offset).store(value, order);
    }

    #[inline]
    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64 {
        self.word(offset).swap(value, order)
    }

    #[inline]
    fn fetch_or(&self, offset: usize, bits: u64, order: Ordering) -> u64 {
        self.word(offset).fetch_or(bits, order)
    }

    #[inline]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the span is inside the mapping, which no slice overlaps.
        unsafe { copy(bytes.as_ptr(), self.span(offset, bytes.len()), bytes.len()) }
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: as in `write`. A peer that writes out of turn changes only which bytes are
        // copied, and nothing looks at them before they are in private memory.
        unsafe { copy(self.span(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
    }
}
