//! A lock-free byte stream from one writer to one reader.
//!
//! The stream is cut into records, each starting on a cache line and none wrapping:
//!
//! ```text
//! | lap: u32, length: u32 | payload | padding to the next line |
//! ```
//!
//! The reader waits on the next header itself, so a small message costs one cache line transfer. A word
//! is a header if it has the current lap and a length. Old payload could look like one, so the
//! writer checks the word that follows a record, and clears it if so, before it publishes the
//! record. The reader publishes its position a quarter of the ring at a time.
//!
//! Each side keeps its position in private, and checks what it reads of the other's.

use std::io::{self, IoSlice};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::memory::{Memory, WORD};

/// Where a ring lies in its memory.
#[derive(Clone, Copy)]
pub(super) struct RingGeometry {
    /// The word in which the reader publishes its position.
    pub cursor: usize,
    pub start: usize,
    /// A power of two, of at least two lines.
    pub capacity: usize,
    /// The longest record, in whole lines. The reader copies one while the writer fills the next.
    pub record: usize,
}

impl RingGeometry {
    #[inline]
    fn index(&self, position: u64) -> usize {
        position as usize & (self.capacity - 1)
    }

    #[inline]
    fn lap(&self, position: u64) -> u32 {
        (position >> self.capacity.trailing_zeros()) as u32
    }

    /// The payload's length, if `word` is the header of a record at `position`, and otherwise zero.
    #[inline]
    fn length_in(&self, word: u64, position: u64) -> usize {
        if (word >> 32) as u32 == self.lap(position) { word as u32 as usize } else { 0 }
    }
}

pub(super) struct Writer {
    geometry: RingGeometry,
    position: u64,
    /// Free bytes, as of the last look at the reader's cursor.
    room: usize,
}

impl Writer {
    pub fn new(geometry: RingGeometry) -> Self {
        Self { geometry, position: 0, room: geometry.capacity }
    }

    /// Whether a write would take anything.
    #[inline]
    pub fn has_room<M: Memory>(&mut self, memory: &M) -> bool {
        if self.room == 0 {
            let unread = self.position.wrapping_sub(memory.load(self.geometry.cursor, Acquire));
            let room = (self.geometry.capacity as u64).saturating_sub(unread) as usize;
            self.room = room / M::LINE * M::LINE;
        }
        self.room > 0
    }

    /// Appends and publishes as much as fits, and returns how much that was.
    #[inline]
    pub fn write<M: Memory>(&mut self, memory: &M, parts: &[IoSlice<'_>]) -> usize {
        let total = parts.iter().map(|part| part.len()).sum();
        let (mut parts, mut part) = (parts.iter(), &[][..]);
        self.write_with(memory, total, |offset, len| {
            let mut copied = 0;
            while copied < len {
                if part.is_empty() {
                    part = parts.next().expect("the parts hold `total` bytes");
                }
                let (first, rest) = part.split_at(part.len().min(len - copied));
                memory.write(offset + copied, first);
                (copied, part) = (copied + first.len(), rest);
            }
        })
    }

    /// The same, where `fill` writes the next so many bytes at an offset of the memory.
    #[inline(always)]
    pub fn write_with<M: Memory>(
        &mut self,
        memory: &M,
        total: usize,
        mut fill: impl FnMut(usize, usize),
    ) -> usize {
        let (geometry, mut left) = (self.geometry, total);
        while left > 0 && self.has_room(memory) {
            let index = geometry.index(self.position);
            let len =
                left.min(self.room.min(geometry.capacity - index).min(geometry.record) - WORD);
            let size = (WORD + len).next_multiple_of(M::LINE);

            let next = self.position + size as u64;
            let follower = geometry.start + geometry.index(next);
            if geometry.length_in(memory.load(follower, Relaxed), next) > 0 {
                memory.store(follower, 0, Relaxed);
            }

            fill(geometry.start + index + WORD, len);
            let header = u64::from(geometry.lap(self.position)) << 32 | len as u64;
            memory.store(geometry.start + index, header, Release);
            (self.position, self.room, left) = (next, self.room - size, left - len);
        }
        total - left
    }
}

pub(super) struct Reader {
    geometry: RingGeometry,
    /// Where the record after the current one starts.
    next: u64,
    /// The unread part of the current record: where it lies in the memory, and its length.
    offset: usize,
    left: usize,
    published: u64,
    made_room: bool,
}

impl Reader {
    pub fn new(geometry: RingGeometry) -> Self {
        Self { geometry, next: 0, offset: 0, left: 0, published: 0, made_room: false }
    }

    /// Whether [`available`](Self::available) would find bytes or an error.
    #[inline]
    pub fn has_bytes<M: Memory>(&self, memory: &M) -> bool {
        let header = || memory.load(self.geometry.start + self.geometry.index(self.next), Relaxed);
        self.left > 0 || self.geometry.length_in(header(), self.next) > 0
    }

    /// How many bytes the next [`read`](Self::read) can take. More may follow them.
    #[inline]
    pub fn available<M: Memory>(&mut self, memory: &M) -> io::Result<usize> {
        if self.left == 0 {
            let index = self.geometry.index(self.next);
            let header = memory.load(self.geometry.start + index, Acquire);
            let len = self.geometry.length_in(header, self.next);
            if len > self.geometry.capacity - index - WORD {
                return Err(corrupt());
            }
            if len > 0 {
                (self.offset, self.left) = (self.geometry.start + index + WORD, len);
                self.next += (WORD + len).next_multiple_of(M::LINE) as u64;
            }
        }
        Ok(self.left)
    }

    /// Copies out what is [`available`](Self::available) and fits, and returns how much that was.
    #[inline]
    pub fn read<M: Memory>(&mut self, memory: &M, into: &mut [u8]) -> usize {
        self.read_with(memory, into.len(), |offset, len| memory.read(offset, &mut into[..len]))
    }

    /// The same, where `take` copies so many bytes from an offset of the memory.
    #[inline(always)]
    pub fn read_with<M: Memory>(
        &mut self,
        memory: &M,
        room: usize,
        take: impl FnOnce(usize, usize),
    ) -> usize {
        let count = self.left.min(room);
        take(self.offset, count);
        (self.offset, self.left) = (self.offset + count, self.left - count);
        if self.left == 0 && self.next - self.published >= self.geometry.capacity as u64 / 4 {
            memory.store(self.geometry.cursor, self.next, Release);
            (self.published, self.made_room) = (self.next, true);
        }
        count
    }

    /// Whether room was published since the last call, for which the writer may be waiting.
    #[inline]
    pub fn take_made_room(&mut self) -> bool {
        std::mem::take(&mut self.made_room)
    }
}

#[cold]
fn corrupt() -> io::Error {
    let cause = "a shared ring is corrupt; look for a stray write in the peer's program";
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
