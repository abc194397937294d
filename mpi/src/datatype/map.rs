//! A datatype's type map: where its bytes lie, and which basic elements they are.
//!
//! A map is as large as its description, never as the data: a repetition is one strided run.
//! Neighbouring bytes are merged as the map is built, so a dense type is one run however it was made.

use std::ops::Range;
use std::sync::Arc;

use rankwire::__scattered::{Item, Run, Runs};

use crate::prelude::*;

#[derive(Clone)]
pub struct Map {
    pub(super) size: usize,
    pub(super) bounds: Range<isize>,
    pub(super) true_bounds: Range<isize>,
    pub(super) basic: Option<MPI_Datatype>,
    align: usize,
    /// One element is one run.
    is_dense: bool,
    runs: Runs,
    /// The basic elements in one element.
    elements: usize,
    /// So many of this map, then so many of that. Empty for a basic type.
    signature: Arc<[(usize, Arc<Map>)]>,
}

/// Adds the next run to the last if one run can stand for both.
fn absorb(last: &mut Run, next: &Run) -> bool {
    let (&Item::Bytes(len), &Item::Bytes(more), 1) = (&last.item, &next.item, next.count) else {
        return false;
    };
    let distance = next.offset.wrapping_sub(last.offset);
    if last.count == 1 && distance == len as isize {
        last.item = Item::Bytes(len + more);
    } else if len == more && last.count == 1 {
        (last.count, last.stride) = (2, distance);
    } else if len == more && distance == last.stride.wrapping_mul(last.count as isize) {
        last.count += 1;
    } else {
        return false;
    }
    true
}

impl Map {
    pub(super) fn basic(handle: MPI_Datatype, size: usize, align: usize) -> Self {
        Self {
            size,
            bounds: 0..size as isize,
            true_bounds: 0..size as isize,
            basic: Some(handle),
            align,
            is_dense: true,
            runs: Runs::from_iter([Run::bytes(0, size)]),
            elements: size.min(1),
            signature: [].into(),
        }
    }

    /// `count` of a map, `stride` bytes apart.
    pub(super) fn strided(count: usize, stride: isize, of: &Arc<Self>) -> Result<Arc<Self>> {
        let mut builder = Builder::default();
        builder.push(0, count, stride, of)?;
        Ok(builder.finish().into())
    }

    pub(super) fn resized(&self, lower: isize, extent: isize) -> Result<Arc<Self>> {
        let bounds = lower..fits(lower.checked_add(extent))?;
        Ok(Self { bounds, ..self.clone() }.into())
    }

    /// Rounds the extent up as a C compiler rounds a struct's size.
    pub(super) fn padded(mut self) -> Result<Self> {
        let padding = self.extent().wrapping_neg().rem_euclid(self.align as isize);
        self.bounds.end = fits(self.bounds.end.checked_add(padding))?;
        Ok(self)
    }

    #[inline]
    pub(super) fn extent(&self) -> isize {
        self.bounds.end - self.bounds.start
    }

    #[inline]
    pub(super) fn is_contiguous(&self, count: usize) -> bool {
        self.is_dense && (count <= 1 || self.extent() == self.size as isize)
    }

    #[inline]
    pub(super) fn run(&self, count: usize) -> Run {
        if count > 0 && self.size > 0 {
            self.repeated(0, count, self.extent())
        } else {
            Run::bytes(0, 0)
        }
    }

    /// At least one of this map, which has some bytes, as a single run.
    fn repeated(&self, offset: isize, count: usize, stride: isize) -> Run {
        let Some(only) = self.runs.only() else {
            return Run { offset, count, stride, item: Item::Nested(self.runs.clone()) };
        };
        let first = Run { offset: offset.wrapping_add(only.offset), ..only.clone() };
        if count == 1 {
            first
        } else if self.is_dense && stride == self.size as isize {
            Run::bytes(first.offset, self.size * count)
        } else if only.count == 1 {
            Run { count, stride, ..first }
        } else {
            Run { offset, count, stride, item: Item::Nested(self.runs.clone()) }
        }
    }

    /// How many basic elements a message of this length holds, if it ends between two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |map| (map.size, map.elements))
    }

    /// The length of a message of this many basic elements.
    pub fn bytes_of(&self, elements: usize) -> usize {
        self.convert(elements, |map| (map.elements, map.size)).unwrap_or(0)
    }

    /// Visits the basic elements of `count` of it in order: a type, its size, and how many in a row.
    pub fn for_each_basic(
        &self,
        count: usize,
        visit: &mut dyn FnMut(MPI_Datatype, usize, usize) -> Result,
    ) -> Result {
        match (&*self.signature, self.basic) {
            _ if count == 0 || self.size == 0 => Ok(()),
            ([], basic) => visit(basic.expect("it is a basic type"), self.size, count),
            ([(each, only)], _) => only.for_each_basic(count * each, visit),
            (parts, _) => (0..count).try_for_each(|_| {
                parts.iter().try_for_each(|(each, part)| part.for_each_basic(*each, visit))
            }),
        }
    }

    /// Measures a prefix in another unit. `measures` gives a whole map in the old and the new.
    fn convert(&self, amount: usize, measures: fn(&Self) -> (usize, usize)) -> Option<usize> {
        let (old, new) = measures(self);
        if amount == 0 || old == 0 {
            return (amount == 0).then_some(0);
        }
        let (mut total, mut rest) = ((amount / old).checked_mul(new)?, amount % old);
        for (count, part) in &*self.signature {
            let taken = rest.min(count * measures(part).0);
            total += part.convert(taken, measures)?;
            rest -= taken;
        }
        (rest == 0).then_some(total)
    }
}

pub(super) fn fits<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::new(MPI_ERR_ARG, "the datatype is larger than any memory"))
}

/// Makes a map from its parts, in order.
#[derive(Default)]
pub(super) struct Builder {
    size: usize,
    bounds: Option<Range<isize>>,
    true_bounds: Option<Range<isize>>,
    align: usize,
    runs: Vec<Run>,
    signature: Vec<(usize, Arc<Map>)>,
}

impl Builder {
    /// Adds `count` of a map, `stride` bytes apart.
    pub fn push(&mut self, offset: isize, count: usize, stride: isize, map: &Arc<Map>) -> Result {
        if count == 0 {
            return Ok(());
        }
        let reach =
            fits(isize::try_from(count - 1).ok().and_then(|last| last.checked_mul(stride)))?;
        let widen = |all: &mut Option<Range<isize>>, one: &Range<isize>| {
            let mut start = one.start.checked_add(offset)?.checked_add(reach.min(0))?;
            let mut end = one.end.checked_add(offset)?.checked_add(reach.max(0))?;
            if let Some(all) = all {
                (start, end) = (start.min(all.start), end.max(all.end));
            }
            *all = Some(start..end);
            end.checked_sub(start)
        };
        fits(widen(&mut self.bounds, &map.bounds))?;
        self.align = self.align.max(map.align);
        if map.size == 0 {
            return Ok(());
        }
        fits(widen(&mut self.true_bounds, &map.true_bounds))?;
        let size = count.checked_mul(map.size).and_then(|more| more.checked_add(self.size));
        self.size = fits(size.filter(|&size| size <= isize::MAX as usize))?;

        let run = map.repeated(offset, count, stride);
        if !self.runs.last_mut().is_some_and(|last| absorb(last, &run)) {
            self.runs.push(run);
        }
        match self.signature.last_mut() {
            Some((earlier, same)) if Arc::ptr_eq(same, map) => *earlier += count,
            _ => self.signature.push((count, map.clone())),
        }
        Ok(())
    }

    pub fn finish(self) -> Map {
        let Self { size, runs, signature, .. } = self;
        let basic = signature.first().and_then(|first| first.1.basic);
        Map {
            size,
            bounds: self.bounds.unwrap_or(0..0),
            true_bounds: self.true_bounds.unwrap_or(0..0),
            basic: basic.filter(|_| signature.iter().all(|part| part.1.basic == basic)),
            align: self.align.max(1),
            is_dense: matches!(runs[..], [] | [Run { count: 1, item: Item::Bytes(_), .. }]),
            runs: Runs::from_iter(runs),
            elements: signature.iter().map(|(count, map)| count * map.elements).sum(),
            signature: signature.into(),
        }
    }
}
