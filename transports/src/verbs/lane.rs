//! What one queue pair sends: transfers cut into requests, and the requests in flight.
//!
//! Requests complete in order, so one completion stands for all before it. A transfer's bytes go
//! inline if they are few, from where they are if they are many and can be registered, and
//! otherwise through slots.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::Arc;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Access, Atomic, Inbox, Sink, Source};
use rdma_mummy_sys::ibv_sge;

use super::address::RemoteAddress;
use super::device::{Device, Registration, Use};
use super::limits::{DEPTH, SLOT};
use super::pair::{MOST_INLINE, Pair, Request, Verb};
use super::slots::{Slot, Slots};

/// Registering and deregistering take two system calls and some tens of microseconds, in which
/// this much can be copied several times.
pub(super) const WORTH_REGISTERING: usize = 32 << 10;
/// One in this many inline sends asks for a completion, which frees their places in the queue.
const SIGNAL_EVERY: usize = DEPTH / 4;

pub(super) enum Task {
    /// The next bytes of the bulk lane.
    Stream(Source),
    /// A piece of an exposed message.
    Fetch(RemoteAddress, Sink),
    /// An access to a window, with the engine's number for it.
    Window(RemoteAddress, Access, usize),
}

struct Transfer {
    registration: Option<Registration>,
    task: Task,
    posted: usize,
}

struct InFlight {
    slot: Option<Slot>,
    /// For a read or an atomic, the part of the oldest transfer that it brings.
    brings: Option<Range<usize>>,
    ends_transfer: bool,
}

pub(super) struct LaneSender {
    /// Dropped first, so that the NIC stops using the transfers' memory before it is freed.
    pub pair: Pair,
    /// The high half of its requests' ids. The low half counts them.
    id: u32,
    transfers: VecDeque<Transfer>,
    /// How many of them are wholly posted.
    under_way: usize,
    in_flight: VecDeque<InFlight>,
    completed: u32,
    unsignalled: usize,
    slots_held: usize,
    reads_in_flight: usize,
}

impl InFlight {
    fn sending(slot: Option<Slot>) -> Self {
        Self { slot, brings: None, ends_transfer: false }
    }
}

impl Task {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Stream(source) | Self::Window(_, Access::Put(source), _) => source,
            Self::Fetch(_, sink)
            | Self::Window(_, Access::Get(sink) | Access::Atomic(_, sink), _) => sink,
        }
    }

    fn sink(&mut self) -> Option<&mut Sink> {
        match self {
            Self::Stream(_) | Self::Window(_, Access::Put(_), _) => None,
            Self::Fetch(_, sink)
            | Self::Window(_, Access::Get(sink) | Access::Atomic(_, sink), _) => Some(sink),
        }
    }

    fn verb(&self, offset: usize) -> Verb {
        match *self {
            Self::Stream(_) => Verb::Send,
            Self::Fetch(at, _) | Self::Window(at, Access::Get(_), _) => {
                Verb::Read(at.plus(offset as u64))
            }
            Self::Window(at, Access::Put(_), _) => Verb::Write(at.plus(offset as u64)),
            Self::Window(at, Access::Atomic(Atomic::Add(term), _), _) => Verb::Add(at, term),
            Self::Window(at, Access::Atomic(Atomic::CompareSwap { expected, new }, _), _) => {
                Verb::CompareSwap { at, expected, new }
            }
        }
    }

    pub fn hand_back(self, peer: Rank, inbox: &mut dyn Inbox) {
        match self {
            Self::Stream(source) => inbox.sent(peer, source),
            Self::Fetch(_, sink) => inbox.received(peer, sink),
            Self::Window(_, access, number) => inbox.accessed(number, access),
        }
    }
}

impl Transfer {
    fn register(&mut self, device: &Arc<Device>) {
        if matches!(self.task, Task::Stream(_)) || self.task.bytes().len() < WORTH_REGISTERING {
            return;
        }
        let (bytes, purpose) = match self.task.sink() {
            Some(sink) => ((&raw mut **sink).cast_const(), Use::Sink),
            None => (&raw const *self.task.bytes(), Use::Source),
        };
        // SAFETY: the span is ours until it is handed back, and its registration ends before that.
        self.registration = unsafe { device.register(bytes, purpose) };
    }

    fn end(self) -> Task {
        drop(self.registration);
        self.task
    }
}

impl LaneSender {
    pub fn new(pair: Pair, id: u32) -> Self {
        Self {
            pair,
            id,
            transfers: VecDeque::new(),
            under_way: 0,
            in_flight: VecDeque::new(),
            completed: 0,
            unsignalled: 0,
            slots_held: 0,
            reads_in_flight: 0,
        }
    }

    /// Splits a request's id into its lane's and its own number.
    pub fn of_request(id: u64) -> (u32, u32) {
        ((id >> 32) as u32, id as u32)
    }

    pub fn queue(&mut self, task: Task) {
        self.transfers.push_back(Transfer { registration: None, task, posted: 0 });
    }

    #[inline]
    pub fn has_unposted(&self) -> bool {
        self.under_way < self.transfers.len()
    }

    #[inline(always)]
    pub fn has_room_inline(&self, len: usize) -> bool {
        (1..=self.pair.inline).contains(&len) && self.in_flight.len() < DEPTH
    }

    #[inline(always)]
    pub fn send_inline(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.post(Verb::Send, entry(bytes, 0), true, InFlight::sending(None))
    }

    /// Sends copies of as many bytes as there is room for. After a short count, a completion comes.
    pub fn send(&mut self, parts: &[IoSlice<'_>], slots: &mut Slots) -> io::Result<usize> {
        let (total, mut sent) = (parts.iter().map(|part| part.len()).sum(), 0);
        while sent < total && self.in_flight.len() < DEPTH {
            let Some((slot, len)) = self.room_for(total - sent, true, slots) else { break };
            if let Some(slot) = slot {
                gather(parts, sent, &mut slots.bytes(&slot)[..len]);
                let local = slots.entry(&slot, len);
                self.post(Verb::Send, local, false, InFlight::sending(Some(slot)))?;
            } else {
                let staged = &mut [0; MOST_INLINE][..len];
                gather(parts, sent, staged);
                self.send_inline(staged)?;
            }
            sent += len;
        }
        Ok(sent)
    }

    /// Posts what there is room for. Returns true if it lacks slots, and no completion of its own
    /// will bring one.
    pub fn post_transfers(&mut self, device: &Arc<Device>, slots: &mut Slots) -> io::Result<bool> {
        while self.has_unposted() && self.in_flight.len() < DEPTH {
            let transfer = &mut self.transfers[self.under_way];
            if transfer.posted == 0 && transfer.registration.is_none() {
                transfer.register(device);
            }
            let (offset, total) = (transfer.posted, transfer.task.bytes().len());
            let verb = transfer.task.verb(offset);
            let key = transfer.registration.as_ref().map(|registration| registration.local_key);
            let room = match key {
                Some(_) => Some((None, (total - offset).min(device.choice.port.max_message))),
                None => self.room_for(total - offset, !verb.brings_bytes(), slots),
            };
            let Some((slot, len)) = room else { return Ok(self.slots_held == 0) };

            let transfer = &mut self.transfers[self.under_way];
            let (range, ends_transfer) = (offset..offset + len, offset + len == total);
            let bytes = &transfer.task.bytes()[range.clone()];
            let local = match &slot {
                // An empty get reads a byte, which pushes earlier writes out of the owner's NIC.
                Some(slot) if verb.brings_bytes() => slots.entry(slot, len.max(1)),
                Some(slot) => {
                    slots.bytes(slot)[..len].copy_from_slice(bytes);
                    slots.entry(slot, len)
                }
                None => entry(bytes, key.unwrap_or(0)),
            };
            transfer.posted += len;
            self.under_way += usize::from(ends_transfer);
            let (is_inline, brings) =
                (slot.is_none() && key.is_none(), verb.brings_bytes().then_some(range));
            self.post(verb, local, is_inline, InFlight { slot, brings, ends_transfer })?;
        }
        Ok(false)
    }

    /// A slot or none for inline, and how many of `len` bytes go that way.
    #[inline]
    fn room_for(
        &mut self,
        len: usize,
        may_inline: bool,
        slots: &mut Slots,
    ) -> Option<(Option<Slot>, usize)> {
        if may_inline && len <= self.pair.inline {
            return Some((None, len));
        }
        match slots.take(self.slots_held) {
            Some(slot) => Some((Some(slot), len.min(SLOT))),
            // Other lanes have them all, and their peers may be stopped.
            None => (may_inline && self.slots_held == 0).then_some((None, self.pair.inline)),
        }
    }

    #[inline(always)]
    fn post(
        &mut self,
        verb: Verb,
        local: ibv_sge,
        is_inline: bool,
        kept: InFlight,
    ) -> io::Result<()> {
        let number = self.completed.wrapping_add(self.in_flight.len() as u32);
        let is_signalled = !is_inline || kept.ends_transfer || self.unsignalled + 1 == SIGNAL_EVERY;
        // Otherwise it could change what an earlier read has yet to fetch.
        let is_fenced = self.reads_in_flight > 0 && !matches!(verb, Verb::Send | Verb::Read(_));
        let id = u64::from(self.id) << 32 | u64::from(number);
        // SAFETY: inline bytes are the caller's. A slot is kept until its completion, and a
        // transfer until then or until its registration ends.
        let posted = unsafe {
            self.pair.post(Request { id, verb, local, is_inline, is_signalled, is_fenced })
        };
        self.unsignalled = if is_signalled { 0 } else { self.unsignalled + 1 };
        self.slots_held += usize::from(kept.slot.is_some());
        self.reads_in_flight += usize::from(kept.brings.is_some());
        self.in_flight.push_back(kept);
        posted
    }

    /// Takes the completion of this request, and passes on the transfers that end with it. On a
    /// link that has failed, it only frees the slots.
    #[inline]
    pub fn complete(
        &mut self,
        number: u32,
        is_sound: bool,
        slots: &mut Slots,
        mut ended: impl FnMut(Task),
    ) {
        let count = number.wrapping_sub(self.completed) as usize + 1;
        if count > self.in_flight.len() {
            return;
        }
        self.completed = number.wrapping_add(1);
        for InFlight { slot, brings, ends_transfer } in self.in_flight.drain(..count) {
            self.reads_in_flight -= usize::from(brings.is_some());
            if let Some(slot) = slot {
                if let Some(range) = brings.filter(|_| is_sound)
                    && let Some(sink) = self.transfers[0].task.sink()
                {
                    sink[range.clone()].copy_from_slice(&slots.bytes(&slot)[..range.len()]);
                }
                self.slots_held -= 1;
                slots.give_back(slot);
            }
            if is_sound && ends_transfer {
                self.under_way -= 1;
                self.transfers.pop_front().map(Transfer::end).into_iter().for_each(&mut ended);
            }
        }
    }

    /// Takes every transfer out of the NIC's reach. Later completions must pass `is_sound = false`.
    pub fn abandon(&mut self) -> impl Iterator<Item = Task> {
        self.under_way = 0;
        self.transfers.drain(..).map(Transfer::end)
    }
}

#[inline]
fn entry(bytes: &[u8], lkey: u32) -> ibv_sge {
    ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey }
}

/// Fills `into` from the parts, without their first `skip` bytes.
#[inline]
fn gather(parts: &[IoSlice<'_>], mut skip: usize, mut into: &mut [u8]) {
    for part in parts {
        let rest = &part[skip.min(part.len())..];
        skip -= part.len() - rest.len();
        let (filled, left) = into.split_at_mut(rest.len().min(into.len()));
        filled.copy_from_slice(&rest[..filled.len()]);
        into = left;
    }
}
