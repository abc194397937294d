//! Where the bytes of scattered data lie.
//!
//! A description is as large as the user's own, never as the data. Any range of the packed bytes can be
//! found without walking what comes before it, so a long message is packed piece by piece.

use std::ops::Range;
use std::sync::Arc;

/// `count` items, `stride` bytes apart.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Run {
    pub offset: isize,
    pub count: usize,
    pub stride: isize,
    pub item: Item,
}

/// What a [`Run`] repeats.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Item {
    Bytes(usize),
    Nested(Runs),
}

/// Runs that are packed one after another, each with where its packed bytes end.
#[derive(Clone, Debug)]
pub struct Runs(Arc<[(Run, usize)]>);

/// `count` rows of `len` bytes, which are `stride` apart where they lie and `pitch` apart when packed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Rows {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
    /// The first row's place in the packed range that was asked for.
    pub at: usize,
    pub pitch: usize,
}

impl FromIterator<Run> for Runs {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut end = 0;
        let with_end = |run: Run| {
            end += run.size();
            (run, end)
        };
        Self(runs.into_iter().map(with_end).collect())
    }
}

impl Runs {
    /// Its one run, if it has no other.
    pub fn only(&self) -> Option<&Run> {
        if let [(only, _)] = &*self.0 { Some(only) } else { None }
    }

    fn size(&self) -> usize {
        self.0.last().map_or(0, |&(_, end)| end)
    }
}

impl Run {
    /// One stretch of bytes.
    pub const fn bytes(offset: isize, len: usize) -> Self {
        Self { offset, count: 1, stride: 0, item: Item::Bytes(len) }
    }

    /// An array of elements of `size` bytes. Each axis is a length and a stride in elements, and the
    /// last one varies fastest.
    pub(crate) fn of_axes(
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
        size: usize,
    ) -> Self {
        axes.rev().fold(Self::bytes(0, size), |inner, (count, stride)| {
            let stride = stride.wrapping_mul(size as isize);
            match inner.item {
                _ if count == 0 || inner.size() == 0 => Self::bytes(0, 0),
                _ if count == 1 => inner,
                Item::Bytes(len) if inner.count == 1 && stride == len as isize => {
                    Self::bytes(0, len * count)
                }
                _ if inner.count == 1 => Self { count, stride, ..inner },
                _ if stride == inner.stride.wrapping_mul(inner.count as isize) => {
                    Self { count: count * inner.count, ..inner }
                }
                _ => {
                    Self { offset: 0, count, stride, item: Item::Nested(Runs::from_iter([inner])) }
                }
            }
        })
    }

    /// Its bytes, without the gaps.
    #[inline]
    pub fn size(&self) -> usize {
        self.count * self.item_size()
    }

    #[inline]
    fn item_size(&self) -> usize {
        match &self.item {
            Item::Bytes(len) => *len,
            Item::Nested(runs) => runs.size(),
        }
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        matches!(self, Self { count: 1, item: Item::Bytes(_), .. })
    }

    /// Visits the rows that hold a range of the packed bytes, in packing order.
    pub fn walk(&self, range: Range<usize>, visit: &mut impl FnMut(Rows)) {
        Walk { in_order: true, visit }.part(self, 0, range, 0);
    }

    /// The same in any order, which takes one visit for each field of an array of structs.
    pub(crate) fn walk_freely(&self, range: Range<usize>, visit: &mut impl FnMut(Rows)) {
        Walk { in_order: false, visit }.part(self, 0, range, 0);
    }
}

struct Walk<'a, F> {
    in_order: bool,
    visit: &'a mut F,
}

impl<F: FnMut(Rows)> Walk<'_, F> {
    fn part(&mut self, run: &Run, base: isize, range: Range<usize>, at: usize) {
        if range.is_empty() {
            return;
        }
        let (size, base) = (run.item_size(), base.wrapping_add(run.offset));
        let place = |index: usize| base.wrapping_add(run.stride.wrapping_mul(index as isize));
        // Most walks cover everything, and dividing is slow.
        if range == (0..run.count * size) {
            return self.whole(run, base, run.count, at);
        }
        let (first, last) = (range.start.div_ceil(size), range.end / size);
        if first > last {
            return self.within(&run.item, place(last), range.start % size..range.end % size, at);
        }
        let (head, tail) = (first * size - range.start, range.end % size);
        if head > 0 {
            self.within(&run.item, place(first - 1), size - head..size, at);
        }
        self.whole(run, place(first), last - first, at + head);
        if tail > 0 {
            self.within(&run.item, place(last), 0..tail, at + range.len() - tail);
        }
    }

    /// Part of one item.
    fn within(&mut self, item: &Item, base: isize, range: Range<usize>, at: usize) {
        let Item::Nested(Runs(runs)) = item else {
            let (offset, len) = (base.wrapping_add(range.start as isize), range.len());
            return (self.visit)(Rows { offset, len, count: 1, stride: 0, at, pitch: len });
        };
        let first = runs.partition_point(|&(_, end)| end <= range.start);
        for (run, end) in &runs[first..] {
            let start = end - run.size();
            if start >= range.end {
                break;
            }
            let from = start.max(range.start);
            self.part(
                run,
                base,
                from - start..range.end.min(*end) - start,
                at + from - range.start,
            );
        }
    }

    /// `count` whole items of a run, the first of which lies at `offset`.
    fn whole(&mut self, run: &Run, offset: isize, count: usize, at: usize) {
        let (stride, pitch) = (run.stride, run.item_size());
        let runs = match &run.item {
            _ if count == 0 || pitch == 0 => return,
            &Item::Bytes(len) => {
                return (self.visit)(Rows { offset, len, count, stride, at, pitch });
            }
            Item::Nested(Runs(runs)) => runs,
        };
        if !self.in_order && runs.iter().all(|(field, _)| field.is_contiguous()) {
            for (field, end) in runs.iter().filter(|(field, _)| field.size() > 0) {
                let (offset, len) = (offset.wrapping_add(field.offset), field.size());
                (self.visit)(Rows { offset, len, count, stride, at: at + end - len, pitch });
            }
            return;
        }
        for index in 0..count {
            let (base, at) =
                (offset.wrapping_add(stride.wrapping_mul(index as isize)), at + index * pitch);
            for (inner, end) in runs.iter() {
                self.whole(
                    inner,
                    base.wrapping_add(inner.offset),
                    inner.count,
                    at + end - inner.size(),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(random: &mut fastrand::Rng, depth: u32) -> Run {
        let item = match depth == 0 || random.bool() {
            true => Item::Bytes(random.usize(0..5)),
            false => Item::Nested(
                (0..random.usize(0..4)).map(|_| self::random(random, depth - 1)).collect(),
            ),
        };
        Run {
            offset: random.i32(-50..50) as isize,
            count: random.usize(0..4),
            stride: random.i32(-20..20) as isize,
            item,
        }
    }

    fn offsets(run: &Run, base: isize) -> Vec<isize> {
        let item = |index| {
            let base = base + run.offset + index as isize * run.stride;
            match &run.item {
                &Item::Bytes(len) => Vec::from_iter(base..base + len as isize),
                Item::Nested(runs) => {
                    runs.0.iter().flat_map(|(run, _)| offsets(run, base)).collect()
                }
            }
        };
        (0..run.count).flat_map(item).collect()
    }

    #[test]
    fn any_range_is_found_where_listing_every_byte_finds_it() {
        for seed in 0..5000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let run = self::random(random, 3);
            let all = offsets(&run, 0);
            let start = random.usize(..=all.len());
            let range = start..random.usize(start..=all.len());
            for in_order in [true, false] {
                let (mut found, mut next) = (vec![isize::MIN; range.len()], 0);
                let visit = &mut |Rows { offset, len, count, stride, at, pitch }| {
                    assert!(!in_order || (at == next && pitch == len), "seed {seed}");
                    next = at + len * count;
                    for (row, byte) in (0..count).flat_map(|row| (0..len).map(move |it| (row, it)))
                    {
                        found[at + row * pitch + byte] =
                            offset + row as isize * stride + byte as isize;
                    }
                };
                Walk { in_order, visit }.part(&run, 0, range.clone(), 0);
                assert_eq!(found, all[range.clone()], "seed {seed}");
            }
        }
    }

    #[test]
    fn axes_that_continue_each_other_become_one() {
        let rows = |axes: &[(usize, isize)]| {
            let (run, mut found) = (Run::of_axes(axes.iter().copied(), 8), Vec::new());
            run.walk(0..run.size(), &mut |rows| found.push((rows.count, rows.len, rows.stride)));
            found
        };
        assert_eq!(rows(&[(2, 12), (3, 4), (4, 1)]), [(1, 192, 0)]);
        assert_eq!(rows(&[(2, 12), (3, 4), (1, 1)]), [(6, 8, 32)]);
        assert_eq!(rows(&[(2, 20), (3, 4)]), [(3, 8, 32); 2]);
        assert_eq!(rows(&[(2, 20), (0, 4)]), []);
    }
}
