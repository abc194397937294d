//! How a schedule names memory, so that it can run on any buffers.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Area {
    /// Only ever read.
    Input,
    Output,
    Scratch,
    /// Scratch that the host's other ranks copy from, if the run has this rank's board.
    Board,
    /// Allocated when its message arrives, and as long as that.
    Found(u32),
}

/// A range of bytes in one area.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Place {
    pub const NOWHERE: Self = Self::whole(Area::Output, 0);

    pub const fn whole(area: Area, len: usize) -> Self {
        Self { area, offset: 0, len }
    }

    pub fn end(self) -> usize {
        self.offset + self.len
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { offset: self.offset + offset, len, ..self }
    }

    /// One of `count` nearly equal parts, cut at multiples of `unit`.
    pub fn share(self, index: usize, count: usize, unit: usize) -> Self {
        let units = self.len / unit;
        let edge = |index: usize| (units / count * index + index.min(units % count)) * unit;
        self.part(edge(index), edge(index + 1) - edge(index))
    }

    pub fn shares(self, count: usize, unit: usize) -> Vec<Self> {
        (0..count).map(|index| self.share(index, count, unit)).collect()
    }

    /// The two as one, if `next` starts where this ends.
    pub fn joined(self, next: Self) -> Option<Self> {
        let adjacent = self.area == next.area && self.end() == next.offset;
        adjacent.then_some(Self { len: self.len + next.len, ..self })
    }

    /// All of one or more places as one, if each starts where the last ends.
    pub fn spanning(places: &[Self]) -> Option<Self> {
        places[1..].iter().try_fold(places[0], |all, &next| all.joined(next))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.area == other.area && self.offset.max(other.offset) < self.end().min(other.end())
    }
}
