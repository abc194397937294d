//! This rank's part in `agree` and `shrink`.
//!
//! Every open ballot gets an answer from every member: its vote or, once it can no longer make the
//! call, an abstention. So no ballot waits for a rank that has moved on.

use std::sync::{Arc, OnceLock};

use super::State;
use crate::error::Fault;
use crate::group::Group;
use crate::protocol::{Chore, OpId, Protocol};
use crate::recovery::{Call, Choice, RankSet, Ruling, Series, Step, Verdict, Vote, Witness};
use crate::{ErrorKind, Map};

#[derive(Default)]
pub(super) struct Ballots {
    witness: Option<Witness>,
    /// How many agreements and shrinks each communicator has begun.
    begun: Map<u64, [u64; 2]>,
    pub pending: Map<Call, Pending>,
    /// Those that others have opened, and that this rank has yet to answer.
    owed: Vec<Call>,
}

pub(super) struct Pending {
    op: OpId,
    pub group: Arc<Group>,
    verdict: Arc<OnceLock<Verdict>>,
}

impl Protocol {
    pub fn set_witness(&mut self, witness: Witness) {
        self.membership.ballots.witness = Some(witness);
    }

    pub fn is_voting(&self) -> bool {
        !self.membership.ballots.pending.is_empty()
    }

    /// Starts an agreement or a shrink. `verdict` is set before the operation succeeds.
    pub fn vote(
        &mut self,
        group: &Arc<Group>,
        series: Series,
        proposal: u64,
        verdict: Arc<OnceLock<Verdict>>,
    ) -> Result<OpId, Fault> {
        self.check_open()?;
        if let Some(fault) = self.membership.gone(self.rank) {
            return Err(fault);
        }
        let begun = &mut self.membership.ballots.begun.entry(group.context).or_default();
        let call = Call::new(group, series, begun[series as usize]);
        begun[series as usize] += 1;
        if let Some(fault) = self.membership.revocations.bars(call) {
            return Err(fault.clone());
        }
        let is_alone = self.membership.ballots.witness.is_none();
        if is_alone && group.size() > 1 {
            return Err(Fault::invalid("this job has no control channel to count the votes"));
        }
        let op = self.operations.start();
        let (ballots, peers) = (&mut self.membership.ballots, group.peers().iter().copied());
        ballots.pending.insert(call, Pending { op, group: group.clone(), verdict });
        ballots.owed.retain(|&owed| owed != call);
        let members: RankSet = peers.clone().collect();
        if is_alone {
            let (survivors, lost) = (members.clone(), RankSet::default());
            let verdict = Verdict { survivors, lost, context: proposal };
            self.on_ruling(Ruling { call, step: Step::Opened { by: self.rank, members } });
            self.on_ruling(Ruling { call, step: Step::Decided(verdict) });
        } else {
            let is_lost = |&peer: &usize| matches!(self.membership.states[peer], State::Lost(_));
            let unreachable = peers.filter(is_lost).collect();
            self.answer(call, Choice::Present { members, proposal, unreachable });
        }
        Ok(op)
    }

    fn answer(&mut self, call: Call, choice: Choice) {
        if let Some(witness) = self.membership.ballots.witness.clone() {
            let send = move || witness(Vote { call, choice });
            self.operations.chores.push(Chore::Run(Box::new(send)));
        }
    }

    pub fn on_ruling(&mut self, Ruling { call, step }: Ruling) {
        match step {
            Step::Opened { by, members } if members.contains(self.rank) => {
                if call.series == Series::Shrink && by < self.routes.len() {
                    self.revoke(call.context, by);
                }
                if self.membership.ballots.pending.contains_key(&call) {
                } else if self.membership.revocations.bars(call).is_some() {
                    self.answer(call, Choice::Veto);
                } else if self.collectives.may_be_used(call.context) {
                    self.membership.ballots.owed.push(call);
                } else {
                    self.answer(call, Choice::Absent);
                }
            }
            Step::Opened { .. } => {}
            Step::Vetoed => {
                let cause = "another rank has given up the communicator that it was made from";
                self.end_ballot(call, Err(Fault::new(ErrorKind::Revoked, cause)));
            }
            Step::Decided(verdict) if verdict.survivors.contains(self.rank) => {
                self.excuse(call, &verdict.lost);
                self.end_ballot(call, Ok(verdict));
            }
            Step::Decided(_) => {
                let cause = "the others go on without this rank, since it can't reach them all";
                self.end_ballot(call, Err(Fault::new(ErrorKind::Closed, cause)));
            }
        }
    }

    /// The program has dealt with these losses, so `shutdown` need not report them.
    fn excuse(&mut self, call: Call, lost: &RankSet) {
        self.membership.excused.extend(lost.iter());
        // A peer may have freed a communicator on its way to the shrink, and so declined a send.
        let on_the_way =
            |fault: &Fault| call.series == Series::Shrink && fault.kind == ErrorKind::PeerLeft;
        self.operations.unreported.retain(|it| !self.membership.excuses(it) && !on_the_way(it));
    }

    fn end_ballot(&mut self, call: Call, result: Result<Verdict, Fault>) {
        self.membership.ballots.owed.retain(|&owed| owed != call);
        if let Some(Pending { op, verdict, .. }) = self.membership.ballots.pending.remove(&call) {
            self.part_ended(op, result.map(|result| _ = verdict.set(result)));
        }
    }

    /// Ends the ballots that a revocation bars. All voters hear of it before the verdict or all
    /// after it, so they end alike.
    pub(super) fn drop_barred_ballots(&mut self) {
        let Ballots { pending, owed, .. } = &self.membership.ballots;
        for call in pending.keys().chain(owed).copied().collect::<Vec<_>>() {
            let Some(fault) = self.membership.revocations.bars(call).cloned() else { continue };
            if self.membership.ballots.owed.contains(&call) {
                self.answer(call, Choice::Veto);
            }
            self.end_ballot(call, Err(fault));
        }
    }

    pub(super) fn fail_ballots(&mut self, fault: &Fault) {
        for call in self.membership.ballots.pending.keys().copied().collect::<Vec<_>>() {
            self.end_ballot(call, Err(fault.clone()));
        }
    }

    /// A communicator has been freed.
    pub fn forget_context(&mut self, context: u64) {
        self.forget_descent(context);
        let Ballots { begun, owed, .. } = &mut self.membership.ballots;
        begun.remove(&context);
        for call in owed.extract_if(.., |call| call.context == context).collect::<Vec<_>>() {
            self.answer(call, Choice::Absent);
        }
    }
}
