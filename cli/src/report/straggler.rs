//! Finds the rank that the others wait for.
//!
//! The peer that a rank waits for is often waiting itself, as in a ring or a tree. So each rank's
//! waits are followed from peer to peer, and it is held up by the one along the way that computes
//! longest. It loses the difference between their computing, or all of its waiting if that is less.

use std::cmp::Reverse;

use rankwire::Rank;

use super::trace::{Trace, time};

/// A peer is followed if it was waited for at least this fraction as long as the most awaited one.
const FOLLOWED: u64 = 4;
/// A rank is held up if it loses at least this fraction of its time. Less is within the noise.
const NOTICEABLE: u64 = 10;
/// Another rank is as slow if it would cause all but this fraction of the same loss.
const ALIKE: u64 = 4;
/// The most ranks that a sentence lists.
const LISTED: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Straggler {
    pub rank: Rank,
    /// How many it holds up.
    pub others: usize,
    /// What each of them loses on average.
    pub loss_ns: u64,
    /// Those that would hold them up almost as long.
    pub alike: Vec<Rank>,
}

pub fn find(trace: &Trace) -> Option<Straggler> {
    let ranks = &trace.ranks;
    let mut waiters = vec![Vec::new(); ranks.len()];
    for totals in ranks {
        let Some(most) = totals.most_awaited() else { continue };
        for peer in totals.peers.iter().filter(|peer| peer.waited_ns > most.waited_ns / FOLLOWED) {
            waiters[peer.rank].push(totals.rank);
        }
    }
    let mut slowest_first: Vec<_> = ranks.iter().collect();
    slowest_first.sort_by_key(|totals| Reverse(totals.computing_ns()));

    let mut is_explained = vec![false; ranks.len()];
    let stragglers = slowest_first.iter().filter_map(|slow| {
        let (mut reached, mut others, mut loss) = (vec![slow.rank], 0, 0_u128);
        while let Some(rank) = reached.pop() {
            if !std::mem::replace(&mut is_explained[rank], true) {
                let totals = &ranks[rank];
                let lost = totals.waiting_ns.min(slow.computing_ns() - totals.computing_ns());
                if lost > totals.lifetime_ns() / NOTICEABLE {
                    (others, loss) = (others + 1, loss + u128::from(lost));
                }
                reached.extend(&waiters[rank]);
            }
        }
        (others > 0).then_some((loss, others, slow))
    });
    let (loss, others, slow) = stragglers.max_by_key(|&(loss, ..)| loss)?;

    let loss_ns = (loss / others as u128) as u64;
    let alike = ranks.iter().filter(|other| {
        other.rank != slow.rank
            && !waiters[other.rank].is_empty()
            && other.computing_ns().abs_diff(slow.computing_ns()) < loss_ns / ALIKE
    });
    Some(Straggler { rank: slow.rank, others, loss_ns, alike: alike.map(|it| it.rank).collect() })
}

pub fn verdict(trace: &Trace, straggler: Option<&Straggler>) -> String {
    let Some(Straggler { rank, others, loss_ns, alike }) = straggler else {
        return "No one rank holds the others up.".into();
    };
    let (slow, loss) = (&trace.ranks[*rank], time(*loss_ns));
    let cost = match others {
        1 => format!("one rank {loss}"),
        _ => format!("{others} ranks {loss} each"),
    };
    let listed: Vec<_> = alike.iter().take(LISTED).map(Rank::to_string).collect();
    let rivals = match (listed.join(", "), alike.len()) {
        (_, 0) => String::new(),
        (listed, 1) => format!(" Rank {listed} is about as slow."),
        (listed, ..=LISTED) => format!(" Ranks {listed} are about as slow."),
        (listed, all) => format!(" Ranks {listed} and {} more are about as slow.", all - LISTED),
    };
    format!(
        "The others wait for rank {rank} ({}). It computes for {} of {}, which costs {cost}.{rivals}",
        slow.host,
        time(slow.computing_ns()),
        time(slow.lifetime_ns()),
    )
}

#[cfg(test)]
mod tests {
    use super::super::trace::{Peer, Totals};
    use super::*;

    /// Each rank lives for 1000 ns, and waits for one peer so long.
    fn job(waits: &[(Rank, u64)]) -> Trace {
        let totals = |(rank, &(peer, waited_ns))| Totals {
            rank,
            until_ns: 1000,
            waiting_ns: waited_ns,
            peers: vec![Peer { rank: peer, messages: 1, bytes: 8, waited_ns, retransmits: 0 }],
            ..Totals::default()
        };
        Trace { ranks: waits.iter().enumerate().map(totals).collect(), ..Trace::default() }
    }

    #[test]
    fn waits_are_followed_round_a_ring_and_not_to_a_busier_rank_that_nobody_needs() {
        let found = find(&job(&[(3, 900), (0, 900), (1, 100), (2, 900), (0, 0)]));
        assert_eq!(found, Some(Straggler { rank: 2, others: 3, loss_ns: 800, alike: vec![] }));
    }

    #[test]
    fn ranks_that_wait_for_each_other_alike_blame_nobody() {
        assert_eq!(find(&job(&[(1, 900), (0, 880)])), None);
        assert_eq!(find(&job(&[(0, 0)])), None);
    }

    #[test]
    fn a_second_slow_rank_is_named_too() {
        let found = find(&job(&[(3, 900), (0, 110), (1, 900), (2, 100)])).unwrap();
        assert_eq!((found.rank, found.alike), (3, vec![1]));
    }
}
