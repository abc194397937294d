//! Where the bytes of an access lie in the file.

use std::ops::Range;

use crate::base::{Rows, Run};

/// A range of a run's packed bytes. The run's offsets are the file's, and none is negative.
#[derive(Clone, Debug)]
pub struct Placement {
    run: Run,
    packed: Range<usize>,
}

/// What a look at all of a placement's runs finds.
#[derive(Clone, Debug)]
pub(super) struct Survey {
    pub span: Range<u64>,
    /// Runs that touch count as one.
    pub runs: u64,
    /// Whether each byte lies after the one before it.
    pub is_ascending: bool,
}

impl Placement {
    /// Of no bytes.
    pub const EMPTY: Self = Self { run: Run::bytes(0, 0), packed: 0..0 };

    /// # Panics
    /// If the run has too few bytes.
    pub fn new(run: Run, packed: Range<usize>) -> Self {
        assert!(packed.start <= packed.end && packed.end <= run.size());
        Self { run, packed }
    }

    pub(super) fn len(&self) -> usize {
        self.packed.len()
    }

    /// The offset in the file of one of its bytes.
    pub fn offset_of(&self, byte: usize) -> u64 {
        let mut offset = 0;
        self.rows(byte..byte + 1, |rows| offset = rows.offset as u64);
        offset
    }

    /// How many of its bytes lie before an offset. They must ascend.
    pub fn bytes_before(&self, offset: u64) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.offset_of(middle) < offset { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Visits the rows of some of its bytes, in order.
    pub(super) fn rows(&self, bytes: Range<usize>, mut visit: impl FnMut(Rows)) {
        self.run.walk(self.packed.start + bytes.start..self.packed.start + bytes.end, &mut visit);
    }

    /// Visits the stretches of the file that hold some of its bytes, in order, until one fails.
    pub(super) fn extents<E>(
        &self,
        bytes: Range<usize>,
        mut visit: impl FnMut(u64, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut start, mut len, mut result) = (0, 0, Ok(()));
        self.rows(bytes, |rows| {
            for row in 0..rows.count as isize {
                let offset = (rows.offset + row * rows.stride) as u64;
                if result.is_err() {
                    return;
                } else if offset != start + len as u64 {
                    result = if len > 0 { visit(start, len) } else { Ok(()) };
                    (start, len) = (offset, 0);
                }
                len += rows.len;
            }
        });
        result.and_then(|()| if len > 0 { visit(start, len) } else { Ok(()) })
    }

    pub(super) fn survey(&self) -> Survey {
        let (mut start, mut end, mut runs, mut is_ascending) = (u64::MAX, 0, 0, true);
        self.rows(0..self.len(), |Rows { offset, len, count, stride, .. }| {
            let (first, last) = (offset as u64, (offset + (count - 1) as isize * stride) as u64);
            is_ascending &= first >= end && (count == 1 || stride >= len as isize);
            runs += count as u64 - u64::from(runs > 0 && first == end);
            (start, end) = (start.min(first.min(last)), end.max(first.max(last) + len as u64));
        });
        Survey { span: start.min(end)..end, runs, is_ascending }
    }
}
