//! Communicators that a peer's panic has dropped. The members treat that peer as dead there, and
//! only there.

use crate::base::{CollectiveId, Fault, Map, Rank};

/// By context.
#[derive(Default)]
pub(crate) struct Poisons(Map<u64, Vec<Poison>>);

struct Poison {
    peer: Rank,
    /// How many collectives the peer had begun. It still does its part in those.
    collectives: u64,
    fault: Fault,
}

impl Poisons {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `next` is the first collective that the peer will never call.
    pub fn add(&mut self, peer: Rank, next: CollectiveId, fault: Fault) {
        let poison = Poison { peer, collectives: next.sequence, fault };
        self.0.entry(next.context).or_default().push(poison);
    }

    /// Why no new message may come in the context from the peer or, with no peer, from any.
    pub fn silence(&self, context: u64, peer: Option<Rank>) -> Option<Fault> {
        self.find(context, |poison| peer.is_none_or(|peer| peer == poison.peer))
    }

    /// Why a member will never join the collective.
    pub fn absence(&self, id: CollectiveId) -> Option<Fault> {
        self.find(id.context, |poison| poison.collectives <= id.sequence)
    }

    pub fn forget(&mut self, context: u64) {
        self.0.remove(&context);
    }

    fn find(&self, context: u64, applies: impl Fn(&Poison) -> bool) -> Option<Fault> {
        let poison = self.0.get(&context)?.iter().find(|poison| applies(poison))?;
        Some(poison.fault.clone())
    }
}
