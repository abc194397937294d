//! Accesses that have gaps or combine: how an origin cuts them into updates, and an owner applies those.

use std::ops::Range;

use smallvec::SmallVec;

use super::origin::{Action, Order};
use super::{Remote, Rma};
use crate::base::{Fault, Rank, Region, Rows, Run};
use crate::op::{Kernel, Reduction, lookup};
use crate::transfer::Mode;
use crate::transport::RemoteKey;
use crate::wire::{Change, Frame, RemoteFrame, SMALL_ACCESS, Update, Violation, WindowAddress};

/// A whole access to the bytes of a run.
pub(crate) struct Scatter<'a> {
    /// Where the run starts.
    pub at: WindowAddress,
    pub run: &'a Run,
    pub part_len: usize,
    pub change: Change,
    /// The bytes of an element that must be changed in one step. Without one, long rows are plain moves.
    pub atom: Option<usize>,
    /// The key for those moves.
    pub nic: Option<RemoteKey>,
    /// For a swap, followed by what it expects. Bytes of the run beyond it are kept.
    pub operand: Region,
    /// Empty unless the old bytes are wanted.
    pub old: Region,
}

impl Scatter<'_> {
    pub fn orders(&self) -> Result<SmallVec<[Order; 1]>, Fault> {
        let changed = self.operand.len() / if let Change::Swap(_) = self.change { 2 } else { 1 };
        if changed.max(self.old.len()) > self.run.size() || (1..changed).contains(&self.old.len()) {
            return Err(Fault::invalid("the buffers don't fit the elements that are accessed"));
        }
        let (mut orders, mut is_valid) = (SmallVec::new(), true);
        for (range, change) in [(0..changed, self.change), (changed..self.old.len(), Change::Keep)]
        {
            self.run.walk(range.clone(), &mut |rows| {
                is_valid &= self.holds(rows);
                if is_valid {
                    self.cut(Rows { at: range.start + rows.at, ..rows }, change, &mut orders);
                }
            });
        }
        let refuse = || Fault::invalid("an element lies outside the owner's part, or has gaps");
        is_valid.then_some(orders).ok_or_else(refuse)
    }

    fn holds(&self, Rows { offset, len, count, stride, .. }: Rows) -> bool {
        let first = i128::from(self.at.offset) + offset as i128;
        let last = first + (count as i128 - 1) * stride as i128;
        first.min(last) >= 0
            && first.max(last) + len as i128 <= self.part_len as i128
            && len % self.atom.unwrap_or(1) == 0
    }

    fn cut(&self, rows: Rows, change: Change, orders: &mut SmallVec<[Order; 1]>) {
        let (atom, swaps) = (self.atom.unwrap_or(1), matches!(change, Change::Swap(_)));
        let most = (SMALL_ACCESS / if swaps { 2 } else { 1 }) / atom * atom;
        let per_update = (most / rows.len).max(1);
        for row in (0..rows.count).step_by(per_update) {
            let count = per_update.min(rows.count - row);
            let place = |within: usize| {
                let offset = rows.offset + row as isize * rows.stride + within as isize;
                WindowAddress {
                    offset: self.at.offset.wrapping_add_signed(offset as i64),
                    ..self.at
                }
            };
            let part = |region: Region, range: &Range<usize>| region.part(range.start, range.len());
            let start = rows.at + row * rows.len;
            if count == 1 && self.atom.is_none() {
                let (action, memory) = if change == Change::Keep {
                    (Action::Get, self.old)
                } else {
                    (Action::Put, self.operand)
                };
                orders.push(Order {
                    action,
                    at: place(0),
                    memory: memory.part(start, rows.len),
                    nic: self.nic,
                });
                continue;
            }
            for within in (0..rows.len).step_by(most) {
                let (len, fetches) = (most.min(rows.len - within), self.old.len() > 0);
                let packed = start + within..start + within + len * count;
                let update = Update {
                    len: len as u32,
                    count: count as u32,
                    stride: rows.stride as i64,
                    change,
                    fetches,
                };
                let operand = if change == Change::Keep {
                    Region::EMPTY
                } else {
                    part(self.operand, &packed)
                };
                let half = self.operand.len() / 2;
                let expected = if swaps {
                    self.operand.part(half + packed.start, packed.len())
                } else {
                    Region::EMPTY
                };
                let memory = if fetches { part(self.old, &packed) } else { Region::EMPTY };
                orders.push(Order {
                    action: Action::Update(update, [operand, expected]),
                    at: place(within),
                    memory,
                    nic: None,
                });
            }
        }
    }
}

impl Remote {
    /// Returns the bytes to answer with, or `None` if the origin has no such window here.
    pub(super) fn apply(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        update: Update,
        [operand, expected]: [&[u8]; 2],
    ) -> Result<Option<&[u8]>, Violation> {
        const MALFORMED: Violation = "an update that makes no sense";
        const OUTSIDE: Violation = "an access outside a window";
        let Update { change, fetches, stride, .. } = update;
        let (len, count) = (update.len as usize, update.count as usize);
        let (unit, operands, kernel) = match change {
            Change::Keep => (1, [0, 0], None),
            Change::Replace => (1, [1, 0], None),
            Change::Swap(unit) => (unit as usize, [1, 1], None),
            Change::Combine(operator, element) => match lookup(operator, element) {
                Some(Reduction { kernel: Kernel::Builtin(kernel), unit, .. }) => {
                    (unit, [1, 0], Some(kernel))
                }
                _ => return Err(MALFORMED),
            },
        };
        let size = len.saturating_mul(count);
        if !(1..=SMALL_ACCESS).contains(&size)
            || !len.is_multiple_of(unit)
            || operands.map(|share| share * size) != [operand.len(), expected.len()]
        {
            return Err(MALFORMED);
        }
        let exposed = self.windows.get_mut(&at.window);
        let Some(exposed) = exposed.filter(|exposed| exposed.users.contains_key(&origin)) else {
            return Ok(None);
        };
        let (part, mut offset) = (exposed.part.bytes(), at.offset as usize);
        if change == Change::Keep && fetches && exposed.attached.is_none() {
            self.fetched.resize(size, 0);
            let (rows, into) = ((offset, stride as isize), &mut self.fetched);
            // One number is the commonest row, and is spared a call.
            let gathered = match len {
                4 => gather(part, rows, 4, into),
                8 => gather(part, rows, 8, into),
                _ => gather(part, rows, len, into),
            };
            return gathered.map(|()| Some(&self.fetched[..])).ok_or(OUTSIDE);
        }
        self.fetched.clear();
        for packed in (0..size).step_by(len) {
            let own = match &mut exposed.attached {
                None => part.get_mut(offset..).and_then(|rest| rest.get_mut(..len)),
                Some(attached) => match attached.find(origin, offset, len) {
                    None => return Ok(None),
                    found => found,
                },
            };
            let (own, row) = (own.ok_or(OUTSIDE)?, packed..packed + len);
            if fetches {
                self.fetched.extend_from_slice(own);
            }
            match (change, kernel) {
                (Change::Replace, _) => own.copy_from_slice(&operand[row]),
                (Change::Swap(_), _) => {
                    let pairs = operand[row.clone()].chunks(unit).zip(expected[row].chunks(unit));
                    let matching =
                        own.chunks_mut(unit).zip(pairs).filter(|(own, pair)| **own == *pair.1);
                    matching.for_each(|(own, (new, _))| own.copy_from_slice(new));
                }
                (_, Some(kernel)) => kernel(own, &operand[row], false).map_err(|_| MALFORMED)?,
                _ => {}
            }
            offset = offset.wrapping_add_signed(stride as isize);
        }
        Ok(Some(&self.fetched))
    }
}

/// Fills `into` with rows of `len` bytes, unless one lies outside the part.
#[inline(always)]
fn gather(
    part: &[u8],
    (mut offset, stride): (usize, isize),
    len: usize,
    into: &mut [u8],
) -> Option<()> {
    for row in into.chunks_exact_mut(len) {
        row.copy_from_slice(part.get(offset..)?.get(..len)?);
        offset = offset.wrapping_add_signed(stride);
    }
    Some(())
}

impl Rma<'_> {
    pub(super) fn serve_update(
        &mut self,
        origin: Rank,
        at: WindowAddress,
        update: Update,
        operands: [&[u8]; 2],
    ) -> Result<(), Violation> {
        let old = self.remote.apply(origin, at, update, operands)?;
        if update.fetches {
            let frame = old.map_or(RemoteFrame::Refusal, |bytes| RemoteFrame::Answer { bytes });
            self.port.tell_small(origin, Frame::Remote(frame), Mode::Prompt);
        }
        Ok(())
    }
}
