//! Whether to aggregate, and how. Only what all ranks share decides it.

use std::ops::Range;

use crate::api::Communicator;
use crate::base::{Rank, Result};
use crate::file::placement::Survey;

/// The most that a rank sends or receives in a round, and so has to hold.
pub(super) const ROUND: u64 = 64 << 20;
/// A stripe of a parallel file system, or several.
const STRIPE: u64 = 4 << 20;
/// An access of up to this many rounds gets equal stripes, so that no link or aggregator idles. A
/// longer one keeps them aligned to the file system's.
const BALANCED_ROUNDS: u64 = 4;
/// Less is not worth another aggregator's messages.
const SHORTEST_STRIPE: u64 = 64 << 10;
const PAGE: u64 = 4 << 10;
/// Enough to leave each a stripe of 1 MiB.
const AGGREGATORS: u64 = 64;
/// From these lengths on, runs are not worth moving. The page cache takes 64 KiB as quickly as more,
/// but hosts that write within one stripe of a shared file system take its lock from each other.
const LONG_RUN_ON_A_HOST: u64 = 64 << 10;
const LONG_RUN_ACROSS_HOSTS: u64 = 1 << 20;

/// What a program may choose. Zero leaves it open, and rank 0's choice counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aggregation {
    /// The most bytes that an aggregator accesses in a round.
    pub stripe: u64,
    /// The most ranks that access the file.
    pub aggregators: u64,
}

impl Aggregation {
    /// What is in effect for a number of ranks.
    pub fn resolved(self, ranks: usize) -> Self {
        let or = |choice: u64, default| if choice == 0 { default } else { choice };
        let aggregators = or(self.aggregators, AGGREGATORS).min(AGGREGATORS).min(ranks as u64);
        let stripe = or(self.stripe, STRIPE).min(ROUND / aggregators.next_power_of_two());
        Self { stripe, aggregators }
    }
}

pub(super) struct Plan {
    pub stripe: u64,
    /// Where the first stripe starts.
    pub origin: u64,
    /// Spread evenly over the ranks, and so over the hosts.
    pub aggregators: Vec<Rank>,
    /// The first byte that any rank accesses.
    pub start: u64,
    /// Where the file ends, for a read.
    pub end: u64,
}

impl Plan {
    /// A collective. Returns nothing if each rank is better off alone.
    ///
    /// The greatest `end` counts: a rank may have looked before another's last write.
    pub fn agree(
        communicator: &Communicator,
        survey: &Survey,
        len: usize,
        end: u64,
        Aggregation { stripe, aggregators }: Aggregation,
    ) -> Result<Option<Self>> {
        let size = communicator.size();
        if size == 1 {
            return Ok(None);
        }
        let Survey { span, runs, is_ascending } = survey.clone();
        let own =
            [span.start, span.end, len as u64, runs, is_ascending.into(), end, stripe, aggregators];
        let mut all = vec![[0; 8]; size];
        communicator.allgather_slice(&[own], &mut all)?;
        let [.., stripe, aggregators] = all[0];
        let Aggregation { stripe, aggregators } =
            Aggregation { stripe, aggregators }.resolved(size);

        let (mut spans, mut bytes, mut runs, mut end) = (Vec::new(), 0_u64, 0_u64, 0);
        for [start, stop, len, its_runs, is_ascending, its_end, ..] in all {
            if is_ascending == 0 {
                return Ok(None);
            }
            spans.extend((len > 0).then_some((start, stop)));
            (bytes, runs) = (bytes.saturating_add(len), runs.saturating_add(its_runs));
            end = end.max(its_end);
        }
        spans.sort_unstable();
        // Ranks that take the file one after another have only their ends to merge.
        let interleaves = runs > spans.len() as u64
            && spans.windows(2).any(|neighbours| neighbours[1].0 < neighbours[0].1);
        let is_one_host = (1..size).all(|rank| communicator.host(rank) == communicator.host(0));
        let long = if is_one_host { LONG_RUN_ON_A_HOST } else { LONG_RUN_ACROSS_HOSTS };
        Ok((interleaves && bytes / runs < long).then(|| {
            let span = spans[0].0..spans.iter().map(|span| span.1).max().unwrap_or(0);
            let (origin, stripe) = stripes(span, stripe, aggregators);
            let count = aggregators as usize;
            let aggregators = (0..count).map(|index| index * size / count).collect();
            Self { stripe, origin, aggregators, start: spans[0].0, end }
        }))
    }

    /// Who accesses the stripe with this number.
    pub fn aggregator(&self, stripe: u64) -> Rank {
        self.aggregators[(stripe % self.aggregators.len() as u64) as usize]
    }
}

/// The origin and the length of the stripes that cover a span.
fn stripes(span: Range<u64>, longest: u64, aggregators: u64) -> (u64, u64) {
    let origin = span.start - span.start % PAGE;
    let len = span.end.saturating_sub(origin);
    match len.div_ceil(longest * aggregators) {
        rounds @ 1..=BALANCED_ROUNDS => {
            let share = len.div_ceil(rounds * aggregators).next_multiple_of(PAGE);
            (origin, share.max(SHORTEST_STRIPE).min(longest))
        }
        _ => (0, longest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_access_is_shared_equally_and_a_long_one_is_aligned() {
        const MIB: u64 = 1 << 20;
        assert_eq!(stripes(3 * MIB + 5..4 * MIB, STRIPE, 2), (3 * MIB, MIB / 2));
        assert_eq!(stripes(MIB..13 * MIB, STRIPE, 2), (MIB, 3 * MIB));
        assert_eq!(stripes(0..1000, STRIPE, 8), (0, SHORTEST_STRIPE));
        assert_eq!(stripes(MIB..100 * MIB, STRIPE, 2), (0, STRIPE));
        assert_eq!(stripes(0..1000, 300, 2), (0, 300));
    }
}
