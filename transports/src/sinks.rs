//! The sinks that a stream fills in order.
#![allow(dead_code, reason = "only optional transports use it")]

use std::collections::VecDeque;

use rankwire_runtime::transport::Sink;

#[derive(Default)]
pub struct SinkQueue {
    sinks: VecDeque<Sink>,
    /// How much of the first sink is filled.
    filled: usize,
}

impl SinkQueue {
    #[inline]
    pub fn push(&mut self, sink: Sink) {
        self.sinks.push_back(sink);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sinks.is_empty()
    }

    /// The part of the first sink that is not filled yet. Empty if there is no sink.
    #[inline]
    pub fn unfilled(&mut self) -> &mut [u8] {
        self.sinks.front_mut().map_or(&mut [], |sink| &mut sink[self.filled..])
    }

    /// Counts the first `count` unfilled bytes as filled. Returns the sink if that completes it.
    #[inline]
    pub fn advance(&mut self, count: usize) -> Option<Sink> {
        self.filled += count;
        if self.filled < self.sinks.front()?.len() {
            return None;
        }
        self.filled = 0;
        self.sinks.pop_front()
    }

    /// Copies `bytes` in, and passes on each sink that fills. Returns how many of them fitted.
    #[inline]
    pub fn fill(&mut self, mut bytes: &[u8], mut received: impl FnMut(Sink)) -> usize {
        let total = bytes.len();
        while !bytes.is_empty() && !self.is_empty() {
            let unfilled = self.unfilled();
            let (now, later) = bytes.split_at(bytes.len().min(unfilled.len()));
            unfilled[..now.len()].copy_from_slice(now);
            self.advance(now.len()).map(&mut received);
            bytes = later;
        }
        total - bytes.len()
    }

    /// Removes all sinks, filled or not.
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = Sink> {
        self.filled = 0;
        self.sinks.drain(..)
    }
}
