//! Serving accesses to this rank's parts.
//!
//! An origin checks its ranges, so one that is wrong here is a broken peer, which is cut off. One
//! origin makes this rank hold at most [`CHUNKS_IN_FLIGHT`] blocks, and as many requests for more.

use std::collections::VecDeque;

use super::origin::{Action, Order};
use super::{CHUNKS_IN_FLIGHT, Remote, Rma, Work};
use crate::base::{Block, Rank};
use crate::request::{ChunkEnd, Owner};
use crate::transfer::{Arrival, Mode};
use crate::transport::TransportTable;
use crate::wire::{Atomic, ChunkLabel, Frame, RemoteFrame, SMALL_ACCESS, Violation, WindowAddress};

/// A chunk that an origin wants to get or to put.
pub(super) struct ChunkRequest {
    pub at: WindowAddress,
    pub len: usize,
    pub chunk: u64,
    /// The announcement of what to write.
    pub put: Option<Arrival>,
}

/// One origin's chunks. A block may be busy for a moment after the origin has had all its bytes.
#[derive(Default)]
pub(super) struct OriginQueue {
    requests: VecDeque<ChunkRequest>,
    blocks: usize,
}

/// A chunk that is moving to or from a block.
pub(super) struct BounceBuffer {
    origin: Rank,
    request: ChunkRequest,
    is_put: bool,
    block: Block,
}

impl Remote {
    /// The bytes that an origin means, or `None` if it has no such window here.
    #[inline]
    fn find(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        len: usize,
    ) -> Result<Option<&mut [u8]>, Violation> {
        let exposed = self.windows.get_mut(&at.window);
        let Some(exposed) = exposed.filter(|exposed| exposed.users.contains_key(&origin)) else {
            return Ok(None);
        };
        exposed.find(origin, usize::try_from(at.offset).unwrap_or(usize::MAX), len)
    }

    /// Applies an atomic, and returns the old value's bytes and their number.
    #[inline]
    fn update(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        atomic: Atomic,
    ) -> Result<Option<([u8; 8], usize)>, Violation> {
        const NO_INTEGER: Violation = "an atomic on something that is not an integer";
        let Some(exposed) = self.windows.get(&at.window) else { return Ok(None) };
        let (size, mut old) = (exposed.part.element_size(), [0; 8]);
        let Some(element) = self.find(origin, at, size)? else { return Ok(None) };
        old.get_mut(..size).ok_or(NO_INTEGER)?.copy_from_slice(element);
        let applied = at.offset.is_multiple_of(size as u64) && atomic.apply(element);
        applied.then_some(Some((old, size))).ok_or(NO_INTEGER)
    }
}

impl Rma<'_> {
    /// Does a small access of this rank's own at once.
    #[inline]
    pub(super) fn access_own_part(&mut self, order: Order) -> Option<()> {
        let Order { action, at, mut memory, .. } = order;
        if let Action::Update(update, [operand, expected]) = action {
            let old =
                self.remote.apply(self.port.rank, at, update, [operand.bytes(), expected.bytes()]);
            memory.bytes_mut().copy_from_slice(old.ok()??);
            return Some(());
        }
        if let Action::Atomic(atomic) = action {
            let (old, size) = self.remote.update(self.port.rank, at, atomic).ok()??;
            memory.bytes_mut().copy_from_slice(&old[..size]);
            return Some(());
        }
        let own = self.remote.find(self.port.rank, at, memory.len()).ok()??;
        match action {
            Action::Put => own.copy_from_slice(memory.bytes()),
            _ => memory.bytes_mut().copy_from_slice(own),
        }
        Some(())
    }

    #[inline]
    pub(super) fn serve_get(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        len: usize,
    ) -> Result<(), Violation> {
        if len > SMALL_ACCESS {
            return Err("an oversized access");
        }
        let bytes = self.remote.find(origin, at, len)?;
        let frame = bytes.map_or(RemoteFrame::Refusal, |bytes| RemoteFrame::Answer { bytes });
        let is_answer = matches!(frame, RemoteFrame::Answer { .. });
        self.port.links.send(origin, Frame::Remote(frame));
        if is_answer {
            self.port.count_answer(origin, len);
        }
        self.port.note_small_message_sent(origin);
        Ok(())
    }

    #[inline]
    pub(super) fn serve_put(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        // If the window is not here, the origin's flush is refused.
        if let Some(own) = self.remote.find(origin, at, bytes.len())? {
            own.copy_from_slice(bytes);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn serve_atomic(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        atomic: Atomic,
    ) -> Result<(), Violation> {
        let updated = self.remote.update(origin, at, atomic)?;
        let frame = match &updated {
            Some((old, size)) => RemoteFrame::Answer { bytes: &old[..*size] },
            None => RemoteFrame::Refusal,
        };
        self.port.tell_small(origin, Frame::Remote(frame), Mode::Prompt);
        Ok(())
    }

    pub(super) fn queue_chunk(
        &mut self,
        origin: Rank,
        request: ChunkRequest,
    ) -> Result<(), Violation> {
        if request.len > self.remote.chunk_len() {
            return Err("an oversized access");
        }
        self.remote.find(origin, request.at, request.len)?;
        let requests = &mut self.remote.origins.entry(origin).or_default().requests;
        if requests.len() == CHUNKS_IN_FLIGHT {
            return Err("more accesses than its credits allow");
        }
        requests.push_back(request);
        self.remote.work.push_back(Work::ServeChunk(origin));
        Ok(())
    }

    /// Starts moving the origin's next chunk, if it may have a block. Returns the bytes copied.
    pub(super) fn serve_chunk(&mut self, transports: &mut TransportTable, origin: Rank) -> usize {
        let queue = self.remote.origins.get_mut(&origin);
        let with_room = queue.filter(|queue| queue.blocks < CHUNKS_IN_FLIGHT);
        let Some(mut request) = with_room.and_then(|queue| queue.requests.pop_front()) else {
            return 0;
        };
        let (at, len, chunk, put) = (request.at, request.len, request.chunk, request.put.take());
        let serves = self.port.membership.serves_large_accesses();
        let own = self.remote.find(origin, at, len).ok().flatten().filter(|_| serves);
        let Some((own, mut block)) = own.and_then(|own| Some((own, Block::pooled(len, 1)?))) else {
            self.port.tell(origin, Frame::Remote(RemoteFrame::ChunkRefused { chunk }));
            put.into_iter().for_each(|arrival| self.port.discard(arrival));
            self.remote.work.push_back(Work::ServeChunk(origin));
            return 0;
        };
        let (mut memory, is_put) = (block.region().part(0, len), put.is_some());
        if !is_put {
            memory.bytes_mut().copy_from_slice(own);
        }
        self.remote.origins.entry(origin).or_default().blocks += 1;
        let end = ChunkEnd::Owner(self.remote.bounce_buffers.insert(BounceBuffer {
            origin,
            request,
            is_put,
            block,
        }));
        match put {
            Some(arrival) => self.port.deliver(arrival, memory, Owner::Chunk(end)),
            None => self.announce_chunk(transports, origin, ChunkLabel::Got { chunk }, memory, end),
        }
        if is_put { 0 } else { len }
    }

    /// Frees a chunk's block, once what a put brought is in the window. Returns the bytes copied.
    pub(super) fn free_bounce_buffer(&mut self, key: usize, has_moved: bool) -> usize {
        let BounceBuffer { origin, request, is_put, mut block } =
            self.remote.bounce_buffers.remove(key);
        if let Some(queue) = self.remote.origins.get_mut(&origin) {
            queue.blocks -= 1;
            if !queue.requests.is_empty() {
                self.remote.work.push_back(Work::ServeChunk(origin));
            }
        }
        if !(is_put && has_moved) {
            return 0;
        }
        let ChunkRequest { at, len, chunk, .. } = request;
        let frame = match self.remote.find(origin, at, len) {
            Ok(Some(own)) => {
                own.copy_from_slice(&block.bytes()[..len]);
                RemoteFrame::ChunkWritten { chunk }
            }
            _ => RemoteFrame::ChunkRefused { chunk },
        };
        self.port.tell(origin, Frame::Remote(frame));
        len
    }
}
