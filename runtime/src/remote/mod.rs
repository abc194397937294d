//! Remote memory: windows that other ranks read and write.
//!
//! Unless a NIC does the accesses (see [`nic`]), the owner's engine serves them, by plain copies
//! under its lock:
//!
//! - A *small* access is one frame on the priority lane, served as it is read. Answers return in
//!   order, so they need no ids. A put has no answer of its own: any later answer confirms it.
//! - A *large* access is cut into chunks, which cross the bulk lane like messages and pass through
//!   a block at the owner.
//! - An access with gaps, or one that combines, is cut into small *updates*.
//!
//! The rank that makes an access is its *origin*.

mod attached;
mod chunks;
mod lifetime;
mod nic;
mod origin;
mod owner;
mod part;
mod updates;

use std::collections::VecDeque;

use slab::Slab;

use crate::base::{Lender, Map, Rank};
use crate::request::ChunkEnd;
use crate::transfer::{Arrival, Port};
use crate::transport::{Access, RemoteKey, TransportTable};
use crate::wire::{ChunkLabel, RemoteFrame, Violation, WindowId};
pub(crate) use attached::Attached;
pub(crate) use nic::NicSupport;
pub(crate) use origin::{Action, Order};
pub(crate) use part::{Elements, Home, plain};
pub(crate) use updates::Scatter;

/// The chunks that one origin may have under way at one owner. Together they fit its credits.
const CHUNKS_IN_FLIGHT: usize = 4;

/// What waits for the next advance.
enum Work {
    StartChunks(Rank),
    ServeChunk(Rank),
    Post {
        owner: Rank,
        key: RemoteKey,
        offset: u64,
        what: Access,
        number: usize,
    },
    /// The NIC also has links to peers that another transport reaches.
    FenceNic(Rank),
}

/// One rank's state, as an origin and as an owner.
pub(crate) struct Remote {
    windows: Map<WindowId, lifetime::Exposed>,
    work: VecDeque<Work>,
    /// The bytes of small accesses that one peer may have unanswered. The same on all ranks.
    credit: usize,

    accesses: Slab<origin::Access>,
    queues: Map<Rank, origin::Queues>,
    chunks: Slab<chunks::Chunk>,
    posted: Slab<nic::Posted>,
    /// The NIC's spans have their own, so that none can pass for a transfer's.
    lender: Lender,
    /// Whether a window has been made where there is a NIC.
    has_nic: bool,
    /// Numbers the writes, so that a flush knows which it covers.
    writes: u64,

    origins: Map<Rank, owner::OriginQueue>,
    bounce_buffers: Slab<owner::BounceBuffer>,
    /// The bytes that the latest update found.
    fetched: Vec<u8>,
}

/// The windows, at work on a port.
pub(crate) struct Rma<'a> {
    pub remote: &'a mut Remote,
    pub port: &'a mut Port,
}

impl Remote {
    pub fn new(credit: usize) -> Self {
        Self {
            windows: Map::default(),
            work: VecDeque::new(),
            credit,
            accesses: Slab::new(),
            queues: Map::default(),
            chunks: Slab::new(),
            posted: Slab::new(),
            lender: Lender::default(),
            has_nic: false,
            writes: 0,
            origins: Map::default(),
            bounce_buffers: Slab::new(),
            fetched: Vec::new(),
        }
    }

    /// At most 256 KiB, which is some 30 us of copying. A power of two, like the pool's blocks.
    fn chunk_len(&self) -> usize {
        1 << (self.credit / CHUNKS_IN_FLIGHT).ilog2()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Whether all of this rank's own accesses have ended.
    pub fn is_idle(&self) -> bool {
        self.accesses.is_empty() && self.posted.is_empty()
    }

    /// Gives up what was not yet posted. Returns whether any span of an access exists even so.
    pub fn abandon_accesses(&mut self) -> bool {
        self.work.clear();
        self.lender.has_spans_out()
    }

    /// Whether some peer may still use a window.
    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }
}

impl Rma<'_> {
    /// Does what has become possible, until that has copied about one chunk.
    #[inline]
    pub fn advance_remote(&mut self, transports: &mut TransportTable) {
        let mut copied = 0;
        while copied < self.remote.chunk_len() {
            if let Some((end, result)) = self.port.ended.chunks.pop_front() {
                match end {
                    ChunkEnd::Origin(chunk) => self.on_chunk_moved(chunk, result),
                    ChunkEnd::Owner(key) => copied += self.free_bounce_buffer(key, result.is_ok()),
                }
                continue;
            }
            let Some(work) = self.remote.work.pop_front() else { return };
            match work {
                Work::StartChunks(owner) => self.start_chunks(transports, owner),
                Work::ServeChunk(origin) => copied += self.serve_chunk(transports, origin),
                Work::Post { owner, key, offset, what, number } => {
                    let nic = transports.nic().expect("only a rank with a NIC has keys");
                    nic.access(owner, key, offset, what, number);
                }
                Work::FenceNic(peer) => {
                    if transports.nic_route() != Some(transports.route(peer)) {
                        transports.nic().into_iter().for_each(|nic| nic.fence(peer));
                    }
                }
            }
        }
    }

    #[inline]
    pub fn on_remote_frame(&mut self, peer: Rank, frame: RemoteFrame<'_>) -> Result<(), Violation> {
        match frame {
            RemoteFrame::Get { at, len } => self.serve_get(peer, at, len as usize),
            RemoteFrame::Put { at, bytes } => self.serve_put(peer, at, bytes),
            RemoteFrame::Atomic { at, atomic } => self.serve_atomic(peer, at, atomic),
            RemoteFrame::Update { at, update, operand, expected } => {
                self.serve_update(peer, at, update, [operand, expected])
            }
            RemoteFrame::Answer { bytes } => self.on_answer(peer, Some(bytes)),
            RemoteFrame::Refusal => self.on_answer(peer, None),
            RemoteFrame::GetChunk { at, len, chunk } => self
                .queue_chunk(peer, owner::ChunkRequest { at, len: len as usize, chunk, put: None }),
            RemoteFrame::ChunkWritten { chunk } => self.on_chunk_written(peer, chunk),
            RemoteFrame::ChunkRefused { chunk } => self.on_chunk_refused(peer, chunk),
            RemoteFrame::Release { window } => {
                self.remove_user(window, peer);
                Ok(())
            }
        }
    }

    pub fn on_chunk_announced(
        &mut self,
        label: ChunkLabel,
        arrival: Arrival,
    ) -> Result<(), Violation> {
        let (peer, len) = (arrival.peer, arrival.envelope.len as usize);
        match label {
            ChunkLabel::Put { at, chunk } => {
                self.queue_chunk(peer, owner::ChunkRequest { at, len, chunk, put: Some(arrival) })
            }
            ChunkLabel::Got { chunk } => self.on_chunk_ready(chunk, arrival),
        }
    }

    /// A peer that is no longer active has ended its own accesses. One that is gone serves none.
    pub fn on_remote_departure(&mut self, peer: Rank) {
        if let Some(fault) = self.port.membership.gone(peer) {
            self.remote.origins.remove(&peer);
            self.fail_accesses(peer, &fault);
            self.remote.work.extend(self.remote.has_nic.then_some(Work::FenceNic(peer)));
        }
        for window in self.remote.windows.keys().copied().collect::<Vec<_>>() {
            self.remove_user(window, peer);
        }
    }
}
