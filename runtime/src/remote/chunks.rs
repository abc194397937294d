//! The origin's side of large accesses, which move straight from or into the user's buffer.
//!
//! A chunk ends when the owner has answered it and its transfer no longer uses that buffer.

use super::nic::NIC_CHUNK;
use super::origin::{Action, Large, Order};
use super::{CHUNKS_IN_FLIGHT, Rma, Work};
use crate::base::{Fault, Rank, Region};
use crate::request::{ChunkEnd, Owner};
use crate::transfer::{Arrival, Mode, Outgoing};
use crate::transport::TransportTable;
use crate::wire::{ChunkLabel, Frame, Label, RemoteFrame, Violation, WindowAddress};

const UNASKED: Violation = "a chunk of a window that nobody asked for";

pub(super) struct Chunk {
    owner: Rank,
    access: usize,
    order: Order,
    awaits_answer: bool,
    is_moving: bool,
}

impl Order {
    fn split_at(self, len: usize) -> (Self, Self) {
        let at = WindowAddress { offset: self.at.offset + len as u64, ..self.at };
        let rest = self.memory.part(len, self.memory.len() - len);
        (Self { memory: self.memory.part(0, len), ..self }, Self { at, memory: rest, ..self })
    }
}

impl Rma<'_> {
    pub(super) fn start_chunks(&mut self, transports: &mut TransportTable, owner: Rank) {
        let chunk_len = self.remote.chunk_len();
        while let Some(queues) = self.remote.queues.get_mut(&owner)
            && let Some(&(access, large)) = queues.large.front()
        {
            match large {
                Large::Flush(window, nic) if queues.chunks_in_flight == 0 => {
                    queues.large.pop_front();
                    self.queue_order(owner, access, Order::confirmation(window, nic));
                }
                Large::Move(..) if self.remote.accesses[access].fault.is_some() => {
                    queues.large.pop_front();
                    self.end_part(access, owner, Ok(()));
                }
                Large::Move(order, mark) if queues.could_overtake(&order, mark) => {
                    return self.confirm_frames(owner, order.at.window);
                }
                Large::Move(order, mark) if queues.chunks_in_flight < CHUNKS_IN_FLIGHT => {
                    let chunk_len = if order.nic.is_some() { NIC_CHUNK } else { chunk_len };
                    let (first, rest) = order.split_at(order.memory.len().min(chunk_len));
                    queues.chunks_in_flight += 1;
                    queues.large.pop_front();
                    if rest.memory.len() > 0 {
                        queues.large.push_front((access, Large::Move(rest, mark)));
                        self.remote.accesses[access].parts += 1;
                    }
                    match first.nic {
                        Some(key) => self.post((owner, key), Some(access), first, None),
                        None => self.start_chunk(transports, owner, access, first),
                    }
                }
                Large::Flush(..) | Large::Move(..) => return,
            }
        }
    }

    fn start_chunk(
        &mut self,
        transports: &mut TransportTable,
        owner: Rank,
        access: usize,
        order: Order,
    ) {
        let is_moving = matches!(order.action, Action::Put);
        let key = self.remote.chunks.insert(Chunk {
            owner,
            access,
            order,
            awaits_answer: true,
            is_moving,
        });
        let (Order { at, memory, .. }, chunk) = (order, key as u64);
        if is_moving {
            let label = ChunkLabel::Put { at, chunk };
            self.announce_chunk(transports, owner, label, memory, ChunkEnd::Origin(key));
        } else {
            let len = memory.len() as u32;
            self.port.tell(owner, Frame::Remote(RemoteFrame::GetChunk { at, len, chunk }));
        }
    }

    pub(super) fn announce_chunk(
        &mut self,
        transports: &mut TransportTable,
        peer: Rank,
        label: ChunkLabel,
        payload: Region,
        end: ChunkEnd,
    ) {
        let label = Label::Chunk(label);
        let message =
            Outgoing { peer, context: 0, label, payload, staged: None, mode: Mode::Prompt };
        self.port.announce(transports, &message, Owner::Chunk(end));
    }

    /// The owner's unanswered chunk of this number.
    fn unanswered(&mut self, owner: Rank, chunk: u64) -> Result<&mut Chunk, Violation> {
        let chunk = usize::try_from(chunk).ok().and_then(|key| self.remote.chunks.get_mut(key));
        chunk.filter(|chunk| chunk.owner == owner && chunk.awaits_answer).ok_or(UNASKED)
    }

    pub(super) fn on_chunk_ready(&mut self, key: u64, arrival: Arrival) -> Result<(), Violation> {
        let chunk = self.unanswered(arrival.peer, key)?;
        let Order { action, memory, .. } = chunk.order;
        if !matches!(action, Action::Get) || arrival.envelope.len != memory.len() as u64 {
            return Err(UNASKED);
        }
        (chunk.awaits_answer, chunk.is_moving) = (false, true);
        self.port.deliver(arrival, memory, Owner::Chunk(ChunkEnd::Origin(key as usize)));
        Ok(())
    }

    pub(super) fn on_chunk_written(&mut self, owner: Rank, key: u64) -> Result<(), Violation> {
        if !matches!(self.unanswered(owner, key)?.order.action, Action::Put) {
            return Err(UNASKED);
        }
        self.settle_chunk(key as usize, None);
        Ok(())
    }

    pub(super) fn on_chunk_refused(&mut self, owner: Rank, key: u64) -> Result<(), Violation> {
        self.unanswered(owner, key)?;
        self.settle_chunk(key as usize, Some(self.refusal(owner)));
        Ok(())
    }

    pub(super) fn on_chunk_moved(&mut self, key: usize, result: Result<(), Fault>) {
        let chunk = &mut self.remote.chunks[key];
        chunk.is_moving = false;
        if result.is_err() || !chunk.awaits_answer {
            self.settle_chunk(key, result.err());
        }
    }

    pub(super) fn fail_chunks(&mut self, owner: Rank, fault: &Fault) {
        let chunks = self.remote.chunks.iter();
        let theirs = chunks.filter(|(_, chunk)| chunk.owner == owner && chunk.awaits_answer);
        for key in theirs.map(|(key, _)| key).collect::<Vec<_>>() {
            self.settle_chunk(key, Some(fault.clone()));
        }
    }

    /// Stops waiting for an answer, and ends the chunk unless it is still moving.
    fn settle_chunk(&mut self, key: usize, fault: Option<Fault>) {
        let chunk = &mut self.remote.chunks[key];
        chunk.awaits_answer = false;
        if let Some(fault) = fault {
            self.remote.accesses[chunk.access].fault.get_or_insert(fault);
        }
        if chunk.is_moving {
            return;
        }
        let Chunk { owner, access, .. } = self.remote.chunks.remove(key);
        if let Some(queues) = self.remote.queues.get_mut(&owner) {
            queues.chunks_in_flight -= 1;
            self.remote.work.push_back(Work::StartChunks(owner));
        }
        self.end_part(access, owner, Ok(()));
    }
}
