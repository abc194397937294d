//! The transport from a rank to itself, so that sends to self need no rules of their own.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::{Inbox, Profile, Transport};
use crate::base::{Rank, Sink, Source};

/// One poll copies one piece: some 30 us of work.
const PIECE: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Loopback {
    rank: Rank,
    priority: Vec<u8>,
    sources: VecDeque<Source>,
    sinks: VecDeque<Sink>,
    /// The bytes of the first source that are copied, and of the first sink.
    read: usize,
    written: usize,
    fenced: bool,
}

impl Loopback {
    fn can_copy(&self) -> bool {
        !self.sources.is_empty() && !self.sinks.is_empty()
    }
}

impl Transport for Loopback {
    fn profile(&self) -> Profile {
        let (batch, max_window) = (0, 2 * PIECE);
        Profile { batch, paced: false, is_memory: true, max_window, ..Profile::new("self") }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _: Rank, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.rank = peer;
        parts.iter().for_each(|part| self.priority.extend_from_slice(part));
        parts.iter().map(|part| part.len()).sum()
    }

    fn send_bulk(&mut self, _: Rank, source: Source) {
        self.sources.push_back(source);
    }

    fn recv_bulk(&mut self, _: Rank, sink: Sink) {
        self.sinks.push_back(sink);
    }

    fn flush(&mut self, _: Instant, inbox: &mut dyn Inbox) {
        inbox.priority(self.rank, &self.priority);
        self.priority.clear();
        if self.fenced {
            self.sources.drain(..).for_each(|source| inbox.sent(self.rank, source));
            self.sinks.drain(..).for_each(|sink| inbox.received(self.rank, sink));
        }
    }

    fn poll(&mut self, _: Instant, inbox: &mut dyn Inbox) -> bool {
        let (Some(source), Some(sink)) = (self.sources.front(), self.sinks.front_mut()) else {
            return false;
        };
        let len = (source.len() - self.read).min(sink.len() - self.written);
        sink[self.written..][..len].copy_from_slice(&source[self.read..][..len]);
        (self.read, self.written) =
            ((self.read + len) % source.len(), (self.written + len) % sink.len());
        if self.read == 0
            && let Some(source) = self.sources.pop_front()
        {
            inbox.sent(self.rank, source);
        }
        if self.written == 0
            && let Some(sink) = self.sinks.pop_front()
        {
            inbox.received(self.rank, sink);
        }
        true
    }

    fn fence(&mut self, _: Rank) {
        self.fenced = true;
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.can_copy().then_some(now)
    }
}
