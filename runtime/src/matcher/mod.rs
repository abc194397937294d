//! Pairs receives with messages, in MPI's order, at a cost that does not grow with either queue.
//!
//! A message goes to the earliest posted receive that fits it, and a receive takes the earliest
//! arrived message that fits it. Each queue is a linked list found by hashing its [`Pattern`]. A
//! receive is in the one list of its pattern, so a message looks at up to four heads. A message is
//! in one list for each form of pattern that the program has used, so a receive looks at one.

#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use slab::Slab;

use crate::{Map, Rank, Tag};

const ANY: u32 = u32::MAX;
const NONE: u32 = u32::MAX;
/// Exact, any tag, any peer, and both.
const FORMS: usize = 4;

/// What a receive accepts or, with no wildcard, what a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    context: u64,
    peer: u32,
    tag: u32,
}

impl Pattern {
    pub fn new(context: u64, peer: Option<Rank>, tag: Option<Tag>) -> Self {
        Self { context, peer: peer.map_or(ANY, |peer| peer as u32), tag: tag.unwrap_or(ANY) }
    }

    pub fn peer(self) -> Option<Rank> {
        (self.peer != ANY).then_some(self.peer as Rank)
    }

    pub fn context(self) -> u64 {
        self.context
    }

    pub fn tag(self) -> Option<Tag> {
        (self.tag != ANY).then_some(self.tag)
    }

    pub fn accepts(self, message: Self) -> bool {
        message.widened(self.form()) == self
    }

    fn form(self) -> usize {
        usize::from(self.tag == ANY) | usize::from(self.peer == ANY) << 1
    }

    fn widened(self, form: usize) -> Self {
        let tag = if form & 1 == 0 { self.tag } else { ANY };
        let peer = if form & 2 == 0 { self.peer } else { ANY };
        Self { tag, peer, ..self }
    }
}

struct Item<T> {
    pattern: Pattern,
    order: u64,
    value: T,
}

/// Lists of slab indices, one for each pattern. An index is in at most one of them.
#[derive(Default)]
struct Lists {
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
    fn first(&self, pattern: Pattern) -> Option<usize> {
        match self.lone {
            Some((lone, ends)) if lone == pattern => Some(ends.first as usize),
            _ => self.ends.get(&pattern).map(|ends| ends.first as usize),
        }
    }

    /// Keeps the list sorted. An index belongs at the back, unless its message is being offered
    /// again, and then it belongs near the front.
    #[inline]
    fn insert(&mut self, pattern: Pattern, index: usize, goes_before: impl Fn(usize) -> bool) {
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
    fn remove(&mut self, pattern: Pattern, index: usize) {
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

/// Receives that wait for a message.
pub(crate) struct Posted<T> {
    /// One that was posted while there was no other, and so is the earliest. It needs no list.
    first: Option<(Pattern, T)>,
    items: Slab<Item<T>>,
    lists: Lists,
    of_form: [usize; FORMS],
    next_order: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            first: None,
            items: Slab::new(),
            lists: Lists::default(),
            of_form: [0; FORMS],
            next_order: 0,
        }
    }
}

impl<T> Posted<T> {
    const FIRST: usize = usize::MAX;

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.items.is_empty()
    }

    /// Returns the key that [`Self::remove`] takes.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) -> usize {
        if self.is_empty() {
            self.first = Some((pattern, value));
            return Self::FIRST;
        }
        self.push_listed(pattern, value)
    }

    fn push_listed(&mut self, pattern: Pattern, value: T) -> usize {
        self.next_order += 1;
        self.of_form[pattern.form()] += 1;
        let key = self.items.insert(Item { pattern, order: self.next_order, value });
        self.lists.insert(pattern, key, |_| false);
        key
    }

    pub fn pattern(&self, key: usize) -> Pattern {
        match &self.first {
            Some((pattern, _)) if key == Self::FIRST => *pattern,
            _ => self.items[key].pattern,
        }
    }

    pub fn remove(&mut self, key: usize) -> T {
        match self.first.take_if(|_| key == Self::FIRST) {
            Some((_, value)) => value,
            None => self.remove_listed(key),
        }
    }

    #[inline(always)]
    fn remove_listed(&mut self, key: usize) -> T {
        let item = self.items.remove(key);
        self.of_form[item.pattern.form()] -= 1;
        self.lists.remove(item.pattern, key);
        item.value
    }

    /// Removes the earliest receive that accepts the message.
    #[inline(always)]
    pub fn take(&mut self, message: Pattern) -> Option<T> {
        match self.first.take_if(|first| first.0 == message || first.0.accepts(message)) {
            Some((_, value)) => Some(value),
            None => self.take_listed(message),
        }
    }

    fn take_listed(&mut self, message: Pattern) -> Option<T> {
        let has_wildcards = self.of_form[0] < self.items.len();
        let key = if has_wildcards { self.earliest(message) } else { self.lists.first(message) }?;
        Some(self.remove_listed(key))
    }

    fn earliest(&self, message: Pattern) -> Option<usize> {
        let forms = (0..FORMS).filter(|&form| self.of_form[form] > 0);
        let heads = forms.filter_map(|form| self.lists.first(message.widened(form)));
        heads.min_by_key(|&key| self.items[key].order)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pattern, &T)> {
        let first = self.first.iter().map(|(pattern, value)| (*pattern, value));
        first.chain(self.items.iter().map(|(_, item)| (item.pattern, &item.value)))
    }
}

/// Messages that wait for a receive.
pub(crate) struct Unexpected<T> {
    items: Slab<Item<T>>,
    /// Built when a receive of that form is first seen, since most programs use one or two.
    lists: [Option<Lists>; FORMS],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { items: Slab::new(), lists: Default::default() }
    }
}

impl<T> Unexpected<T> {
    /// Adds the `order`th message to have arrived.
    pub fn insert(&mut self, message: Pattern, order: u64, value: T) {
        let key = self.items.insert(Item { pattern: message, order, value });
        for (form, lists) in self.lists.iter_mut().enumerate() {
            if let Some(lists) = lists {
                lists.insert(message.widened(form), key, |other| order < self.items[other].order);
            }
        }
    }

    /// The earliest message that the pattern accepts, and the key that [`Self::remove`] takes.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<(usize, &T)> {
        if self.items.is_empty() { None } else { self.search(pattern) }
    }

    fn search(&mut self, pattern: Pattern) -> Option<(usize, &T)> {
        let form = pattern.form();
        let lists = self.lists[form].get_or_insert_with(|| {
            let mut items: Vec<_> = self.items.iter().collect();
            items.sort_unstable_by_key(|(_, item)| item.order);
            let mut lists = Lists::default();
            for (key, item) in items {
                lists.insert(item.pattern.widened(form), key, |_| false);
            }
            lists
        });
        lists.first(pattern).map(|key| (key, &self.items[key].value))
    }

    pub fn remove(&mut self, key: usize) -> T {
        let item = self.items.remove(key);
        for (form, lists) in self.lists.iter_mut().enumerate() {
            if let Some(lists) = lists {
                lists.remove(item.pattern.widened(form), key);
            }
        }
        item.value
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| &item.value)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.items.into_iter().map(|(_, item)| item.value)
    }
}
