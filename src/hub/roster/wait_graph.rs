//! The graph of who waits for whom, from the ranks' snapshots.

use std::collections::BTreeMap;

use rankwire_runtime::recovery::{Call, RankSet, Snapshot};

use crate::Rank;

const CYCLES_SHOWN: usize = 4;

/// The peers that each rank of the job waits for. The snapshots are amended to match.
pub(super) fn needs(answers: &mut BTreeMap<Rank, Snapshot>, size: usize) -> Vec<RankSet> {
    look_through_collectives(answers);
    let mut needs = vec![RankSet::default(); size];
    for (&rank, answer) in answers {
        for wait in &mut answer.waits {
            wait.on = wait.on.iter().filter(|&peer| peer < size).collect();
            needs[rank].extend(wait.on.iter());
        }
    }
    needs
}

/// Has each rank in a collective wait only for those that are not in it, if need be through others.
/// Ranks that wait for each other within one collective are in no deadlock.
fn look_through_collectives(answers: &mut BTreeMap<Rank, Snapshot>) {
    let mut calls = BTreeMap::<Call, (RankSet, RankSet)>::new();
    for (&rank, answer) in &*answers {
        for (call, wait) in answer.waits.iter().filter_map(|wait| Some((wait.call?, wait))) {
            let (callers, awaited) = calls.entry(call).or_default();
            callers.insert(rank);
            awaited.extend(wait.on.iter());
        }
    }
    for wait in answers.values_mut().flat_map(|answer| &mut answer.waits) {
        let Some((callers, awaited)) = wait.call.map(|call| &calls[&call]) else { continue };
        let outside = |ranks: &RankSet| -> RankSet {
            ranks.iter().filter(|&rank| !callers.contains(rank)).collect()
        };
        let direct = outside(&wait.on);
        wait.on = if direct.is_empty() { outside(awaited) } else { direct };
    }
}

/// Some cycles that share no rank, by a depth-first search.
pub(super) fn cycles(needs: &[RankSet]) -> Vec<Vec<Rank>> {
    let (mut found, mut seen) = (Vec::new(), RankSet::default());
    for start in 0..needs.len() {
        let (mut path, mut on_path) = (Vec::<(Rank, _)>::new(), RankSet::default());
        let mut next = Some(start);
        while found.len() < CYCLES_SHOWN {
            match next {
                Some(rank) if on_path.contains(rank) => {
                    let ranks = path.iter().map(|&(rank, _)| rank);
                    found.push(ranks.skip_while(|&earlier| earlier != rank).collect());
                    break;
                }
                Some(rank) if seen.contains(rank) => {}
                Some(rank) => {
                    seen.insert(rank);
                    on_path.insert(rank);
                    path.push((rank, needs[rank].iter()));
                }
                None => path.pop().into_iter().for_each(|(rank, _)| _ = on_path.remove(rank)),
            }
            let Some((_, peers)) = path.last_mut() else { break };
            next = peers.next();
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(needs: &[&[Rank]]) -> Vec<RankSet> {
        needs.iter().map(|peers| peers.iter().copied().collect()).collect()
    }

    #[test]
    fn cycles_are_found_without_the_ranks_that_lead_to_them() {
        assert!(cycles(&graph(&[&[1, 2], &[3], &[3], &[]])).is_empty());
        let needs = graph(&[&[1, 2], &[], &[3], &[1, 2], &[4], &[0, 6], &[5]]);
        assert_eq!(cycles(&needs), [&[2, 3][..], &[4], &[5, 6]]);
    }
}
