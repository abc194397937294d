//! What is known of the collectives that are not running: past calls, and messages for future ones.

use std::collections::VecDeque;

use crate::base::{CollectiveId, Fault, Map, Rank};
use crate::transfer::Arrival;
use crate::wire::Signature;

/// How many signatures a communicator remembers, to word the error for a rank that lags.
const HISTORY: usize = 32;

#[derive(Default)]
pub(super) struct CallTable {
    contexts: Map<u64, History>,
    /// What has come for collectives that this rank has not called yet.
    early: Map<CollectiveId, Vec<Unexpected>>,
    /// How much of that each peer has sent.
    early_counts: Vec<usize>,
}

#[derive(Default)]
struct History {
    started: u64,
    /// The latest first, each with whether its caller has been told of a failure.
    recent: VecDeque<(Signature, bool)>,
    /// Those that the program has waited for and then dropped, since it started the last.
    given_up: Vec<Signature>,
}

pub(super) enum Unexpected {
    Message(Arrival),
    /// With the number of messages that the peer expects from this rank.
    Stalled(Rank, Signature, u32),
    Abort(Rank, Fault),
}

impl Unexpected {
    fn peer(&self) -> Rank {
        let (Self::Message(Arrival { peer, .. }) | Self::Stalled(peer, ..) | Self::Abort(peer, _)) =
            self;
        *peer
    }
}

impl CallTable {
    /// Numbers the next collective, and returns whether it is a retry too.
    pub fn begin(&mut self, context: u64, mut signature: Signature) -> (CollectiveId, bool) {
        let history = self.contexts.entry(context).or_default();
        signature.is_retry = history.given_up.contains(&signature);
        history.given_up.clear();
        history.recent.truncate(HISTORY - 1);
        history.recent.push_front((signature, false));
        history.started += 1;
        (CollectiveId { context, sequence: history.started - 1 }, signature.is_retry)
    }

    pub fn note_given_up(&mut self, id: CollectiveId) {
        if let Some(&mut (signature, false)) = self.record(id)
            && let Some(history) = self.contexts.get_mut(&id.context)
        {
            history.given_up.push(Signature { is_retry: false, ..signature });
        }
    }

    pub fn started(&self, context: u64) -> u64 {
        self.contexts.get(&context).map_or(0, |history| history.started)
    }

    pub fn has_begun(&self, id: CollectiveId) -> bool {
        id.sequence < self.started(id.context)
    }

    pub fn record(&mut self, id: CollectiveId) -> Option<&mut (Signature, bool)> {
        let history = self.contexts.get_mut(&id.context)?;
        let age = history.started.checked_sub(id.sequence)?.checked_sub(1)?;
        history.recent.get_mut(age as usize)
    }

    pub fn keep(&mut self, id: CollectiveId, early: Unexpected) {
        let peer = early.peer();
        self.early_counts.resize(self.early_counts.len().max(peer + 1), 0);
        self.early_counts[peer] += 1;
        self.early.entry(id).or_default().push(early);
    }

    #[inline]
    pub fn has_early(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn early_from(&self, peer: Rank) -> usize {
        self.early_counts.get(peer).copied().unwrap_or(0)
    }

    pub fn take_early(&mut self, id: CollectiveId) -> Vec<Unexpected> {
        let early = self.early.remove(&id).unwrap_or_default();
        early.iter().for_each(|early| self.early_counts[early.peer()] -= 1);
        early
    }

    /// The collectives that something has come early for.
    pub fn awaited(&self) -> impl Iterator<Item = CollectiveId> {
        self.early.keys().copied()
    }

    pub fn free(&mut self, context: u64) {
        self.contexts.remove(&context);
    }
}
