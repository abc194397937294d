//! Which bytes of a stream have arrived: an unbroken prefix, and islands beyond it.
//!
//! Islands are sorted, and touch neither each other nor the prefix.

use std::ops::Range;

/// Bounds a peer's hold on our memory to 64 KiB a lane. A 16 MiB window of 1445-byte datagrams has
/// this many holes only when half are lost.
const MAX_ISLANDS: usize = 4096;

#[derive(Debug, Default)]
pub struct Ranges {
    prefix: u64,
    islands: Vec<Range<u64>>,
}

impl Ranges {
    pub fn prefix(&self) -> u64 {
        self.prefix
    }

    pub fn islands(&self) -> &[Range<u64>] {
        &self.islands
    }

    /// Adds a range, unless that would make one island too many.
    pub fn insert(&mut self, range: Range<u64>) -> bool {
        if range.start <= self.prefix {
            self.prefix = self.prefix.max(range.end);
            let joined = self.islands.partition_point(|island| island.start <= self.prefix);
            if joined > 0 {
                self.prefix = self.prefix.max(self.islands[joined - 1].end);
                self.islands.drain(..joined);
            }
        } else if !range.is_empty() {
            let first = self.islands.partition_point(|island| island.end < range.start);
            let after = self.islands.partition_point(|island| island.start <= range.end);
            if first < after {
                let start = self.islands[first].start.min(range.start);
                self.islands[first] = start..self.islands[after - 1].end.max(range.end);
                self.islands.drain(first + 1..after);
            } else if self.islands.len() < MAX_ISLANDS {
                self.islands.insert(first, range);
            } else {
                return false;
            }
        }
        true
    }

    /// The first offset from `offset` on that has not arrived.
    pub fn next_missing(&self, offset: u64) -> u64 {
        if offset <= self.prefix {
            return self.prefix;
        }
        let after = self.islands.partition_point(|island| island.start <= offset);
        self.islands[..after].last().map_or(offset, |island| island.end.max(offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_bitmap() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut bitmap) = (Ranges::default(), [false; 128]);
            for _ in 0..40 {
                let start = random.usize(..110);
                let end = start + random.usize(..10);
                assert!(ranges.insert(start as u64..end as u64));
                bitmap[start..end].fill(true);
                for offset in 0..120 {
                    let missing = (offset..).find(|&at| !bitmap[at]).unwrap();
                    assert_eq!(ranges.next_missing(offset as u64), missing as u64, "seed {seed}");
                }
                assert!(ranges.islands.windows(2).all(|pair| pair[0].end < pair[1].start));
            }
        }
    }

    #[test]
    fn islands_are_bounded_and_holes_can_still_be_filled() {
        let mut ranges = Ranges::default();
        let taken = (0..10_000).filter(|at| ranges.insert(2 * at + 1..2 * at + 2)).count();
        assert_eq!(taken, MAX_ISLANDS);
        assert!(ranges.insert(2..3) && ranges.insert(0..1));
        assert_eq!(ranges.prefix(), 4);
    }
}
