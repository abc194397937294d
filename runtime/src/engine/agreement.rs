//! This rank's part in `agree` and `shrink`.
//!
//! Every open agreement gets an answer from every member: its vote or, once it can no longer make the
//! call, an abstention. So no agreement waits for a rank that has moved on.

use std::sync::{Arc, OnceLock};

use super::Protocol;
use super::state::{Agreements, Pending};
use crate::base::{ErrorKind, Fault, Group};
use crate::recovery::{
    Call, Choice, Decision, Notice, NoticeSink, RankSet, Series, Step, Verdict, Vote,
};
use crate::request::{Callback, OpId};

impl Protocol {
    pub fn set_notice_sink(&mut self, notice_sink: NoticeSink) {
        self.agreements.notice_sink = Some(notice_sink);
    }

    pub fn is_voting(&self) -> bool {
        !self.agreements.pending.is_empty()
    }

    /// Starts an agreement or a shrink. `verdict` is set before the operation succeeds.
    pub fn vote(
        &mut self,
        group: &Arc<Group>,
        series: Series,
        proposal: u64,
        verdict: Arc<OnceLock<Verdict>>,
    ) -> Result<OpId, Fault> {
        self.port.membership.check_open()?;
        if let Some(fault) = self.port.membership.gone(self.port.rank) {
            return Err(fault);
        }
        let begun = &mut self.agreements.begun.entry(group.context).or_default();
        let call = Call::new(group, series, begun[series as usize]);
        begun[series as usize] += 1;
        if let Some(fault) = self.port.membership.revocations.bars(call) {
            return Err(fault.clone());
        }
        let is_alone = self.agreements.notice_sink.is_none();
        if is_alone && group.size() > 1 {
            return Err(Fault::invalid("this job has no control channel to count the votes"));
        }
        let op = self.port.operations.start();
        let (agreements, peers) = (&mut self.agreements, group.peers().iter().copied());
        agreements.pending.insert(call, Pending { op, group: group.clone(), verdict });
        agreements.owed.retain(|&owed| owed != call);
        let members: RankSet = peers.clone().collect();
        if is_alone {
            let (survivors, lost) = (members.clone(), RankSet::default());
            let verdict = Verdict { survivors, lost, context: proposal };
            self.on_decision(Decision { call, step: Step::Opened { by: self.port.rank, members } });
            self.on_decision(Decision { call, step: Step::Decided(verdict) });
        } else {
            let unreachable = peers.filter(|&peer| self.port.membership.is_lost(peer)).collect();
            self.answer(call, Choice::Present { members, proposal, unreachable });
        }
        Ok(op)
    }

    fn answer(&mut self, call: Call, choice: Choice) {
        self.notify(Notice::Vote(Vote { call, choice }));
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        if let Some(notice_sink) = self.agreements.notice_sink.clone() {
            let send = move || notice_sink(notice);
            self.port.operations.callbacks.push(Callback::Run(Box::new(send)));
        }
    }

    pub fn on_decision(&mut self, Decision { call, step }: Decision) {
        match step {
            Step::Opened { by, members } if members.contains(self.port.rank) => {
                if call.series == Series::Shrink && by < self.port.membership.size() {
                    self.revoke(call.context, by);
                }
                if self.agreements.pending.contains_key(&call) {
                } else if self.port.membership.revocations.bars(call).is_some() {
                    self.answer(call, Choice::Veto);
                } else if self.port.membership.contexts.may_be_used(call.context) {
                    self.agreements.owed.push(call);
                } else {
                    self.answer(call, Choice::Absent);
                }
            }
            Step::Opened { .. } => {}
            Step::Vetoed => {
                let cause = "another rank has given up the communicator that it was made from";
                self.end_agreement(call, Err(Fault::new(ErrorKind::Revoked, cause)));
            }
            Step::Decided(verdict) if verdict.survivors.contains(self.port.rank) => {
                self.excuse(call, &verdict.lost);
                self.end_agreement(call, Ok(verdict));
            }
            Step::Decided(_) => {
                let cause = "the others go on without this rank, since it can't reach them all";
                self.end_agreement(call, Err(Fault::new(ErrorKind::Closed, cause)));
            }
        }
    }

    /// The program has dealt with these losses, so `shutdown` need not report them.
    fn excuse(&mut self, call: Call, lost: &RankSet) {
        self.port.membership.excuse(lost);
        // A peer may have freed a communicator on its way to the shrink, and so declined a send.
        let on_the_way =
            |fault: &Fault| call.series == Series::Shrink && fault.kind == ErrorKind::PeerLeft;
        self.port.operations.unreported.retain(|it| !on_the_way(it));
    }

    fn end_agreement(&mut self, call: Call, result: Result<Verdict, Fault>) {
        self.agreements.owed.retain(|&owed| owed != call);
        if let Some(Pending { op, verdict, .. }) = self.agreements.pending.remove(&call) {
            self.port.part_ended(op, result.map(|result| _ = verdict.set(result)));
        }
    }

    /// Ends the agreements that a revocation bars. All voters hear of it before the verdict or all
    /// after it, so they end alike.
    pub(super) fn drop_barred_agreements(&mut self) {
        let Agreements { pending, owed, .. } = &self.agreements;
        for call in pending.keys().chain(owed).copied().collect::<Vec<_>>() {
            let Some(fault) = self.port.membership.revocations.bars(call).cloned() else {
                continue;
            };
            if self.agreements.owed.contains(&call) {
                self.answer(call, Choice::Veto);
            }
            self.end_agreement(call, Err(fault));
        }
    }

    pub(super) fn fail_agreements(&mut self, fault: &Fault) {
        for call in self.agreements.pending.keys().copied().collect::<Vec<_>>() {
            self.end_agreement(call, Err(fault.clone()));
        }
    }

    /// Answers for a communicator that has been freed.
    pub(super) fn abstain_in(&mut self, context: u64) {
        let Agreements { begun, owed, .. } = &mut self.agreements;
        begun.remove(&context);
        for call in owed.extract_if(.., |call| call.context == context).collect::<Vec<_>>() {
            self.answer(call, Choice::Absent);
        }
    }
}
