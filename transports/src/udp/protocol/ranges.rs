//! Which bytes of a stream have arrived: an unbroken prefix, and SACK ranges beyond it.
//!
//! SACK ranges are sorted, and touch neither each other nor the prefix.

use std::ops::Range;

/// Bounds the memory that a peer can make us use to 64 KiB a lane. A 16 MiB window of 1445-byte datagrams has
/// this many holes only when half are lost.
const MAX_SACK_RANGES: usize = 4096;

#[derive(Debug, Default)]
pub struct Ranges {
    prefix: u64,
    sack_ranges: Vec<Range<u64>>,
}

impl Ranges {
    pub fn prefix(&self) -> u64 {
        self.prefix
    }

    pub fn sack_ranges(&self) -> &[Range<u64>] {
        &self.sack_ranges
    }

    /// Adds a range, unless that would make one SACK range too many.
    pub fn insert(&mut self, range: Range<u64>) -> bool {
        if range.start <= self.prefix {
            self.prefix = self.prefix.max(range.end);
            let joined = self.sack_ranges.partition_point(|sack| sack.start <= self.prefix);
            if joined > 0 {
                self.prefix = self.prefix.max(self.sack_ranges[joined - 1].end);
                self.sack_ranges.drain(..joined);
            }
        } else if !range.is_empty() {
            let first = self.sack_ranges.partition_point(|sack| sack.end < range.start);
            let after = self.sack_ranges.partition_point(|sack| sack.start <= range.end);
            if first < after {
                let start = self.sack_ranges[first].start.min(range.start);
                self.sack_ranges[first] = start..self.sack_ranges[after - 1].end.max(range.end);
                self.sack_ranges.drain(first + 1..after);
            } else if self.sack_ranges.len() < MAX_SACK_RANGES {
                self.sack_ranges.insert(first, range);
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
        let after = self.sack_ranges.partition_point(|sack| sack.start <= offset);
        self.sack_ranges[..after].last().map_or(offset, |sack| sack.end.max(offset))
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
                assert!(ranges.sack_ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
            }
        }
    }

    #[test]
    fn sack_ranges_are_bounded_and_holes_can_still_be_filled() {
        let mut ranges = Ranges::default();
        let taken = (0..10_000).filter(|at| ranges.insert(2 * at + 1..2 * at + 2)).count();
        assert_eq!(taken, MAX_SACK_RANGES);
        assert!(ranges.insert(2..3) && ranges.insert(0..1));
        assert_eq!(ranges.prefix(), 4);
    }
}
