//! Receives that wait for a message.
//!
//! An indexed receive is in the one list of its pattern, so a message looks at up to four heads.

use std::collections::VecDeque;

use slab::Slab;

use super::lists::Lists;
use super::pattern::FORMS;
use super::{Item, Pattern, SEARCHED};
use crate::base::Map;

pub(crate) struct Posted<T> {
    line: VecDeque<Item<T>>,
    indexed: Slab<Item<T>>,
    /// Where each of the indexed is, by its order.
    places: Map<u64, usize>,
    lists: Lists,
    of_form: [usize; FORMS],
    last_order: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            line: VecDeque::new(),
            indexed: Slab::new(),
            places: Map::default(),
            lists: Lists::default(),
            of_form: [0; FORMS],
            last_order: 0,
        }
    }
}

impl<T> Posted<T> {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty() && self.indexed.is_empty()
    }

    /// Returns the key that [`Self::remove`] takes.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) -> u64 {
        self.last_order += 1;
        self.line.push_back(Item { pattern, order: self.last_order, value });
        self.last_order
    }

    pub fn pattern(&self, key: u64) -> Pattern {
        match self.line.binary_search_by_key(&key, |item| item.order) {
            Ok(at) => self.line[at].pattern,
            Err(_) => self.indexed[self.places[&key]].pattern,
        }
    }

    pub fn remove(&mut self, key: u64) -> T {
        if self.line.back().is_some_and(|item| item.order == key) {
            return self.line.pop_back().expect("it was just seen").value;
        }
        self.index_line();
        self.remove_indexed(self.places[&key])
    }

    /// Removes the earliest receive of all, if it accepts the message and `takes` it.
    #[inline(always)]
    pub fn take_first_if(&mut self, message: Pattern, takes: impl FnOnce(&T) -> bool) -> bool {
        let first = self.line.front().filter(|_| self.indexed.is_empty());
        first.is_some_and(|first| first.pattern.accepts(message) && takes(&first.value))
            && self.line.pop_front().is_some()
    }

    /// Removes the earliest receive that accepts the message.
    pub fn take(&mut self, message: Pattern) -> Option<T> {
        if let Some(place) = self.earliest_indexed(message) {
            return Some(self.remove_indexed(place));
        }
        let found = self.line.iter().take(SEARCHED).position(|item| item.pattern.accepts(message));
        if found.is_some() || self.line.len() <= SEARCHED {
            return self.line.remove(found?).map(|item| item.value);
        }
        self.index_line();
        self.earliest_indexed(message).map(|place| self.remove_indexed(place))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pattern, &T)> {
        let indexed = self.indexed.iter().map(|(_, item)| item);
        indexed.chain(&self.line).map(|item| (item.pattern, &item.value))
    }

    fn index_line(&mut self) {
        for item in self.line.drain(..) {
            let (pattern, order) = (item.pattern, item.order);
            let place = self.indexed.insert(item);
            self.of_form[pattern.form()] += 1;
            self.places.insert(order, place);
            self.lists.insert(pattern, place, |_| false);
        }
    }

    #[inline]
    fn earliest_indexed(&self, message: Pattern) -> Option<usize> {
        let forms = (0..FORMS).filter(|&form| self.of_form[form] > 0);
        let heads = forms.filter_map(|form| self.lists.first(message.widened(form)));
        heads.min_by_key(|&place| self.indexed[place].order)
    }

    fn remove_indexed(&mut self, place: usize) -> T {
        let item = self.indexed.remove(place);
        self.of_form[item.pattern.form()] -= 1;
        self.places.remove(&item.order);
        self.lists.remove(item.pattern, place);
        item.value
    }
}
