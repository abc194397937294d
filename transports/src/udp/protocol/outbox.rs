//! Datagrams on their way to a socket, laid out so that one system call sends many.
//!
//! Data is copied here, so the kernel never holds a user's buffer.

use std::ops::Range;

use rankwire_runtime::Rank;

use super::wire::{Stamp, Writer};

/// The kernel's limits on one segmented send.
const MAX_SEGMENTS: usize = 64;
const MAX_TRAIN: usize = 65_507;

pub const PAGE: usize = 4096;

/// No train starts beyond this. Two full ones stay in the L2 cache until the kernel copies them.
const FULL_BYTES: usize = 100 << 10;
const FULL_TRAINS: usize = 32;

/// How far into a buffer to start, so as to be in the middle of a page. The kernel's buffers mostly
/// start a page and a large allocation starts 16 bytes in, and Zen 3 copies 20 times slower between
/// addresses that are under 32 bytes apart modulo a page.
pub fn skew(buffer: &[u8]) -> usize {
    (PAGE / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE
}

/// Datagrams for one peer that lie end to end. All but the last have the same size.
#[derive(Clone, Debug)]
pub struct Train {
    pub peer: Rank,
    pub bytes: Range<usize>,
    pub segment: usize,
    open: bool,
}

impl Train {
    pub fn is_single(&self) -> bool {
        self.bytes.len() == self.segment
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    trains: Vec<Train>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.trains.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.trains.len() >= FULL_TRAINS
    }

    /// Whether the last train can take another datagram of its size.
    pub fn is_open(&self) -> bool {
        self.trains.last().is_some_and(|train| train.open)
    }

    /// Ends the last train, so that what follows doesn't share its fate.
    pub fn close(&mut self) {
        if let Some(train) = self.trains.last_mut() {
            train.open = false;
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
        match self.trains.last_mut() {
            Some(train) if train.open && train.peer == peer && size <= train.segment => {
                train.bytes.end = end;
                let grown = train.bytes.len() + size;
                train.open = size == train.segment && grown <= MAX_TRAIN.min(MAX_SEGMENTS * size);
            }
            _ => self.trains.push(Train { peer, bytes: start..end, segment: size, open: true }),
        }
    }

    pub fn trains(&self) -> &[Train] {
        &self.trains
    }

    pub fn bytes(&self, train: &Train) -> &[u8] {
        &self.bytes[train.bytes.clone()]
    }

    /// Offers each train, in order, to `send`, and keeps those for which it returns false.
    pub fn dispatch(&mut self, mut send: impl FnMut(&Train, &[u8]) -> bool) {
        self.trains.retain_mut(|train| {
            train.open = false;
            !send(train, &self.bytes[train.bytes.clone()])
        });
        if self.trains.is_empty() {
            self.bytes.resize(skew(&self.bytes), 0);
        }
    }

    /// Turns every train into single datagrams, for a device that can't segment.
    pub fn uncouple(&mut self) {
        let singles = self.trains.iter().flat_map(|train| {
            train.bytes.clone().step_by(train.segment).map(|start| {
                let bytes = start..train.bytes.end.min(start + train.segment);
                Train { peer: train.peer, segment: bytes.len(), bytes, open: false }
            })
        });
        self.trains = singles.collect();
    }
}
