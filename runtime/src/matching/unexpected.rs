//! Messages that wait for a receive.
//!
//! An indexed message is in one list for each form of pattern that the program has used, so a
//! receive looks at one head.

use std::collections::VecDeque;

use slab::Slab;

use super::lists::Lists;
use super::pattern::FORMS;
use super::{Item, Pattern, SEARCHED};

/// An empty line keeps room for at most this many: a credit's worth of the smallest.
const KEPT_ROOM: usize = 16 << 10;

pub(crate) struct Unexpected<T> {
    line: VecDeque<Item<T>>,
    indexed: Slab<Item<T>>,
    /// Built when a receive of that form is first seen, since most programs use one or two.
    lists: [Option<Lists>; FORMS],
    last_order: u64,
}

/// Where a message was found. It holds until the queue next changes.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    Line(usize),
    Index(usize),
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        let (line, indexed) = (VecDeque::new(), Slab::new());
        Self { line, indexed, lists: Default::default(), last_order: 0 }
    }
}

impl<T> Unexpected<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.line.is_empty() && self.indexed.is_empty()
    }

    /// Adds the `order`th message to have arrived, which is the latest unless it was given back.
    #[inline]
    pub fn insert(&mut self, message: Pattern, order: u64, value: T) {
        let item = Item { pattern: message, order, value };
        if order > self.last_order {
            self.last_order = order;
            self.line.push_back(item);
        } else {
            self.index_line();
            self.index(item);
        }
    }

    /// The earliest message that the pattern accepts.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<(Position, &T)> {
        let place = self.search_index(pattern).or_else(|| self.search_line(pattern))?;
        let item = match place {
            Position::Line(at) => &self.line[at],
            Position::Index(at) => &self.indexed[at],
        };
        Some((place, &item.value))
    }

    #[inline]
    pub fn remove(&mut self, place: Position) -> T {
        let item = match place {
            Position::Line(0) => self.line.pop_front(),
            Position::Line(at) => self.line.remove(at),
            Position::Index(at) => return self.remove_indexed(at),
        };
        if self.line.is_empty() && self.line.capacity() > KEPT_ROOM {
            self.line = VecDeque::new();
        }
        item.expect("it was just found").value
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.indexed.iter().map(|(_, item)| item).chain(&self.line).map(|item| &item.value)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.indexed.into_iter().map(|(_, item)| item).chain(self.line).map(|item| item.value)
    }

    #[inline]
    fn search_line(&mut self, pattern: Pattern) -> Option<Position> {
        let found = self.line.iter().take(SEARCHED).position(|item| pattern.accepts(item.pattern));
        if found.is_some() || self.line.len() <= SEARCHED {
            return found.map(Position::Line);
        }
        self.index_line();
        self.search_index(pattern)
    }

    #[inline]
    fn search_index(&mut self, pattern: Pattern) -> Option<Position> {
        if self.indexed.is_empty() {
            return None;
        }
        self.lists_of(pattern.form()).first(pattern).map(Position::Index)
    }

    fn lists_of(&mut self, form: usize) -> &Lists {
        self.lists[form].get_or_insert_with(|| {
            let mut items: Vec<_> = self.indexed.iter().collect();
            items.sort_unstable_by_key(|(_, item)| item.order);
            let mut lists = Lists::default();
            for (at, item) in items {
                lists.insert(item.pattern.widened(form), at, |_| false);
            }
            lists
        })
    }

    fn index_line(&mut self) {
        while let Some(item) = self.line.pop_front() {
            self.index(item);
            // So that a long line is not held twice over.
            if self.line.len().max(KEPT_ROOM) < self.line.capacity() / 2 {
                self.line.shrink_to_fit();
            }
        }
    }

    fn index(&mut self, item: Item<T>) {
        let (pattern, order) = (item.pattern, item.order);
        let at = self.indexed.insert(item);
        for (form, lists) in self.lists.iter_mut().enumerate() {
            if let Some(lists) = lists {
                lists.insert(pattern.widened(form), at, |other| order < self.indexed[other].order);
            }
        }
    }

    fn remove_indexed(&mut self, at: usize) -> T {
        let item = self.indexed.remove(at);
        for (form, lists) in self.lists.iter_mut().enumerate() {
            if let Some(lists) = lists {
                lists.remove(item.pattern.widened(form), at);
            }
        }
        item.value
    }
}
