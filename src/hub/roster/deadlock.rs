//! Finds ranks that are blocked on each other, from what they have reported of their stalls.
//!
//! A rank may be blocked on any of its pending operations. So a cycle counts only if nothing that
//! its ranks have pending leads to a rank that may still act.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankwire_runtime::recovery::{RankSet, Snapshot};

use super::inquiry::Reason;
use super::wait_graph::{cycles, needs};
use super::{RankState, Roster};
use crate::Rank;
use crate::control::wire::Stall;

/// Ranks block at about the same time, and one search serves for all their reports.
const GATHER: Duration = Duration::from_millis(500);

/// A job's deadlock is told once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Search {
    Idle,
    Due(Instant),
    Over,
}

impl RankState {
    fn blocked_on(&self) -> Option<&Snapshot> {
        self.stall.as_ref().filter(|stall| stall.is_blocked && !self.dead).map(|it| &it.snapshot)
    }
}

impl Roster {
    pub(super) fn take_stall(&mut self, rank: Rank, stall: Option<Stall>, now: Instant) {
        self.states[rank].stall = stall;
        if self.states[rank].blocked_on().is_some() {
            self.plan_search(now);
        }
    }

    pub(super) fn plan_search(&mut self, now: Instant) {
        if self.search == Search::Idle
            && self.states.iter().any(|state| state.blocked_on().is_some())
        {
            self.search = Search::Due(now + GATHER);
        }
    }

    pub(super) fn search_if_due(&mut self, now: Instant) {
        if !matches!(self.search, Search::Due(when) if when <= now) {
            return;
        }
        let states = self.states.iter().enumerate();
        let blocked = states.filter_map(|(rank, state)| Some((rank, state.blocked_on()?.clone())));
        let blocked = blocked.collect();
        let may_act =
            self.ranks(|state| !state.dead && !state.done && state.blocked_on().is_none());
        self.search = Search::Idle;
        if !self.stopping && is_deadlock(blocked, &may_act, self.states.len()) {
            self.search = Search::Over;
            self.open_inquiry(Reason::Deadlock, now);
        }
    }
}

fn is_deadlock(mut blocked: BTreeMap<Rank, Snapshot>, may_act: &RankSet, size: usize) -> bool {
    let mut needs = needs(&mut blocked, size);
    let mut needed_by = vec![RankSet::default(); size];
    for (rank, peers) in needs.iter().enumerate() {
        peers.iter().for_each(|peer| needed_by[peer].insert(rank));
    }
    let mut freed = may_act.clone();
    if !may_act.is_empty() {
        let takes_any = |snapshot: &Snapshot| snapshot.waits.iter().any(|wait| wait.on.is_empty());
        freed.extend(blocked.iter().filter(|(_, it)| takes_any(it)).map(|(&rank, _)| rank));
    }
    let mut pending: Vec<_> = freed.iter().collect();
    while let Some(rank) = pending.pop() {
        needs[rank] = RankSet::default();
        for waiter in needed_by[rank].iter() {
            if !freed.contains(waiter) {
                freed.insert(waiter);
                pending.push(waiter);
            }
        }
    }
    !cycles(&needs).is_empty()
}

#[cfg(test)]
mod tests {
    use rankwire_runtime::recovery::Wait;

    use super::*;

    /// Each rank's waits, of which `None` is for any rank. A rank with none is running.
    fn judge(ranks: &[&[Option<Rank>]]) -> bool {
        let wait = |on: &Option<Rank>| Wait {
            what: "receive".into(),
            on: on.iter().copied().collect(),
            call: None,
        };
        let snapshot = |rank: Rank| Snapshot {
            waits: ranks[rank].iter().map(wait).collect(),
            unmatched: vec![],
        };
        let (running, blocked): (Vec<_>, _) =
            (0..ranks.len()).partition(|&it| ranks[it].is_empty());
        let blocked = blocked.into_iter().map(|rank| (rank, snapshot(rank))).collect();
        is_deadlock(blocked, &running.into_iter().collect(), ranks.len())
    }

    #[test]
    fn a_cycle_is_a_deadlock_unless_a_running_rank_can_break_it() {
        assert!(judge(&[&[Some(1)], &[Some(2)], &[Some(0)]]));
        assert!(judge(&[&[Some(1)], &[Some(0)], &[]]));
        assert!(judge(&[&[Some(1), None], &[Some(0)]]));
        assert!(!judge(&[&[Some(1)], &[Some(2)], &[]]));
        assert!(!judge(&[&[Some(1)], &[Some(0), Some(2)], &[Some(3)], &[]]));
        assert!(!judge(&[&[Some(1), None], &[Some(0)], &[]]));
    }
}
