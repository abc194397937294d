//! Telling each aggregator which bytes of its stripe a rank accesses.
//!
//! A request is a heading, `[next, bytes, has_failed, 0]`, and then rows. `next` is the sender's
//! first offset after this round, and `bytes` what it accesses in the whole round.

use std::ops::Range;

use super::plan::{Plan, ROUND};
use super::stripe::Row;
use crate::api::Communicator;
use crate::base::{ErrorKind, Fault, Result};
use crate::collective::Layout;
use crate::file::placement::Placement;

/// The `next` of a rank that has nothing left.
const NEVER: u64 = u64::MAX;

pub(super) struct Rounds<'a> {
    communicator: &'a Communicator,
    plan: &'a Plan,
    place: &'a Placement,
    /// The bytes of the placement that earlier rounds have taken, and that lie within the file.
    done: usize,
    len: usize,
    /// The first offset that any rank has left.
    next: u64,
    has_failed: bool,
}

pub(super) struct Round {
    /// This rank's bytes in it.
    pub bytes: Range<usize>,
    /// Those of them that it aggregates itself, and those that each other rank does.
    pub own: Range<usize>,
    pub parts: Layout,
    /// The offset of this rank's stripe, and each rank's rows there.
    pub start: u64,
    pub requests: Vec<Vec<Row>>,
    /// The bytes of the other ranks' rows, packed one after another.
    pub others: Layout,
    /// Ranks overlap so much that an aggregator can't hold it all. Each then accesses its own bytes.
    pub is_too_large: bool,
}

impl Round {
    pub fn others_len(&self) -> usize {
        self.others.last().map_or(0, |last| last.end)
    }
}

impl<'a> Rounds<'a> {
    pub fn new(communicator: &'a Communicator, plan: &'a Plan, place: &'a Placement) -> Self {
        let len = place.bytes_before(plan.end);
        Self { communicator, plan, place, done: 0, len, next: plan.start, has_failed: false }
    }

    /// How many of the placement's bytes lie within the file.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether any rank has said so.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// A collective. Returns nothing once all is done, or any rank has failed.
    pub fn next(&mut self, has_failed: bool) -> Result<Option<Round>> {
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        if self.next == NEVER {
            self.has_failed = self.communicator.allreduce_scalar(has_failed, crate::op::Or)?;
            return Ok(None);
        }
        let &Plan { origin, stripe: len, .. } = self.plan;
        let (before, first) = (self.done, self.next.saturating_sub(origin) / len);
        let (mut parts, mut starts) = (vec![0..0; size], vec![0; size]);
        for stripe in first..first + self.plan.aggregators.len() as u64 {
            let (aggregator, start) =
                (self.plan.aggregator(stripe), stripe.saturating_mul(len).saturating_add(origin));
            let end = self.place.bytes_before(start.saturating_add(len));
            let end = end.clamp(self.done, self.len);
            (parts[aggregator], starts[aggregator]) = (self.done - before..end - before, start);
            self.done = end;
        }
        let next = if self.done < self.len { self.place.offset_of(self.done) } else { NEVER };
        let heading = [next, (self.done - before) as u64, has_failed.into(), 0];
        let (mut records, mut counts) = (Vec::new(), Vec::new());
        for (part, &start) in parts.iter().zip(&starts) {
            let at = records.len();
            records.push(heading);
            self.place.rows(before + part.start..before + part.end, |rows| {
                let stride = if rows.count > 1 { rows.stride as u64 } else { 0 };
                records.push([
                    rows.offset as u64 - start,
                    rows.len as u64,
                    rows.count as u64,
                    stride,
                ]);
            });
            counts.push(records.len() - at);
        }
        let (_, received) =
            self.communicator.alltoallv_alloc(records, &Layout::from_counts(counts)).wait()?;

        let (mut requests, mut lens, mut total) = (Vec::new(), Vec::new(), 0_u64);
        self.next = NEVER;
        for (from, records) in received.into_iter().enumerate() {
            let nonsense = || {
                let cause = format_args!("rank {from} asks for bytes outside the stripe");
                Fault::new(ErrorKind::Mismatch, cause).during("a collective access to a file")
            };
            let (&[next, bytes, has_failed, _], rows) =
                records.split_first().ok_or_else(nonsense)?;
            (self.next, total) = (self.next.min(next), total.saturating_add(bytes));
            self.has_failed |= has_failed != 0;
            let (rows, len) = Row::checked(rows, self.plan.stripe).ok_or_else(nonsense)?;
            if len as u64 > bytes || (from == rank && len != parts[rank].len()) {
                return Err(nonsense());
            }
            requests.push(rows);
            lens.push(if from == rank { 0 } else { len });
        }
        Ok((!self.has_failed).then(|| Round {
            bytes: before..self.done,
            own: std::mem::replace(&mut parts[rank], 0..0),
            parts: Layout::from_ranges(parts),
            start: starts[rank],
            requests,
            others: Layout::from_counts(lens),
            is_too_large: total > ROUND,
        }))
    }
}
