//! Splits a rank's time by the program's named regions, and by what it did in each.
//!
//! Time belongs to the region that was opened last. A wait is put down to the collective that ends it.

use serde::{Deserialize, Serialize};

use crate::base::Map;

/// In bytes, so that an event fits its share of a control frame.
const LONGEST_NAME: usize = 40;
const MOST_NAMES: usize = 256;
const OTHERS: &str = "other regions";
const MESSAGES: &str = "messages";

/// What a rank is doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Activity {
    #[default]
    Computing,
    /// Computing while a collective or a long message is under way.
    Overlapping,
    Waiting,
}

/// Time in one region. That outside all regions has an empty name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Spent {
    pub region: String,
    /// `computing`, `overlapping`, or what was waited for: a collective's name, or `messages`.
    pub activity: String,
    pub nanos: u64,
}

#[derive(Default)]
pub(super) struct Regions {
    names: Vec<Box<str>>,
    /// Each with its number, its name and its start.
    open: Vec<(u64, usize, u64)>,
    opened: u64,
    activity: Activity,
    since: Option<u64>,
    /// Waiting whose cause is not known yet.
    waited: u64,
    cause: Option<&'static str>,
    totals: Map<(Option<usize>, &'static str), u64>,
}

impl Regions {
    pub fn open(&mut self, now: u64, name: &str) -> u64 {
        self.settle(now);
        let end = (0..=LONGEST_NAME).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
        let find = |name: &str| self.names.iter().position(|known| **known == *name);
        let name = if self.names.len() < MOST_NAMES || find(&name[..end]).is_some() {
            &name[..end]
        } else {
            OTHERS
        };
        let index = find(name).unwrap_or(self.names.len());
        self.names.extend((index == self.names.len()).then(|| name.into()));
        self.opened += 1;
        self.open.push((self.opened, index, now));
        self.opened
    }

    /// Returns its name and its start.
    pub fn close(&mut self, now: u64, number: u64) -> Option<(&str, u64)> {
        self.settle(now);
        let (_, name, from) =
            self.open.remove(self.open.iter().rposition(|open| open.0 == number)?);
        Some((&self.names[name], from))
    }

    pub fn switch(&mut self, now: u64, activity: Activity) {
        if activity != self.activity || self.since.is_none() {
            self.settle(now);
            (self.activity, self.cause) = (activity, None);
        }
    }

    pub fn end_collective(&mut self, now: u64, name: &'static str) {
        self.cause = Some(name);
        self.settle(now);
    }

    pub fn take(&mut self, now: u64) -> Vec<Spent> {
        self.advance(now);
        let spent = |((region, activity), nanos): ((Option<usize>, &str), u64)| {
            let region = region.map_or("", |index| &self.names[index]).to_owned();
            Spent { region, activity: activity.to_owned(), nanos }
        };
        self.totals.drain().map(spent).collect()
    }

    fn advance(&mut self, now: u64) {
        let nanos = now.saturating_sub(self.since.unwrap_or(now));
        self.since = Some(now).max(self.since);
        match self.activity {
            Activity::Computing => self.add("computing", nanos),
            Activity::Overlapping => self.add("overlapping", nanos),
            Activity::Waiting => self.waited += nanos,
        }
    }

    fn settle(&mut self, now: u64) {
        self.advance(now);
        let waited = std::mem::take(&mut self.waited);
        self.add(self.cause.unwrap_or(MESSAGES), waited);
    }

    fn add(&mut self, activity: &'static str, nanos: u64) {
        if nanos > 0 {
            *self.totals.entry((self.open.last().map(|open| open.1), activity)).or_default() +=
                nanos;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_to_the_innermost_region_and_a_wait_to_the_collective_that_ends_it() {
        let mut regions = Regions::default();
        let step = regions.open(0, "step");
        regions.switch(10, Activity::Overlapping);
        let halo = regions.open(30, "halo");
        regions.switch(34, Activity::Waiting);
        regions.switch(39, Activity::Overlapping);
        assert_eq!(regions.close(39, halo), Some(("halo", 30)));
        regions.switch(39, Activity::Waiting);
        regions.end_collective(99, "allreduce");
        regions.switch(100, Activity::Computing);
        regions.close(100, step);
        let spent = regions.take(107).into_iter();
        let mut spent =
            Vec::from_iter(spent.map(|it| format!("{} {} {}", it.region, it.activity, it.nanos)));
        spent.sort();
        let expected = " computing 7,halo messages 5,halo overlapping 4,step allreduce 61,step computing 10,step overlapping 20";
        assert_eq!(spent.join(","), expected);
    }

    #[test]
    fn names_are_limited_in_number_and_length() {
        let mut regions = Regions::default();
        (0..1000).for_each(|number| _ = regions.open(0, &format!("{number} {}", "é".repeat(99))));
        assert_eq!(regions.names.len(), MOST_NAMES + 1);
        assert!(regions.names.iter().all(|name| name.len() <= LONGEST_NAME));
    }
}
