//! Which points a rank holds at each stage of the transform.
//!
//! The ranks form a grid. Each holds one share of the cube by its row, another by its column, and
//! the whole of the axis that is being transformed:
//!
//! | transforming | by row | by column |
//! |---|---|---|
//! | z | x | y |
//! | y | x | z |
//! | x | y | z |

use std::ops::Range;

use rankwire::{Grid, Layout, Rank};

use super::common::share;

/// Only the last batch's journey is not hidden, so more batches hide more, in smaller messages.
const MOST_BATCHES: usize = 16;

pub struct Pencil {
    pub size: usize,
    pub rows: usize,
    pub columns: usize,
    row: usize,
    pub by_row: Range<usize>,
    pub by_column: Range<usize>,
}

impl Pencil {
    pub fn of(grid: &Grid, rank: Rank, size: usize) -> Self {
        let (rows, columns, at) = (grid.dims()[0], grid.dims()[1], grid.coords(rank));
        let (by_row, by_column) = (share(size, rows, at[0]), share(size, columns, at[1]));
        Self { size, rows, columns, row: at[0], by_row, by_column }
    }

    /// Its points in the order of memory: the share by row, the share by column, the whole axis.
    pub fn points(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let (by_column, size) = (self.by_column.clone(), self.size);
        let lines = self.by_row.clone().flat_map(move |a| by_column.clone().map(move |b| (a, b)));
        lines.flat_map(move |(a, b)| (0..size).map(move |c| [a, b, c]))
    }

    /// The same on all ranks.
    pub fn batches(&self) -> usize {
        self.size.div_ceil(self.rows).min(MOST_BATCHES)
    }

    /// The x planes in one of its batches, counted from its first.
    pub fn planes(&self, batch: usize) -> Range<usize> {
        self.planes_of(self.row, batch)
    }

    pub fn planes_of(&self, row: usize, batch: usize) -> Range<usize> {
        share(share(self.size, self.rows, row).len(), self.batches(), batch)
    }

    /// What a batch sends to each rank of its row before y is transformed, and gets from it.
    pub fn row_layout(&self, batch: usize) -> Layout {
        let lines = self.planes(batch).len() * self.by_column.len();
        Layout::from_counts(
            (0..self.columns).map(|to| lines * share(self.size, self.columns, to).len()),
        )
    }

    /// What a batch sends to each rank of its column before x is transformed, and what it gets.
    pub fn column_layouts(&self, batch: usize) -> (Layout, Layout) {
        let lines = self.planes(batch).len() * self.by_column.len();
        let sent = (0..self.rows).map(|to| lines * share(self.size, self.rows, to).len());
        let plane = self.by_row.len() * self.by_column.len();
        let received = (0..self.rows).map(|from| plane * self.planes_of(from, batch).len());
        (Layout::from_counts(sent), Layout::from_counts(received))
    }
}
