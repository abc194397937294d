//! Which bytes of a stripe the ranks have asked for, however they overlap.

use std::iter;
use std::ops::Range;

const BITS: usize = u64::BITS as usize;

/// One bit for each byte.
#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    /// Makes it `len` bytes, none of them covered.
    pub fn reset(&mut self, len: usize) {
        self.0.clear();
        self.0.resize(len.div_ceil(BITS), 0);
    }

    /// Takes at least one byte.
    #[inline]
    pub fn add(&mut self, bytes: Range<usize>) {
        let (first, last) = (bytes.start / BITS, (bytes.end - 1) / BITS);
        let head = u64::MAX << (bytes.start % BITS);
        let tail = u64::MAX >> (BITS - 1 - (bytes.end - 1) % BITS);
        if first == last {
            self.0[first] |= head & tail;
        } else {
            self.0[first] |= head;
            self.0[first + 1..last].fill(u64::MAX);
            self.0[last] |= tail;
        }
    }

    /// The covered stretches in order. Gaps of up to `bridged` bytes count as covered.
    pub fn extents(&self, bridged: usize) -> impl Iterator<Item = Range<usize>> {
        let mut next = self.find(0, true);
        iter::from_fn(move || {
            let start = next?;
            loop {
                let end = self.find(next?, false).unwrap_or(self.0.len() * BITS);
                next = self.find(end, true);
                if next.is_none_or(|next| next - end > bridged) {
                    return Some(start..end);
                }
            }
        })
    }

    fn find(&self, from: usize, is_covered: bool) -> Option<usize> {
        let flip = if is_covered { 0 } else { u64::MAX };
        let mut mask = u64::MAX << (from % BITS);
        (from / BITS..self.0.len()).find_map(|index| {
            let found = (self.0[index] ^ flip) & std::mem::replace(&mut mask, u64::MAX);
            (found != 0).then(|| index * BITS + found.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_are_those_of_a_list_of_flags() {
        for seed in 0..2000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (len, bridged) = (random.usize(1..400), random.usize(0..3));
            let (mut coverage, mut flags) = (Coverage::default(), vec![false; len]);
            coverage.reset(len);
            for _ in 0..random.usize(0..8) {
                let start = random.usize(0..len);
                let bytes = start..random.usize(start + 1..=len.min(start + 150));
                flags[bytes.clone()].fill(true);
                coverage.add(bytes);
            }
            let mut expected = Vec::<Range<usize>>::new();
            for byte in (0..len).filter(|&byte| flags[byte]) {
                match expected.last_mut() {
                    Some(last) if byte - last.end <= bridged => last.end = byte + 1,
                    _ => expected.push(byte..byte + 1),
                }
            }
            assert_eq!(Vec::from_iter(coverage.extents(bridged)), expected, "seed {seed}");
        }
    }
}
