//! Datagrams on their way to a socket, laid out so that one system call sends many.
//!
//! Data is copied here, so the kernel never holds a user's buffer.

use std::ops::Range;

use rankwire_runtime::Rank;

use super::wire::{Stamp, Writer};

/// The kernel's limits on one segmented send.
const MAX_SEGMENTS: usize = 64;
const MAX_BATCH: usize = 65_507;

pub const PAGE: usize = 4096;

/// No batch starts beyond this. Two full ones stay in the L2 cache until the kernel copies them.
const FULL_BYTES: usize = 100 << 10;
const FULL_BATCHES: usize = 32;

/// How far into a buffer to start, so as to be in the middle of a page. The kernel's buffers mostly
/// start a page and a large allocation starts 16 bytes in, and Zen 3 copies 20 times slower between
/// addresses that are under 32 bytes apart modulo a page.
pub fn skew(buffer: &[u8]) -> usize {
    (PAGE / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE
}

/// Datagrams for one peer that one segmented send (GSO) takes. They lie end to end. All but the last have the same size.
#[derive(Clone, Debug)]
pub struct GsoBatch {
    pub peer: Rank,
    pub bytes: Range<usize>,
    pub segment: usize,
    open: bool,
}

impl GsoBatch {
    pub fn is_single(&self) -> bool {
        self.bytes.len() == self.segment
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    batches: Vec<GsoBatch>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.batches.len() >= FULL_BATCHES
    }

    /// Whether the last batch can take another datagram of its size.
    pub fn is_open(&self) -> bool {
        self.batches.last().is_some_and(|batch| batch.open)
    }

    /// Ends the last batch, so that the kernel sends or refuses what follows separately.
    pub fn close(&mut self) {
        if let Some(batch) = self.batches.last_mut() {
            batch.open = false;
        }
    }

    /// Adds the datagram that `fill` writes.
    pub fn push(&mut self, peer: Rank, stamp: Stamp, fill: impl FnOnce(&mut Writer<'_>)) {
        let start = self.bytes.len();
        let mut writer = Writer::new(&mut self.bytes, stamp);
        fill(&mut writer);
        writer.finish();
        let end = self.bytes.len();
        let size = end - start;
        match self.batches.last_mut() {
            Some(batch) if batch.open && batch.peer == peer && size <= batch.segment => {
                batch.bytes.end = end;
                let grown = batch.bytes.len() + size;
                batch.open = size == batch.segment && grown <= MAX_BATCH.min(MAX_SEGMENTS * size);
            }
            _ => self.batches.push(GsoBatch { peer, bytes: start..end, segment: size, open: true }),
        }
    }

    pub fn batches(&self) -> &[GsoBatch] {
        &self.batches
    }

    pub fn bytes(&self, batch: &GsoBatch) -> &[u8] {
        &self.bytes[batch.bytes.clone()]
    }

    /// Offers each batch, in order, to `send`, and keeps those for which it returns false.
    pub fn dispatch(&mut self, mut send: impl FnMut(&GsoBatch, &[u8]) -> bool) {
        self.batches.retain_mut(|batch| {
            batch.open = false;
            !send(batch, &self.bytes[batch.bytes.clone()])
        });
        if self.batches.is_empty() {
            self.bytes.resize(skew(&self.bytes), 0);
        }
    }

    /// Turns every batch into single datagrams, for a device that can't segment.
    pub fn split_batches(&mut self) {
        let singles = self.batches.iter().flat_map(|batch| {
            batch.bytes.clone().step_by(batch.segment).map(|start| {
                let bytes = start..batch.bytes.end.min(start + batch.segment);
                GsoBatch { peer: batch.peer, segment: bytes.len(), bytes, open: false }
            })
        });
        self.batches = singles.collect();
    }
}
