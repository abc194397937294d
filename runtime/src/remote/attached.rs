//! A part that is made of whatever memory its owner has attached. Offsets into it are addresses.
//!
//! An origin can't check its ranges, so one that is wrong is no broken peer. But a put has no answer of its
//! own, so everything that origin asks from then on is refused, its flush too.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::{ptr, slice};

use crate::base::{Map, Rank};

#[derive(Default)]
pub(crate) struct Attached {
    /// Where each region ends, by its start.
    regions: BTreeMap<usize, usize>,
    /// The origins that have reached outside.
    strays: Map<Rank, ()>,
}

impl Attached {
    /// Returns false if it overlaps another region.
    ///
    /// # Safety
    /// The bytes are writable and have exposed provenance, until they are detached or the part is gone.
    pub unsafe fn attach(&mut self, start: usize, end: usize) -> bool {
        let before = self.regions.range(..end).next_back();
        let is_free = start == end || before.is_none_or(|(_, &to)| to <= start);
        if is_free && start < end {
            self.regions.insert(start, end);
        }
        is_free
    }

    /// Returns false if no region starts there.
    pub fn detach(&mut self, start: usize) -> bool {
        self.regions.remove(&start).is_some()
    }

    /// Regions that touch count as one.
    fn covers(&self, start: usize, len: usize) -> Option<()> {
        let (end, mut reach) =
            (start.checked_add(len)?, *self.regions.range(..=start).next_back()?.1);
        while reach < end {
            reach = *self.regions.get(&reach).filter(|_| reach > start)?;
        }
        Some(())
    }

    pub(super) fn find(&mut self, origin: Rank, start: usize, len: usize) -> Option<&mut [u8]> {
        if len > 0 && self.covers(start, len).is_none() {
            self.strays.insert(origin, ());
        }
        let start =
            if len > 0 { ptr::with_exposed_provenance_mut(start) } else { ptr::dangling_mut() };
        // SAFETY: unless the origin has strayed, the bytes lie in regions that `attach` was promised.
        (!self.strays.contains_key(&origin))
            .then(|| unsafe { slice::from_raw_parts_mut(start, len) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attached_bytes_are_found_and_a_stray_origin_stays_refused() {
        let (mut memory, mut attached) = ([0_u8; 32], Attached::default());
        let base = memory.as_mut_ptr().expose_provenance();
        // SAFETY: the array outlives the part.
        let mut attach = |start, end| unsafe { attached.attach(base + start, base + end) };
        assert!(attach(8, 16) && attach(0, 8) && attach(24, 32));
        assert!(!attach(15, 17) && !attach(20, 25) && !attach(9, 10));
        attached.find(0, base + 4, 12).unwrap().fill(1);
        for (origin, (start, len)) in
            (1..).zip([(4, 13), (16, 1), (20, 8), (32, 1), (8, usize::MAX)])
        {
            assert!(attached.find(origin, base + start, len).is_none());
            assert!(attached.find(origin, 0, 0).is_none());
        }
        assert!(attached.detach(base + 8) && !attached.detach(base + 8));
        assert!(attached.find(0, base, 8).is_some() && attached.find(0, base + 8, 1).is_none());
        assert_eq!(memory.iter().sum::<u8>(), 12);
    }
}
