//! The hub's count of the votes. No I/O and no clock.
//!
//! A agreement opens with its first vote, and closes once every member has answered or is gone.

use std::collections::BTreeMap;

use super::{Call, Choice, Decision, RankSet, Step, Verdict, Vote};
use crate::base::Rank;

/// The open agreements of a job.
#[derive(Debug)]
pub struct Tally {
    size: usize,
    agreements: BTreeMap<Call, Agreement>,
    gone: RankSet,
}

#[derive(Debug, Default)]
struct Agreement {
    members: RankSet,
    awaited: RankSet,
    present: RankSet,
    /// Each voter that has lost some members, with those.
    complaints: Vec<(Rank, RankSet)>,
    context: u64,
    vetoed: bool,
}

impl Tally {
    /// For a job of `size` ranks.
    pub fn new(size: usize) -> Self {
        Self { size, agreements: BTreeMap::new(), gone: RankSet::default() }
    }

    /// Counts a vote, and returns what all ranks must be told.
    pub fn count(&mut self, voter: Rank, Vote { call, choice }: Vote) -> Vec<Decision> {
        let mut decisions = Vec::new();
        if let Choice::Present { members, .. } = &choice
            && !self.gone.contains(voter)
            && !self.agreements.contains_key(&call)
        {
            let members: RankSet = members.iter().filter(|&rank| rank < self.size).collect();
            let mut awaited: RankSet =
                members.iter().filter(|&rank| !self.gone.contains(rank)).collect();
            awaited.insert(voter);
            decisions.push(Decision {
                call,
                step: Step::Opened { by: voter, members: members.clone() },
            });
            self.agreements.insert(call, Agreement { members, awaited, ..Agreement::default() });
        }
        let Some(agreement) = self.agreements.get_mut(&call) else { return decisions };
        if !agreement.awaited.remove(voter) {
            return decisions;
        }
        match choice {
            Choice::Present { proposal, unreachable, .. } => {
                agreement.present.insert(voter);
                agreement.context = agreement.context.max(proposal);
                agreement
                    .complaints
                    .extend((!unreachable.is_empty()).then_some((voter, unreachable)));
            }
            Choice::Absent => {}
            Choice::Veto => agreement.vetoed = true,
        }
        if agreement.awaited.is_empty() {
            decisions.extend(
                self.agreements.remove(&call).map(|agreement| agreement.close(call, &self.gone)),
            );
        }
        decisions
    }

    /// A rank has died or left. Returns the decisions that waited only for it.
    pub fn strike(&mut self, rank: Rank) -> Vec<Decision> {
        self.gone.insert(rank);
        let mut decisions = Vec::new();
        self.agreements.retain(|&call, agreement| {
            agreement.present.remove(rank);
            let closes = agreement.awaited.remove(rank) && agreement.awaited.is_empty();
            decisions.extend(closes.then(|| std::mem::take(agreement).close(call, &self.gone)));
            !closes
        });
        decisions
    }
}

impl Agreement {
    fn close(mut self, call: Call, gone: &RankSet) -> Decision {
        if self.vetoed {
            return Decision { call, step: Step::Vetoed };
        }
        let mut lost: RankSet = self.members.iter().filter(|&rank| gone.contains(rank)).collect();
        while let Some(rank) = self.most_isolated() {
            self.present.remove(rank);
            lost.insert(rank);
        }
        let verdict = Verdict { survivors: self.present, lost, context: self.context };
        Decision { call, step: Step::Decided(verdict) }
    }

    /// Survivors must all reach each other. Of those that don't, this is the one on the most broken
    /// links, and then the one that is complained of most.
    fn most_isolated(&self) -> Option<Rank> {
        let mut scores = BTreeMap::<Rank, (usize, usize)>::new();
        for (voter, lost) in self.complaints.iter().filter(|(by, _)| self.present.contains(*by)) {
            for peer in lost.iter().filter(|&peer| self.present.contains(peer)) {
                scores.entry(*voter).or_default().0 += 1;
                let (links, complaints) = scores.entry(peer).or_default();
                (*links, *complaints) = (*links + 1, *complaints + 1);
            }
        }
        scores.into_iter().max_by_key(|&(_, score)| score).map(|(rank, _)| rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Group;
    use crate::recovery::Series;

    fn present(size: usize, unreachable: &[Rank]) -> Vote {
        let call = Call::new(&Group::new(0, 0, (0..size).collect()), Series::Shrink, 0);
        let (members, unreachable) = ((0..size).collect(), unreachable.iter().copied().collect());
        Vote { call, choice: Choice::Present { members, proposal: 7, unreachable } }
    }

    fn survivors(decisions: &[Decision]) -> Vec<Vec<Rank>> {
        let decided = decisions.iter().filter_map(|decision| match &decision.step {
            Step::Decided(verdict) => Some(verdict.survivors.iter().collect()),
            _ => None,
        });
        decided.collect()
    }

    #[test]
    fn votes_and_deaths_in_any_order_give_one_verdict_of_those_alive_then() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(1..20);
            let mut events: Vec<_> = (0..size).map(|rank| (rank, true)).collect();
            events.extend((1..size).filter(|_| random.bool()).map(|rank| (rank, false)));
            random.shuffle(&mut events);
            let (mut tally, mut verdicts) = (Tally::new(size), 0);
            let mut alive: Vec<_> = (0..size).collect();
            for (rank, votes) in events {
                alive.retain(|&other| votes || other != rank);
                let decisions =
                    if votes { tally.count(rank, present(size, &[])) } else { tally.strike(rank) };
                for survivors in survivors(&decisions) {
                    assert_eq!(survivors, alive, "seed {seed}");
                    verdicts += 1;
                }
            }
            assert!(verdicts == 1 && tally.agreements.is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn the_rank_that_reaches_nobody_is_left_out_and_not_its_peers() {
        let mut tally = Tally::new(4);
        let complaints: [&[Rank]; 4] = [&[1, 2, 3], &[0], &[], &[0]];
        let votes = complaints.iter().enumerate();
        let decisions: Vec<_> =
            votes.flat_map(|(rank, lost)| tally.count(rank, present(4, lost))).collect();
        assert_eq!(survivors(&decisions), [[1, 2, 3]]);
        assert_eq!(decisions[1].excused().collect::<Vec<_>>(), [0]);
    }

    #[test]
    fn members_outside_the_job_are_not_waited_for() {
        assert_eq!(survivors(&Tally::new(1).count(0, present(100, &[50]))), [[0]]);
    }
}
