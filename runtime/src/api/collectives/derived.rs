//! Making communicators from communicators.
//!
//! Each rank proposes a context that no other call on any rank ever proposes, and the greatest one
//! is taken. So none is reused, and the calls need no order among different communicators.

use super::launch::Task;
use crate::api::{Communicator, Request};
use crate::base::{ErrorKind, Fault, Rank, Result, Tag};
use crate::collective::Spec;
use crate::op::{Max, Reduce, Reduction};
use crate::wire::{Kind, digest};

/// Tells the engine for as long as it lives that messages may come for an unknown context.
struct Making {
    parent: Communicator,
    made: Option<u64>,
}

impl Making {
    fn begin(parent: &Communicator) -> Self {
        parent.shared().call(|engine| engine.protocol.port.membership.contexts.begin_making());
        Self { parent: parent.clone(), made: None }
    }

    fn finish(mut self, context: u64, ranks: Option<Vec<Rank>>) -> Communicator {
        self.made = Some(context);
        self.parent.child(context, ranks)
    }
}

impl Drop for Making {
    fn drop(&mut self) {
        let parent = self.parent.group().context;
        self.parent
            .shared()
            .call(|engine| engine.protocol.end_making_context(self.made, parent, false));
    }
}

/// # New communicators
///
/// These are collectives. A new communicator's messages never meet another's. It is freed with its
/// last clone and request, which discards the messages that it never received.
impl Communicator {
    /// The same ranks in the same order, for a library or a task to use undisturbed. Its
    /// [`shutdown`](Self::shutdown) leaves the rank in the job.
    pub fn duplicate(&self) -> Request<Self> {
        self.derive(Kind::Duplicate, Ok(0), None, Self::into_duplicate)
    }

    /// One communicator for each colour, ordered by key and then by rank. No colour gives none.
    pub fn split(&self, colour: Option<u64>, key: i64) -> Request<Option<Self>> {
        let mut choices = vec![[0; 4]; self.size()];
        choices[self.rank()] =
            [colour.is_some().into(), colour.unwrap_or(0), key as u64, self.propose_context()];
        let (task, making) = (Task::new(Spec::of::<[u64; 4]>(Kind::Split)), Making::begin(self));
        self.start_in_place_then(&task, choices, move |choices| {
            let (wanted, own) = ([1, colour?], making.parent.rank());
            let alike = |&rank: &Rank| rank == own || choices[rank][..2] == wanted;
            let mut ranks: Vec<_> = (0..choices.len()).filter(alike).collect();
            ranks.sort_by_key(|&rank| choices[rank][2] as i64);
            let context = choices.iter().map(|choice| choice[3]).max()?;
            Some(making.finish(context, Some(ranks)))
        })
    }

    /// One communicator for each host, in rank order.
    pub fn split_by_host(&self) -> Request<Self> {
        self.derive(Kind::SplitByHost, Ok(0), Some(self.team().locals()), |host| host)
    }

    /// A communicator of these ranks in this order, which only they call for. Blocks.
    ///
    /// It is no collective of this communicator. The members agree through ordinary messages with
    /// `tag`, which no other receive may take meanwhile. Alone, a rank sends nothing.
    pub fn subset(&self, ranks: &[Rank], tag: Tag) -> Result<Self> {
        self.check_subset(ranks).map_err(|fault| fault.during("subset"))?;
        let (making, list) = (Making::begin(self), digest(ranks.iter().copied()));
        let context = if self.rank() == ranks[0] {
            // Once all have spoken, all are ready for the new context's messages.
            let lists: Vec<_> =
                ranks[1..].iter().map(|&from| self.recv::<u32>(from, tag)).collect();
            let lists: Vec<_> = lists.into_iter().map(Request::wait).collect();
            let agreed = lists.iter().all(|it| it.as_ref().is_ok_and(|it| it.data == [list]));
            let context = agreed.then(|| self.propose_context());
            let tell = |&to: &Rank| self.send_slice(to, tag, &[context]);
            let told: Vec<_> = ranks[1..].iter().map(tell).collect();
            lists.into_iter().map(|list| list.map(drop)).chain(told).collect::<Result<()>>()?;
            context
        } else {
            let mut context = [None];
            self.send_recv_slice(ranks[0], tag, &[list], ranks[0], tag, &mut context)?;
            context[0]
        };
        let cause = "a member gave another list of ranks, or has gone";
        let context =
            context.ok_or_else(|| Fault::new(ErrorKind::Mismatch, cause).during("subset"));
        Ok(making.finish(context?, Some(ranks.to_vec())))
    }

    /// The rank that a member has in the communicator of the whole job.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn world_rank(&self, rank: Rank) -> Rank {
        self.assert_rank(rank);
        self.group().peers()[rank]
    }

    fn check_subset(&self, ranks: &[Rank]) -> Result<(), Fault> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Fault::invalid(format_args!("rank {} is listed twice", pair[0])));
        }
        match (sorted.binary_search(&self.rank()), sorted.last()) {
            (Ok(_), Some(&last)) => self.peer(last).map(drop),
            _ => {
                Err(Fault::invalid(format_args!("the caller, rank {}, is not listed", self.rank())))
            }
        }
    }

    /// Makes a communicator of ranks that each member can work out for itself, or of all. Those made
    /// by one call share a context, but no rank.
    pub(super) fn derive<T: 'static>(
        &self,
        kind: Kind,
        digest: Result<u32, Fault>,
        ranks: Option<Vec<Rank>>,
        result: impl FnOnce(Self) -> T + Send + 'static,
    ) -> Request<T> {
        let mut task = Task::reducing(Spec::of::<u64>(kind), on_contexts(Max));
        match digest {
            Ok(digest) => task.spec.digest = digest,
            Err(fault) => task.refusal = Some(fault),
        }
        let making = Making::begin(self);
        self.start_in_place_then(&task, vec![self.propose_context()], |context| {
            result(making.finish(context[0], ranks))
        })
    }
}

fn on_contexts(op: impl Reduce<u64>) -> Reduction {
    op.reduction()
}
