//! Pairs receives with messages, in MPI's order, at a cost that does not grow with either queue.
//!
//! A message goes to the earliest posted receive that fits it, and a receive takes the earliest
//! arrived message that fits it. Most programs match in order, so each queue keeps its latest
//! entries in a plain line, and looks at the first few. When that fails, the line moves into an
//! index of linked lists, one for each [`Pattern`]. All that is indexed is older than the line.

mod lists;
mod pattern;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use pattern::Pattern;
pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

/// How much of the line is searched. Comparing this many patterns costs about one hashed lookup.
const SEARCHED: usize = 8;

struct Item<T> {
    pattern: Pattern,
    order: u64,
    value: T,
}
