//! The bytes of the lanes, addressed by stream offset.

use std::collections::VecDeque;
use std::ops::{Deref, Range};

use rankwire_runtime::transport::{Sink, Source};

use super::prefetch;

/// A copy of part of the priority lane: unacked at the sender, or beyond a hole at the receiver.
#[derive(Debug, Default)]
pub struct StreamBuffer {
    start: u64,
    bytes: VecDeque<u8>,
}

impl StreamBuffer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Writes at any offset from the start on. Bytes that are skipped read as zero.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        let at = (offset - self.start) as usize;
        self.bytes.resize(self.len().max(at + bytes.len()), 0);
        let (front, back) = self.bytes.as_mut_slices();
        let (in_front, in_back) = split(at..at + bytes.len(), front.len());
        let (first, second) = bytes.split_at(in_front.len());
        front[in_front].copy_from_slice(first);
        back[in_back].copy_from_slice(second);
    }

    pub fn read(&self, offset: u64, len: usize, mut take: impl FnMut(&[u8])) {
        let at = (offset - self.start) as usize;
        let (front, back) = self.bytes.as_slices();
        let (in_front, in_back) = split(at..at + len, front.len());
        for part in [&front[in_front], &back[in_back]] {
            if !part.is_empty() {
                take(part);
            }
        }
    }

    /// Forgets what lies before `offset`, which becomes the start.
    pub fn advance(&mut self, offset: u64) {
        let count = offset - self.start;
        if count >= self.len() as u64 {
            self.bytes.clear();
        } else {
            self.bytes.drain(..count as usize);
        }
        self.start = offset;
    }
}

/// The parts of a range before and after `middle`, the second counted from there.
fn split(range: Range<usize>, middle: usize) -> (Range<usize>, Range<usize>) {
    let before = range.start.min(middle)..range.end.min(middle);
    (before, range.start.saturating_sub(middle)..range.end.saturating_sub(middle))
}

/// The sources or sinks of the bulk lane, laid end to end.
#[derive(Debug)]
pub struct Pieces<T> {
    /// Each with the offset at which it starts.
    queue: VecDeque<(u64, T)>,
    end: u64,
}

impl<T: Deref<Target = [u8]>> Pieces<T> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), end: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn push(&mut self, piece: T) {
        let start = self.end;
        self.end += piece.len() as u64;
        self.queue.push_back((start, piece));
    }

    /// Removes the first piece if it lies wholly before `offset`.
    pub fn pop_before(&mut self, offset: u64) -> Option<T> {
        let (start, piece) = self.queue.front()?;
        if start + piece.len() as u64 > offset {
            return None;
        }
        self.queue.pop_front().map(|(_, piece)| piece)
    }

    fn index_of(&self, offset: u64) -> usize {
        self.queue.partition_point(|(start, _)| *start <= offset) - 1
    }
}

impl Pieces<Source> {
    pub fn read(&self, mut offset: u64, mut len: usize, into: &mut Vec<u8>) {
        while len > 0 {
            let (start, source) = &self.queue[self.index_of(offset)];
            let rest = &source[(offset - start) as usize..];
            let count = rest.len().min(len);
            prefetch::ahead(rest, count);
            into.extend_from_slice(&rest[..count]);
            (offset, len) = (offset + count as u64, len - count);
        }
    }
}

impl Pieces<Sink> {
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let index = self.index_of(offset);
            let (start, sink) = &mut self.queue[index];
            let rest = &mut sink[(offset - *start) as usize..];
            let count = rest.len().min(bytes.len());
            rest[..count].copy_from_slice(&bytes[..count]);
            (offset, bytes) = (offset + count as u64, &bytes[count..]);
        }
    }
}
