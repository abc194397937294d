//! An aggregator's copy of its stripe.

use std::ops::Range;

use crate::base::{ErrorKind, Fault, Rank, Result};
use crate::file::batch::Batch;
use crate::file::coverage::Coverage;
use crate::file::descriptor::{File, Lock};
use crate::file::independent::BRIDGED_GAP;
use crate::file::memory::grown;

/// `count` runs of `len` bytes, `stride` apart, within a stripe.
#[derive(Clone, Copy)]
pub(super) struct Row {
    offset: u32,
    len: u32,
    count: u32,
    stride: u32,
}

impl Row {
    /// Takes a peer's records if they ascend within a stripe. Also returns their bytes.
    pub fn checked(records: &[[u64; 4]], stripe: u64) -> Option<(Vec<Self>, usize)> {
        let (mut rows, mut end, mut bytes) = (Vec::with_capacity(records.len()), 0, 0);
        for &record @ [offset, len, count, stride] in records {
            let is_sane = record.iter().all(|&field| field <= stripe) && len > 0 && count > 0;
            if !is_sane || offset < end || (count > 1 && stride < len) {
                return None;
            }
            (end, bytes) = (offset + (count - 1) * stride + len, bytes + len * count);
            let [offset, len, count, stride] = record.map(|field| field as u32);
            rows.push(Self { offset, len, count, stride });
        }
        (end <= stripe).then_some((rows, bytes as usize))
    }

    fn end(&self) -> usize {
        (self.offset + (self.count - 1) * self.stride + self.len) as usize
    }

    /// Visits its runs, counted from `origin`.
    #[inline(always)]
    fn for_each_run(&self, origin: usize, mut visit: impl FnMut(Range<usize>)) {
        let mut each = |len| {
            for index in 0..self.count as usize {
                let start = self.offset as usize - origin + index * self.stride as usize;
                visit(start..start + len);
            }
        };
        // For single numbers, a call to `memcpy` costs several times the copy.
        match self.len {
            4 => each(4),
            8 => each(8),
            len => each(len as usize),
        }
    }
}

/// Holds the part of the stripe from the first byte that is asked for to the last.
#[derive(Default)]
pub(super) struct Stripe {
    origin: usize,
    bytes: Vec<u8>,
    coverage: Coverage,
}

impl Stripe {
    /// `start` is the stripe's offset, and `from` gives the packed bytes of a rank's rows.
    pub fn write<'a>(
        &mut self,
        file: &File,
        start: u64,
        requests: &[Vec<Row>],
        from: impl Fn(Rank) -> &'a [u8],
    ) -> Result<()> {
        let span = self.cover(start, requests);
        for (rank, rows) in requests.iter().enumerate() {
            let mut rest = from(rank);
            for row in rows {
                row.for_each_run(self.origin, |run| {
                    let next;
                    (next, rest) = rest.split_at(run.len());
                    self.bytes[run].copy_from_slice(next);
                });
            }
        }
        let _guard = file.lock(Lock::WhereNeeded, true, || span.clone())?;
        let mut batch = Batch::new(file);
        for extent in self.coverage.extents(0) {
            batch.add(span.start + extent.start as u64, &self.bytes[extent])?;
        }
        batch.flush()
    }

    pub fn read(&mut self, file: &File, start: u64, requests: &[Vec<Row>]) -> Result<&Self> {
        let span = self.cover(start, requests);
        let _guard = file.lock(Lock::WhereNeeded, false, || span.clone())?;
        for extent in self.coverage.extents(BRIDGED_GAP) {
            let read =
                file.read_at(&mut self.bytes[extent.clone()], span.start + extent.start as u64)?;
            file.expect_whole(read == extent.len())?;
        }
        Ok(self)
    }

    /// Packs rows that have been read.
    pub fn gather(&self, rows: &[Row], mut into: &mut [u8]) {
        for row in rows {
            row.for_each_run(self.origin, |run| {
                let next;
                (next, into) = std::mem::take(&mut into).split_at_mut(run.len());
                next.copy_from_slice(&self.bytes[run]);
            });
        }
    }

    /// Makes room for the rows, and returns the bytes of the file that they span.
    fn cover(&mut self, start: u64, requests: &[Vec<Row>]) -> Range<u64> {
        let end = requests.iter().filter_map(|rows| rows.last()).map(Row::end).max().unwrap_or(0);
        let firsts = requests.iter().filter_map(|rows| rows.first());
        self.origin = firsts.map(|row| row.offset as usize).min().unwrap_or(0);
        grown(&mut self.bytes, end - self.origin);
        self.coverage.reset(end - self.origin);
        for row in requests.iter().flatten() {
            row.for_each_run(self.origin, |run| self.coverage.add(run));
        }
        start.saturating_add(self.origin as u64)..start.saturating_add(end as u64)
    }
}

impl File {
    /// For a read of bytes that the file had when the access began.
    pub(in crate::file) fn expect_whole(&self, is_whole: bool) -> Result<()> {
        let cause = || format!("{} was cut short while it was read", self.path().display());
        if is_whole { Ok(()) } else { Err(Fault::new(ErrorKind::Io, cause()).during("read")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_leave_the_stripe_or_overlap_are_refused() {
        let bytes = |records: &[[u64; 4]]| Row::checked(records, 100).map(|(_, bytes)| bytes);
        assert_eq!(bytes(&[[0, 4, 3, 10], [24, 76, 1, 0]]), Some(88));
        for wrong in [[24, 77, 1, 0], [23, 1, 1, 0], [30, 4, 2, 3], [30, 0, 1, 0], [30, 1, 0, 0]] {
            assert_eq!(bytes(&[[0, 4, 3, 10], wrong]), None, "{wrong:?}");
        }
        assert_eq!(bytes(&[[1, 1, u64::MAX, u64::MAX]]), None);
    }
}
