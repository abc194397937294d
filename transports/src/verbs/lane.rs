//! What one queue pair sends: tasks cut into requests, and the requests in flight.
//!
//! Requests complete in order, so one completion stands for all before it. A task's bytes go inline
//! if they are few, from where they are if they are pinned, and otherwise through slots.
//!
//! A send takes one of the peer's receive buffers, and so spends a credit. Credits come back with
//! the peer's sends, or alone once it owes half of them.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::Arc;

use super::device::Use;
use super::pair::{Content, MOST_INLINE, Pair, Request, Verb};
use super::pins::{Pin, Pins, WORTH_REGISTERING};
use super::sizes::SLOT;
use super::slots::{Slot, Slots};
use super::sys::ibv_sge;
use super::task::Task;

/// One in this many inline sends asks for a completion, which frees their places in the queue.
const SIGNALS_PER_QUEUE: usize = 4;

struct Transfer {
    task: Task,
    pin: Option<Arc<Pin>>,
    posted: usize,
}

struct InFlight {
    slot: Option<Slot>,
    /// For a read or an atomic, the part of the oldest transfer that it brings.
    brings: Option<Range<usize>>,
    ends_transfer: bool,
}

/// What a lane is made with, besides its pair.
pub(super) struct LaneSetup {
    /// The high half of its requests' ids. The low half counts them.
    pub id: u32,
    /// Which of this rank's ports it is on.
    pub port: usize,
    pub max_message: usize,
    pub depth: usize,
    /// The peer's for us, and ours for the peer.
    pub credit: u16,
    pub given: u16,
}

pub(super) struct LaneSender {
    /// Dropped first, so that the NIC stops using the transfers' memory before it is freed.
    pub pair: Pair,
    setup: LaneSetup,
    credits: u16,
    owed: u16,
    transfers: VecDeque<Transfer>,
    /// How many of them are wholly posted.
    under_way: usize,
    /// The requests that have been posted, and those that have completed.
    posted: u32,
    completed: u32,
    /// Those in flight, by their number, but for inline sends that end no transfer.
    in_flight: VecDeque<(u32, InFlight)>,
    unsignalled: usize,
    slots_held: usize,
    reads_in_flight: usize,
}

impl LaneSender {
    pub fn new(pair: Pair, setup: LaneSetup) -> Self {
        Self {
            pair,
            credits: setup.credit,
            setup,
            owed: 0,
            transfers: VecDeque::new(),
            under_way: 0,
            posted: 0,
            completed: 0,
            in_flight: VecDeque::new(),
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
        let pin = match &task {
            Task::Fetch(_, _, Some(pin)) | Task::Part(.., pin) => Some(pin.clone()),
            _ => None,
        };
        self.transfers.push_back(Transfer { task, pin, posted: 0 });
    }

    /// Whether the next flush has something to try.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.under_way < self.transfers.len() || self.owes_half()
    }

    /// Whether the NIC may still be using memory that is on loan.
    pub fn is_using_loans(&self) -> bool {
        !self.in_flight.is_empty() && self.transfers.iter().any(|transfer| transfer.pin.is_some())
    }

    #[inline]
    pub fn add_credits(&mut self, credits: u16) {
        self.credits = self.credits.saturating_add(credits);
    }

    /// A buffer that the peer filled is ready for it again.
    #[inline]
    pub fn owe_credit(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    #[inline]
    pub fn owes_half(&self) -> bool {
        self.owed > self.setup.given / 2
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        (self.posted.wrapping_sub(self.completed) as usize) < self.setup.depth
    }

    #[inline(always)]
    pub fn has_room_inline(&self, len: usize) -> bool {
        (len.wrapping_sub(1) < self.pair.inline) & self.has_room() & (self.credits > 0)
    }

    #[inline(always)]
    pub fn send_inline(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.post(Verb::Send(Content::Bytes), entry(bytes), true, None)
    }

    /// Sends copies of as many bytes as there is room for. After a short count, a completion or
    /// credits come.
    pub fn send(&mut self, parts: &[IoSlice<'_>], slots: &mut Slots) -> io::Result<usize> {
        let (total, mut sent) = (parts.iter().map(|part| part.len()).sum(), 0);
        while sent < total && self.has_room() && self.credits > 0 {
            let Some((slot, len)) = self.room_for(total - sent, true, slots) else { break };
            if let Some(slot) = slot {
                gather(parts, sent, &mut slots.bytes(&slot)[..len]);
                let local = slots.entry(&slot, len);
                let kept = InFlight { slot: Some(slot), brings: None, ends_transfer: false };
                self.post(Verb::Send(Content::Bytes), local, false, Some(kept))?;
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
    pub fn post_work(&mut self, pins: &Pins, slots: &mut Slots) -> io::Result<bool> {
        if self.owes_half() && self.has_room() {
            self.post(Verb::Send(Content::Credits), entry(&[0]), true, None)?;
        }
        while self.under_way < self.transfers.len() && self.has_room() {
            let Transfer { task, pin, posted } = &mut self.transfers[self.under_way];
            let (offset, (address, total), verb) = (*posted, task.extent(), task.verb(*posted));
            if matches!(verb, Verb::Send(_)) && self.credits == 0 {
                break;
            }
            if matches!(task, Task::Window(..)) && offset == 0 && total >= WORTH_REGISTERING {
                let purpose = if verb.brings_bytes() { Use::Sink } else { Use::Source };
                *pin = pins.chunk((address, total), purpose);
            }
            let key = pin.as_ref().and_then(|pin| Some(pin.on(self.setup.port)?.local_key));
            // A note must arrive in one piece.
            let is_too_long = matches!(task, Task::Note(_)) && total > self.pair.inline;
            let room = match key {
                Some(_) => Some((None, (total - offset).min(self.setup.max_message))),
                None => self.room_for(total - offset, !verb.brings_bytes() && !is_too_long, slots),
            };
            let Some((slot, len)) = room else { return Ok(self.slots_held == 0) };

            let transfer = &mut self.transfers[self.under_way];
            let (range, ends_transfer) = (offset..offset + len, offset + len == total);
            let local = match &slot {
                // An empty get reads a byte, which pushes earlier writes out of the owner's NIC.
                Some(slot) if verb.brings_bytes() => slots.entry(slot, len.max(1)),
                Some(slot) => {
                    slots.bytes(slot)[..len].copy_from_slice(&transfer.task.bytes()[range.clone()]);
                    slots.entry(slot, len)
                }
                None => {
                    let addr = (address + offset) as u64;
                    ibv_sge { addr, length: len as u32, lkey: key.unwrap_or(0) }
                }
            };
            transfer.posted += len;
            self.under_way += usize::from(ends_transfer);
            let (is_inline, brings) =
                (slot.is_none() && key.is_none() && len > 0, verb.brings_bytes().then_some(range));
            let kept =
                (!is_inline || ends_transfer).then_some(InFlight { slot, brings, ends_transfer });
            self.post(verb, local, is_inline, kept)?;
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
            // Other lanes have them all, and their peers may be cut off.
            None => (may_inline && self.slots_held == 0).then_some((None, self.pair.inline)),
        }
    }

    #[inline(always)]
    fn post(
        &mut self,
        verb: Verb,
        local: ibv_sge,
        is_inline: bool,
        kept: Option<InFlight>,
    ) -> io::Result<()> {
        let number = self.posted;
        self.posted = number.wrapping_add(1);
        self.unsignalled += 1;
        let is_signalled =
            kept.is_some() || self.unsignalled * SIGNALS_PER_QUEUE >= self.setup.depth;
        if is_signalled {
            self.unsignalled = 0;
        }
        // Otherwise it could change what an earlier read has yet to fetch.
        let is_fenced = !matches!(verb, Verb::Send(_) | Verb::Read(_)) && self.reads_in_flight > 0;
        let mut credits = 0;
        if let Verb::Send(content) = verb {
            self.credits -= u16::from(content != Content::Credits);
            credits = std::mem::take(&mut self.owed);
        }
        if let Some(kept) = kept {
            self.slots_held += usize::from(kept.slot.is_some());
            self.reads_in_flight += usize::from(kept.brings.is_some());
            self.in_flight.push_back((number, kept));
        }
        let id = u64::from(self.setup.id) << 32 | u64::from(number);
        let request = Request { id, verb, local, credits, is_inline, is_signalled, is_fenced };
        // SAFETY: inline bytes are the caller's. A slot or a transfer is kept until its completion,
        // or until the pair has stopped.
        unsafe { self.pair.post(request) }
    }

    /// Takes the completion of this request, and adds the tasks that end with it. On a link that has
    /// failed, it only frees the slots.
    #[inline]
    pub fn complete(
        &mut self,
        number: u32,
        is_sound: bool,
        slots: &mut Slots,
        ended: &mut Vec<Task>,
    ) {
        let (oldest, count) = (self.completed, number.wrapping_sub(self.completed));
        if count >= self.posted.wrapping_sub(oldest) {
            return;
        }
        self.completed = number.wrapping_add(1);
        while self.in_flight.front().is_some_and(|(it, _)| it.wrapping_sub(oldest) <= count)
            && let Some((_, InFlight { slot, brings, ends_transfer })) = self.in_flight.pop_front()
        {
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
                ended.extend(self.transfers.pop_front().map(|transfer| transfer.task));
            }
        }
    }

    /// Gives up the tasks of a pair that has stopped. Later completions must pass `is_sound = false`.
    pub fn abandon(&mut self) -> impl Iterator<Item = Task> {
        self.under_way = 0;
        self.transfers.drain(..).map(|transfer| transfer.task)
    }
}

#[inline]
fn entry(bytes: &[u8]) -> ibv_sge {
    ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 }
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
