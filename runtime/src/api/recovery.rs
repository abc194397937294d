//! Going on after a rank has died.

use std::sync::{Arc, OnceLock};

use super::{Communicator, Request};
use crate::base::{Group, Rank, Result};
use crate::recovery::{Series, Verdict};

/// Tells the engine for as long as it lives that messages may come for an unknown context.
struct Shrinking {
    old: Communicator,
    made: Option<u64>,
}

impl Shrinking {
    fn finish(mut self, context: u64, survivors: Vec<Rank>) -> Communicator {
        self.made = Some(context);
        self.old.child(context, Some(survivors))
    }
}

impl Drop for Shrinking {
    fn drop(&mut self) {
        let old = self.old.group().context;
        self.old.shared().call(|engine| engine.protocol.end_making_context(self.made, old, true));
    }
}

/// # Surviving failures
///
/// In a job that was started with `--keep-going`, a death does not end the other ranks. It gives
/// some of them errors, while others may have finished the same step unharmed. These two calls
/// bring them back in step, whoever dies meanwhile:
///
/// ```no_run
/// # use rankwire_runtime::{Communicator, Result, op::Sum};
/// fn count(mut ranks: Communicator) -> Result<u32> {
///     loop {
///         let step = ranks.allreduce_scalar(1, Sum);
///         let error = match step.and_then(|count| ranks.agree().wait().map(|_| count)) {
///             Ok(count) => return Ok(count),
///             Err(error) => error,
///         };
///         let survivors = ranks.shrink().wait()?;
///         if survivors.size() == ranks.size() {
///             return Err(error); // Nobody is missing, so it would only fail again.
///         }
///         ranks = survivors;
///     }
/// }
/// ```
///
/// Each costs a round trip to the launcher. In `select!`, the call goes on.
impl Communicator {
    /// Waits until every rank has called this, or has died, left or freed the communicator. Returns
    /// the ranks that are left, in rising order.
    ///
    /// All of them get the same list, or all get an error: so it confirms that each has finished
    /// what came before. A rank whose work has failed calls [`shrink`](Self::shrink) instead, and
    /// the error is then [`Revoked`](crate::ErrorKind::Revoked). A death does not fail it.
    pub fn agree(&self) -> Request<Vec<Rank>> {
        self.agreement("agree", Series::Agree, 0, |_, survivors| survivors)
    }

    /// A communicator of the ranks that are left, in their old order. All of them must call it.
    ///
    /// The first call *revokes* this communicator and those that were made from it, on every rank.
    /// Their pending and later sends, receives and collectives fail, so that ranks that the death
    /// did not touch come here too. Messages that were not received yet may be discarded.
    ///
    /// A rank that dies during the call may be in the result. Its death then fails the next
    /// operation, and the result can be shrunk in turn. If live ranks can't reach each other, enough
    /// of them are left out, and get [`Closed`](crate::ErrorKind::Closed).
    pub fn shrink(&self) -> Request<Self> {
        self.shared().call(|engine| engine.protocol.port.membership.contexts.begin_making());
        let shrinking = Shrinking { old: self.clone(), made: None };
        self.agreement("shrink", Series::Shrink, self.propose_context(), |context, survivors| {
            shrinking.finish(context, survivors)
        })
    }

    /// Lets this communicator's receives and probes from any source wait again, after the deaths that
    /// this rank knows of. Returns the ranks that have died since it was last called.
    ///
    /// It asks no other rank, so it suits a task farm. Those deaths no longer fail any rank's `shutdown`
    /// or the job, but still fail collectives.
    pub fn acknowledge_deaths(&self) -> Vec<Rank> {
        let lost = self.shared().call(|engine| engine.protocol.acknowledge_deaths(self.group()));
        lost.into_iter().filter_map(|peer| self.group().rank_of(peer)).collect()
    }

    /// Declares another rank dead, such as one that is stuck. It is dead here at once, and for the others
    /// when the launcher has told them. Without `--keep-going`, that ends the job.
    pub fn evict(&self, rank: Rank) -> Result<()> {
        let evicted = self
            .peer(rank)
            .and_then(|peer| self.shared().call(|engine| engine.protocol.evict(peer)));
        evicted.map_err(|fault| fault.during("evict"))
    }

    fn agreement<T: 'static>(
        &self,
        name: &'static str,
        series: Series,
        proposal: u64,
        result: impl FnOnce(u64, Vec<Rank>) -> T + Send + 'static,
    ) -> Request<T> {
        let verdict = Arc::<OnceLock<Verdict>>::default();
        let slot = verdict.clone();
        self.start(
            name,
            |engine| engine.protocol.vote(self.group(), series, proposal, slot).map(Some),
            move |group: &Group, _| {
                let Verdict { survivors, context, .. } = verdict.get().expect("it was decided");
                let is_left = |&rank: &Rank| survivors.contains(group.peers()[rank]);
                Ok(result(*context, (0..group.size()).filter(is_left).collect()))
            },
        )
    }
}
