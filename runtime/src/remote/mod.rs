//! Remote memory: windows that other ranks read and write, and arrays that one host's ranks share.
//!
//! Unless a NIC does the accesses (see [`nic`]), the owner's engine serves them, by plain copies
//! under its lock:
//!
//! - A *small* access is one frame on the priority lane, served as it is read. Answers return in
//!   order, so they need no ids. A put has no answer of its own: any later answer confirms it.
//! - A *large* access is cut into chunks, which cross the bulk lane like messages and pass through
//!   a block at the owner.
//!
//! The rank that makes an access is its *origin*.

mod chunks;
mod directory;
mod frames;
mod lifetime;
mod nic;
mod origin;
mod owner;
mod part;
#[cfg(target_os = "linux")]
mod sealed;
#[cfg(target_os = "linux")]
mod shared_array;
#[cfg(test)]
mod tests;
mod window;

use std::collections::VecDeque;

use slab::Slab;

pub use frames::Atomic;
pub(crate) use frames::{ChunkLabel, RemoteFrame};
pub use nic::{Access, Nic};
#[cfg(target_os = "linux")]
pub use shared_array::SharedArray;
pub use window::{Integer, Window};

use crate::engine::Wires;
use crate::error::Fault;
use crate::memory::Lender;
use crate::protocol::{Arrival, Protocol};
use crate::transport::RemoteKey;
use crate::{Map, Rank};
use frames::WindowId;

/// The longest small access, in bytes: as for messages.
pub(crate) const SMALL_ACCESS: usize = 4 << 10;
/// The chunks that one origin may have under way at one owner. Together they fit its credits.
const CHUNKS_IN_FLIGHT: usize = 4;

/// What a peer did wrong.
type Violation = &'static str;

/// One end of a chunk's transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ChunkEnd {
    Origin(usize),
    Owner(usize),
}

/// What waits for the next advance.
enum Work {
    StartChunks(Rank),
    ServeChunk(Rank),
    Ended(ChunkEnd, Result<(), Fault>),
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

    visitors: Map<Rank, owner::Visitor>,
    staged: Slab<owner::Staged>,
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
            visitors: Map::default(),
            staged: Slab::new(),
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

    pub fn chunk_ended(&mut self, end: ChunkEnd, result: Result<(), Fault>) {
        self.work.push_back(Work::Ended(end, result));
    }
}

impl Protocol {
    /// Does what has become possible, until that has copied about one chunk.
    #[inline]
    pub fn advance_remote(&mut self, wires: &mut Wires) {
        let mut copied = 0;
        while let Some(work) = self.remote.work.pop_front() {
            match work {
                Work::StartChunks(owner) => self.start_chunks(wires, owner),
                Work::ServeChunk(origin) => copied += self.serve_chunk(wires, origin),
                Work::Ended(ChunkEnd::Origin(chunk), result) => self.on_chunk_moved(chunk, result),
                Work::Ended(ChunkEnd::Owner(staged), result) => {
                    copied += self.unstage(staged, result.is_ok());
                }
                Work::Post { owner, key, offset, what, number } => {
                    let nic = wires.nic().expect("only a rank with a NIC has keys");
                    nic.access(owner, key, offset, what, number);
                }
                Work::FenceNic(peer) => {
                    if wires.nic_route() != Some(wires.route(peer)) {
                        wires.nic().into_iter().for_each(|nic| nic.fence(peer));
                    }
                }
            }
            if copied >= self.remote.chunk_len() {
                return;
            }
        }
    }

    #[inline]
    pub fn on_remote_frame(&mut self, peer: Rank, frame: RemoteFrame<'_>) -> Result<(), Violation> {
        match frame {
            RemoteFrame::Get { at, len } => self.serve_get(peer, at, len as usize),
            RemoteFrame::Put { at, bytes } => self.serve_put(peer, at, bytes),
            RemoteFrame::Atomic { at, atomic } => self.serve_atomic(peer, at, atomic),
            RemoteFrame::Answer { bytes } => self.on_answer(peer, Some(bytes)),
            RemoteFrame::Refusal => self.on_answer(peer, None),
            RemoteFrame::GetChunk { at, len, chunk } => {
                self.queue_chunk(peer, owner::Wish { at, len: len as usize, chunk, put: None })
            }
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
                self.queue_chunk(peer, owner::Wish { at, len, chunk, put: Some(arrival) })
            }
            ChunkLabel::Got { chunk } => self.on_chunk_ready(chunk, arrival),
        }
    }

    /// A peer that is no longer active has ended its own accesses. One that is gone serves none.
    pub fn on_remote_departure(&mut self, peer: Rank) {
        if let Some(fault) = self.membership.gone(peer) {
            self.remote.visitors.remove(&peer);
            self.fail_accesses(peer, &fault);
            self.remote.work.extend(self.remote.has_nic.then_some(Work::FenceNic(peer)));
        }
        for window in self.remote.windows.keys().copied().collect::<Vec<_>>() {
            self.remove_user(window, peer);
        }
    }
}
