//! Starting accesses, and the origin's side of the small ones.
//!
//! Small accesses to one owner leave in the order in which they were started. Each uses credits
//! until an answer confirms it, which bounds what either rank buffers for the other.
//!
//! The NIC and frames could overtake each other, so a small access waits until those that took the
//! other way have *landed*: until they are confirmed.

use std::collections::VecDeque;

use super::{Rma, Work};
use crate::base::{ErrorKind, Fault, Rank, Region};
use crate::request::{OpId, Started};
use crate::transfer::Mode;
use crate::transport::RemoteKey;
use crate::wire::{
    Atomic, Change, Frame, RemoteFrame, SMALL_ACCESS, Update, Violation, WindowAddress, WindowId,
};

/// Charged for every small access, so that empty ones are bounded too.
const FRAME_CREDIT: usize = 64;
/// In place of the number of the latest write, once all are known to have taken effect.
const LANDED: u64 = 0;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Get,
    Put,
    Atomic(Atomic),
    /// With its operand, and what a swap expects.
    Update(Update, [Region; 2]),
}

impl Action {
    #[inline]
    pub(super) fn is_answered(&self) -> bool {
        !matches!(self, Self::Put | Self::Update(Update { fetches: false, .. }, _))
    }

    #[inline]
    fn writes(&self) -> bool {
        !matches!(self, Self::Get | Self::Update(Update { change: Change::Keep, .. }, _))
    }
}

/// What to do at an owner, and the memory that is written to it or filled from it.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub action: Action,
    pub at: WindowAddress,
    pub memory: Region,
    /// The key of the part, if the NIC is to do it.
    pub nic: Option<RemoteKey>,
}

/// An operation on a window. It ends when none of its parts is left.
pub(super) struct Access {
    op: OpId,
    window: WindowId,
    pub parts: usize,
    pub fault: Option<Fault>,
    /// For a flush, the latest write that it covers.
    flushes: Option<u64>,
}

/// A small access that waits for its answer.
struct Asked {
    /// None if it was sent only to get credits back.
    access: Option<usize>,
    into: Region,
    /// Its own, and those of the puts before it.
    credits: usize,
}

/// What waits in an owner's queue of large accesses.
#[derive(Clone, Copy)]
pub(super) enum Large {
    /// What is left of a get or a put, and the credits of all small accesses that had left before it.
    Move(Order, u64),
    /// Goes on as a small access once all before it have ended.
    Flush(WindowId, Option<RemoteKey>),
}

/// What this rank has under way at one owner.
#[derive(Default)]
pub(super) struct Queues {
    /// Small accesses that wait for credits.
    waiting: VecDeque<(usize, Order)>,
    asked: VecDeque<Asked>,
    credits_spent: usize,
    /// Whether the accesses that hold them took the NIC.
    is_on_nic: bool,
    /// The credits of all small accesses that have landed.
    landed: u64,
    /// The credits of the puts that no question has followed yet.
    unasked: usize,
    pub large: VecDeque<(usize, Large)>,
    pub chunks_in_flight: usize,
}

impl Order {
    /// Reads nothing, so its answer says only that all before it has been served.
    pub fn confirmation(window: WindowId, nic: Option<RemoteKey>) -> Self {
        Self {
            action: Action::Get,
            at: WindowAddress { window, offset: 0 },
            memory: Region::EMPTY,
            nic,
        }
    }

    fn credits(&self) -> usize {
        let operands = match self.action {
            Action::Update(_, [operand, expected]) => operand.len() + expected.len(),
            _ => 0,
        };
        self.memory.len() + operands + FRAME_CREDIT
    }
}

impl Queues {
    #[inline]
    fn admits(&self, order: &Order, credit: usize) -> bool {
        self.credits_spent + order.credits() <= credit
            && (self.is_on_nic == order.nic.is_some() || self.credits_spent == 0)
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.credits_spent == 0
    }

    /// Whether a large access could overtake the small ones that had left by `mark`.
    pub fn could_overtake(&self, order: &Order, mark: u64) -> bool {
        (self.is_on_nic || order.nic.is_some()) && self.landed < mark
    }
}

impl Rma<'_> {
    /// Starts an access that lies within the owner's part.
    #[inline]
    pub(crate) fn access(&mut self, owner: Rank, order: Order) -> Started {
        if let Some(fault) = self.port.membership.gone(owner) {
            return Err(fault);
        }
        let (window, is_small) = (order.at.window, order.memory.len() <= SMALL_ACCESS);
        if is_small && owner == self.port.rank && order.nic.is_none() && self.is_own_turn() {
            return self.access_own_part(order).map(|()| None).ok_or_else(|| self.refusal(owner));
        }
        self.note_write(owner, &order);
        let queues = self.remote.queues.entry(owner).or_default();
        let may_leave = queues.waiting.is_empty() && queues.admits(&order, self.remote.credit);
        let mark = queues.landed + queues.credits_spent as u64;
        if is_small && may_leave && !order.action.is_answered() {
            self.send_order(owner, None, order);
            return Ok(None);
        }
        let (access, op) = self.begin_access(window, 1, None);
        if is_small {
            self.queue_order(owner, access, order);
        } else {
            self.queue_large(owner, access, Large::Move(order, mark));
        }
        Ok(Some(op))
    }

    /// Starts several accesses as one operation.
    pub(crate) fn access_all(&mut self, owner: Rank, orders: &[Order]) -> Started {
        let first = match orders {
            [] => return self.port.membership.gone(owner).map_or(Ok(None), Err),
            [only] => return self.access(owner, *only),
            [first, ..] => first,
        };
        if let Some(fault) = self.port.membership.gone(owner) {
            return Err(fault);
        }
        if owner == self.port.rank && first.nic.is_none() && self.is_own_turn() {
            let done = orders.iter().try_for_each(|&order| self.access_own_part(order));
            return done.map(|()| None).ok_or_else(|| self.refusal(owner));
        }
        let (access, op) = self.begin_access(first.at.window, orders.len(), None);
        for &order in orders {
            self.note_write(owner, &order);
            if order.memory.len() <= SMALL_ACCESS {
                self.queue_order(owner, access, order);
            } else {
                let queues = self.queues(owner);
                let mark = queues.landed + queues.credits_spent as u64;
                self.queue_large(owner, access, Large::Move(order, mark));
            }
        }
        Ok(Some(op))
    }

    #[inline]
    fn note_write(&mut self, owner: Rank, order: &Order) {
        if order.action.writes()
            && let Some(exposed) = self.remote.windows.get_mut(&order.at.window)
        {
            self.remote.writes += 1;
            exposed.unflushed.insert(owner, self.remote.writes);
        }
    }

    /// Whether nothing that this rank has started on its own parts is still on its way.
    #[inline]
    fn is_own_turn(&self) -> bool {
        !self.remote.has_nic || self.remote.queues.get(&self.port.rank).is_none_or(Queues::is_empty)
    }

    /// Waits for this rank's writes to one owner, or to all. `nic` gives the key that puts use.
    pub(crate) fn flush_window(
        &mut self,
        window: WindowId,
        only: Option<Rank>,
        nic: impl Fn(Rank) -> Option<RemoteKey>,
    ) -> Started {
        self.port.membership.check_open()?;
        let Some(exposed) = self.remote.windows.get_mut(&window) else {
            return Err(self
                .port
                .membership
                .gone(self.port.rank)
                .unwrap_or_else(|| self.refusal(self.port.rank)));
        };
        let mut owners: Vec<_> = match only {
            Some(owner) => exposed.unflushed.get(&owner).map(|_| owner).into_iter().collect(),
            None => exposed.unflushed.keys().copied().collect(),
        };
        owners.retain(|owner| {
            let is_flushed =
                exposed.unflushed[owner] == LANDED && self.port.membership.is_reachable(*owner);
            !(is_flushed && exposed.unflushed.remove(owner).is_some())
        });
        if owners.is_empty() {
            return Ok(None);
        }
        let (access, op) = self.begin_access(window, owners.len(), Some(self.remote.writes));
        for owner in owners {
            match self.port.membership.gone(owner) {
                Some(fault) => self.end_part(access, owner, Err(fault)),
                None => self.queue_large(owner, access, Large::Flush(window, nic(owner))),
            }
        }
        Ok(Some(op))
    }

    #[inline]
    fn begin_access(
        &mut self,
        window: WindowId,
        parts: usize,
        flushes: Option<u64>,
    ) -> (usize, OpId) {
        if let Some(exposed) = self.remote.windows.get_mut(&window) {
            exposed.holds += 1;
        }
        let op = self.port.operations.start();
        (self.remote.accesses.insert(Access { op, window, parts, fault: None, flushes }), op)
    }

    #[inline]
    pub(super) fn end_part(&mut self, key: usize, owner: Rank, result: Result<(), Fault>) {
        let access = &mut self.remote.accesses[key];
        if let Err(fault) = result {
            access.fault.get_or_insert(fault);
        }
        if let Some(covered) = access.flushes
            && let Some(exposed) = self.remote.windows.get_mut(&access.window)
            && exposed.unflushed.get(&owner).is_some_and(|&latest| latest <= covered)
        {
            exposed.unflushed.remove(&owner);
        }
        access.parts -= 1;
        if access.parts == 0 {
            let Access { op, window, fault, .. } = self.remote.accesses.remove(key);
            self.port.part_ended(op, fault.map_or(Ok(()), Err));
            self.drop_hold(window);
        }
    }

    #[inline]
    pub(super) fn queues(&mut self, owner: Rank) -> &mut Queues {
        self.remote.queues.entry(owner).or_default()
    }

    fn queue_large(&mut self, owner: Rank, access: usize, large: Large) {
        self.queues(owner).large.push_back((access, large));
        self.remote.work.push_back(Work::StartChunks(owner));
    }

    #[inline]
    pub(super) fn queue_order(&mut self, owner: Rank, access: usize, order: Order) {
        self.queues(owner).waiting.push_back((access, order));
        self.send_waiting(owner);
    }

    #[inline]
    fn send_waiting(&mut self, owner: Rank) {
        loop {
            let (credit, queues) = (self.remote.credit, self.queues(owner));
            let Some(&(access, order)) = queues.waiting.front() else { return };
            if !queues.admits(&order, credit) {
                if order.nic.is_some() {
                    self.confirm_frames(owner, order.at.window);
                }
                return;
            }
            queues.waiting.pop_front();
            self.send_order(owner, Some(access), order);
            if !order.action.is_answered() {
                self.end_part(access, owner, Ok(()));
            }
        }
    }

    /// Makes sure that the puts which left as frames will be seen to land.
    pub(super) fn confirm_frames(&mut self, owner: Rank, window: WindowId) {
        if self.queues(owner).unasked > 0 {
            self.send_order(owner, None, Order::confirmation(window, None));
        }
    }

    #[inline]
    fn send_order(&mut self, owner: Rank, access: Option<usize>, order: Order) {
        let Order { action, at, memory, nic } = order;
        if let Some(key) = nic {
            let queues = self.queues(owner);
            queues.credits_spent += order.credits();
            queues.is_on_nic = true;
            return self.post((owner, key), access, order, Some(order.credits()));
        }
        let (frame, mode) = match action {
            Action::Update(update, [ref operand, ref expected]) => {
                let (operand, expected) = (operand.bytes(), expected.bytes());
                let mode = if update.fetches { Mode::Prompt } else { Mode::Unhurried };
                (RemoteFrame::Update { at, update, operand, expected }, mode)
            }
            Action::Get => (RemoteFrame::Get { at, len: memory.len() as u32 }, Mode::Prompt),
            Action::Put => (RemoteFrame::Put { at, bytes: memory.bytes() }, Mode::Standard),
            Action::Atomic(atomic) => (RemoteFrame::Atomic { at, atomic }, Mode::Prompt),
        };
        self.port.tell_small(owner, Frame::Remote(frame), mode);
        let (credit, queues) = (self.remote.credit, self.queues(owner));
        queues.credits_spent += order.credits();
        queues.unasked += order.credits();
        queues.is_on_nic = false;
        if action.is_answered() {
            let credits = std::mem::take(&mut queues.unasked);
            queues.asked.push_back(Asked { access, into: memory, credits });
        } else if queues.unasked >= credit / 4 {
            self.send_order(owner, None, Order::confirmation(at.window, None));
        }
    }

    /// Takes an answer's bytes, or a refusal.
    #[inline]
    pub(super) fn on_answer(&mut self, owner: Rank, bytes: Option<&[u8]>) -> Result<(), Violation> {
        let queues = self.queues(owner);
        let fits = |asked: &&Asked| bytes.is_none_or(|bytes| bytes.len() == asked.into.len());
        let &Asked { access, mut into, credits } =
            queues.asked.front().filter(fits).ok_or("an answer that fits no access")?;
        queues.asked.pop_front();
        let result = bytes.map(|bytes| into.bytes_mut().copy_from_slice(bytes));
        let is_last = queues.credits_spent == credits
            && queues.waiting.is_empty()
            && queues.large.is_empty()
            && queues.chunks_in_flight == 0;
        if let Some(access) = access {
            // Nothing is left for a flush to ask about.
            let window = self.remote.accesses[access].window;
            if is_last
                && result.is_some()
                && let Some(exposed) = self.remote.windows.get_mut(&window)
            {
                exposed.unflushed.entry(owner).and_modify(|latest| *latest = LANDED);
            }
            self.end_part(access, owner, result.ok_or_else(|| self.refusal(owner)));
        }
        self.on_landed(owner, credits);
        Ok(())
    }

    /// Takes back the credits of the oldest small accesses, and starts what waited for them.
    #[inline]
    pub(super) fn on_landed(&mut self, owner: Rank, credits: usize) {
        let queues = self.queues(owner);
        queues.credits_spent -= credits;
        queues.landed += credits as u64;
        if !queues.large.is_empty() {
            self.remote.work.push_back(Work::StartChunks(owner));
        }
        self.send_waiting(owner);
    }

    #[cold]
    pub(super) fn refusal(&self, owner: Rank) -> Fault {
        let is_dynamic = self.remote.windows.values().any(|exposed| exposed.attached.is_some());
        if is_dynamic && self.port.membership.is_active(owner) {
            let what =
                "has refused an access, since this rank reached for memory that is not attached";
            return self.port.membership.blame(owner, ErrorKind::Invalid, what);
        }
        let what = "no longer serves this window: it is leaving the job, or failed to make it";
        self.port.membership.blame(owner, ErrorKind::PeerLeft, what)
    }

    /// Fails all that waits for an owner that is gone.
    pub(super) fn fail_accesses(&mut self, owner: Rank, fault: &Fault) {
        let Some(Queues { waiting, asked, large, .. }) = self.remote.queues.remove(&owner) else {
            return;
        };
        let waiting = waiting.into_iter().map(|(access, _)| access);
        let large = large.into_iter().map(|(access, _)| access);
        for access in asked.into_iter().filter_map(|asked| asked.access).chain(waiting).chain(large)
        {
            self.end_part(access, owner, Err(fault.clone()));
        }
        self.fail_chunks(owner, fault);
    }
}
