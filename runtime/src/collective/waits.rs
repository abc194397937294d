//! Whom each running collective is waiting for, to explain a job that is stuck.

use super::Collectives;
use crate::base::{CollectiveId, Map, Rank};
use crate::recovery::{Call, RankSet, Series, Wait};
use crate::request::StepOf;

impl Collectives {
    /// `sends` are as for [`Self::waits`].
    pub fn awaited_by(
        &self,
        id: CollectiveId,
        sends: impl Iterator<Item = (StepOf, Rank)>,
    ) -> RankSet {
        let Some(&key) = self.running.get(&id) else { return RankSet::default() };
        let receivers = sends.filter(|(step, _)| step.run == key).map(|(_, peer)| peer);
        receivers.chain(self.runs[key].awaited()).collect()
    }

    /// `sends` are the steps whose receivers have yet to take their message.
    pub fn waits(&self, sends: impl Iterator<Item = (StepOf, Rank)>) -> Vec<Wait> {
        let mut receivers = Map::<usize, RankSet>::default();
        sends.for_each(|(step, peer)| receivers.entry(step.run).or_default().insert(peer));
        let describe = self.runs.iter().map(|(key, run)| {
            let mut on = receivers.remove(&key).unwrap_or_default();
            on.extend(run.awaited());
            let call = Call::new(&run.call.group, Series::Collective, run.id.sequence);
            let what = format!("{}, collective {}", run.signature(), run.id.sequence + 1);
            Wait { what, on, call: Some(call) }
        });
        describe.collect()
    }
}
