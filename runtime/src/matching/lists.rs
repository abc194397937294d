//! Linked lists that are found by hashing a pattern.

use std::collections::hash_map::Entry;

use super::Pattern;
use crate::base::Map;

const NONE: u32 = u32::MAX;

/// Lists of slab indices, one for each pattern. An index is in at most one of them.
#[derive(Default)]
pub(super) struct Lists {
    /// A list that began while there was no other, kept out of the map. Most programs have only
    /// one at a time, and then nothing is hashed.
    lone: Option<(Pattern, Ends)>,
    ends: Map<Pattern, Ends>,
    neighbours: Vec<Neighbours>,
}

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

#[derive(Clone, Copy)]
struct Neighbours {
    before: u32,
    after: u32,
}

impl Lists {
    const ALONE: Neighbours = Neighbours { before: NONE, after: NONE };

    #[inline]
    pub fn first(&self, pattern: Pattern) -> Option<usize> {
        match self.lone {
            Some((lone, ends)) if lone == pattern => Some(ends.first as usize),
            _ => self.ends.get(&pattern).map(|ends| ends.first as usize),
        }
    }

    /// Keeps the list sorted. An index belongs at the back, unless its message is being offered
    /// again, and then it belongs near the front.
    #[inline]
    pub fn insert(&mut self, pattern: Pattern, index: usize, goes_before: impl Fn(usize) -> bool) {
        if self.neighbours.len() <= index {
            self.neighbours.resize(index + 1, Self::ALONE);
        }
        let new = index as u32;
        let empty = Ends { first: NONE, last: NONE };
        if self.lone.is_none() && self.ends.is_empty() {
            self.lone = Some((pattern, empty));
        }
        let ends = match &mut self.lone {
            Some((lone, ends)) if *lone == pattern => ends,
            _ => self.ends.entry(pattern).or_insert(empty),
        };
        let (mut before, mut after) = (ends.last, NONE);
        if before != NONE && goes_before(before as usize) {
            (before, after) = (NONE, ends.first);
            while !goes_before(after as usize) {
                (before, after) = (after, self.neighbours[after as usize].after);
            }
        }
        self.neighbours[index] = Neighbours { before, after };
        Self::bridge(&mut self.neighbours, ends, before, new);
        Self::bridge(&mut self.neighbours, ends, new, after);
    }

    #[inline]
    pub fn remove(&mut self, pattern: Pattern, index: usize) {
        let Neighbours { before, after } = self.neighbours[index];
        if let Some((_, ends)) = self.lone.as_mut().filter(|lone| lone.0 == pattern) {
            Self::bridge(&mut self.neighbours, ends, before, after);
            self.lone.take_if(|(_, ends)| ends.first == NONE);
        } else {
            self.remove_hashed(pattern, before, after);
        }
    }

    #[inline(never)]
    fn remove_hashed(&mut self, pattern: Pattern, before: u32, after: u32) {
        let Entry::Occupied(mut ends) = self.ends.entry(pattern) else {
            unreachable!("a listed index has a list");
        };
        if before == NONE && after == NONE {
            ends.remove();
        } else {
            Self::bridge(&mut self.neighbours, ends.get_mut(), before, after);
        }
    }

    #[inline]
    fn bridge(neighbours: &mut [Neighbours], ends: &mut Ends, before: u32, after: u32) {
        match before {
            NONE => ends.first = after,
            _ => neighbours[before as usize].after = after,
        }
        match after {
            NONE => ends.last = before,
            _ => neighbours[after as usize].before = before,
        }
    }
}
