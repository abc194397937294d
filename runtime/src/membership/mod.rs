//! Which peers and communicators are still there, and why an operation that needs one must fail.
//!
//! A peer goes from active through leaving (it sends no more envelopes) to done (it needs and gives
//! nothing), or is lost at any point. Leaving fails only what waits for that peer. A loss also fails
//! the any-source receives and the collectives of every communicator that holds it.

mod contexts;
mod phase;
mod poisons;
mod revocations;

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::{ErrorKind, Fault, Group, Map, Peer, Rank};
use crate::recovery::RankSet;
use contexts::Contexts;
pub(crate) use phase::{Phase, closed};
use poisons::Poisons;
use revocations::Revocations;

/// A broken link waits this long for the control channel, which knows the real cause.
const BROKEN_GRACE: Duration = Duration::from_millis(500);
/// A peer that has said goodbye most likely closed its links because it is done.
const LEAVING_GRACE: Duration = Duration::from_secs(10);

/// A small send that crosses its receiver's leaving succeeds. For this long, so does one that follows
/// the news, so that a program's result doesn't depend on which of the two was quicker.
const CROSSING: Duration = Duration::from_millis(100);

pub(crate) enum PeerState {
    Active,
    Leaving,
    Done,
    Lost(Fault),
}

pub(crate) struct Membership {
    peers: Arc<[Peer]>,
    states: Box<[PeerState]>,
    pub phase: Phase,
    /// Whether this rank is leaving by `shutdown`, and so stays until all peers have.
    pub is_shutting_down: bool,
    /// False for as long as this rank is open, and every peer and communicator is whole.
    has_trouble: bool,
    /// How many peers are done or lost.
    gone: usize,
    /// The lost peers, earliest first.
    losses: Vec<Rank>,
    /// Those that an agreement or a shrink has left out.
    excused: RankSet,
    /// By context, how many of the losses its receives from any source pass over.
    pub acknowledged: Map<u64, usize>,
    broken: Vec<(Rank, Instant, Fault)>,
    /// When the news came of each peer that has left in good order.
    left_at: Map<Rank, Instant>,
    /// Whether a receive has failed because of such a peer.
    has_told_of_leaving: Cell<bool>,
    has_seen_failure: bool,
    /// A rank that passes a hard limit sends that receiver no more users' messages. These are the
    /// receivers that this rank has flooded, and the senders that have flooded it.
    flooded: Map<Rank, Fault>,
    flooders: Map<Rank, Fault>,
    pub contexts: Contexts,
    pub revocations: Revocations,
    pub poisons: Poisons,
}

impl Membership {
    pub fn new(peers: Arc<[Peer]>) -> Self {
        Self {
            states: peers.iter().map(|_| PeerState::Active).collect(),
            peers,
            phase: Phase::Open,
            acknowledged: Map::default(),
            is_shutting_down: false,
            has_trouble: false,
            gone: 0,
            losses: Vec::new(),
            excused: RankSet::default(),
            broken: Vec::new(),
            left_at: Map::default(),
            has_told_of_leaving: Cell::new(false),
            has_seen_failure: false,
            flooded: Map::default(),
            flooders: Map::default(),
            contexts: Contexts::new(),
            revocations: Revocations::default(),
            poisons: Poisons::default(),
        }
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// "rank 3 (node2)".
    pub fn name(&self, peer: Rank) -> String {
        format!("rank {peer} ({})", self.peers[peer].host)
    }

    /// A fault that reads "rank 3 (node2) `what`".
    #[cold]
    pub fn blame(&self, peer: Rank, kind: ErrorKind, what: impl Display) -> Fault {
        Fault::about(Some(peer), kind, format_args!("{} {what}", self.name(peer)))
    }

    #[inline(always)]
    pub fn has_trouble(&self) -> bool {
        self.has_trouble
    }

    /// Whether anything has happened that explains messages and collectives left unfinished.
    pub fn has_seen_failure(&self) -> bool {
        self.has_seen_failure
    }

    pub fn note_failure(&mut self) {
        (self.has_seen_failure, self.has_trouble) = (true, true);
    }

    /// Notes that this rank has flooded the receiver.
    pub fn note_flooded(&mut self, receiver: Rank, fault: Fault) {
        self.note_failure();
        self.flooded.insert(receiver, fault);
    }

    /// Returns whether that is news.
    pub fn note_flooder(&mut self, sender: Rank, fault: Fault) -> bool {
        self.note_failure();
        self.flooders.insert(sender, fault).is_none()
    }

    /// Whether a message may go to the peer without its consent.
    #[inline]
    pub fn welcomes(&self, peer: Rank, context: u64) -> bool {
        !self.has_trouble() || (self.is_active(peer) && self.refusal(peer, context).is_none())
    }

    /// Why no user's message can go to the peer.
    pub fn refusal(&self, peer: Rank, context: u64) -> Option<Fault> {
        let flood = || self.flooded.get(&peer).cloned();
        self.gone(peer).or_else(|| self.revocation(context)).or_else(flood)
    }

    /// Whether the peer has left so recently that the program can't have known.
    pub fn has_just_left(&self, peer: Rank, now: Instant) -> bool {
        self.left_at.get(&peer).is_some_and(|&at| now < at + CROSSING)
            && !(self.has_told_of_leaving.get() || self.has_seen_failure)
    }

    pub fn revocation(&self, context: u64) -> Option<Fault> {
        self.revocations.of(context).cloned()
    }

    /// Notes the ranks that an agreement or a shrink has left out.
    pub fn excuse(&mut self, lost: &RankSet) {
        self.excused.extend(lost.iter());
    }

    /// Returns the group's lost peers that were not acknowledged before. A rank that has lost its job
    /// can't.
    pub fn acknowledge(&mut self, group: &Group) -> Vec<Rank> {
        if self.is_lost(group.peers()[group.rank]) {
            return Vec::new();
        }
        let known = self.acknowledged.insert(group.context, self.losses.len()).unwrap_or(0);
        let new = Vec::from_iter(
            self.losses[known..].iter().copied().filter(|&peer| group.rank_of(peer).is_some()),
        );
        self.excused.extend(new.iter().copied());
        new
    }

    /// Whether the fault only repeats what the program has already recovered from.
    pub fn excuses(&self, fault: &Fault) -> bool {
        match (fault.kind, fault.peer) {
            (ErrorKind::PeerDied | ErrorKind::PeerLeft, Some(peer)) => self.excused.contains(peer),
            (kind, _) => kind == ErrorKind::Revoked,
        }
    }

    #[inline]
    pub fn is_active(&self, peer: Rank) -> bool {
        matches!(self.states[peer], PeerState::Active)
    }

    #[inline]
    pub fn is_reachable(&self, peer: Rank) -> bool {
        matches!(self.states[peer], PeerState::Active | PeerState::Leaving)
    }

    pub fn is_lost(&self, peer: Rank) -> bool {
        matches!(self.states[peer], PeerState::Lost(_))
    }

    /// Why nothing can be exchanged with the peer any more.
    pub fn gone(&self, peer: Rank) -> Option<Fault> {
        match &self.states[peer] {
            PeerState::Active | PeerState::Leaving => None,
            PeerState::Done => Some(self.blame(peer, ErrorKind::PeerLeft, "has left the job")),
            PeerState::Lost(fault) => Some(fault.clone()),
        }
    }

    /// Why no new message can come from the peer or, with no peer, from the group.
    #[inline]
    pub fn silence(&self, peer: Option<Rank>, group: Option<&Group>) -> Option<Fault> {
        if !self.has_trouble() {
            return None;
        }
        self.departure(peer, group)
            .or_else(|| self.revocation(group?.context))
            .or_else(|| self.poisons.silence(group?.context, peer))
    }

    fn departure(&self, peer: Option<Rank>, group: Option<&Group>) -> Option<Fault> {
        let Some(peer) = peer else { return self.group_silence(group?) };
        match &self.states[peer] {
            _ if self.flooders.contains_key(&peer) => self.flooders.get(&peer).cloned(),
            PeerState::Active => None,
            PeerState::Lost(fault) => Some(fault.clone()),
            PeerState::Leaving | PeerState::Done => {
                Some(self.tell_of_leaving(peer, "has left the job without sending it"))
            }
        }
    }

    fn tell_of_leaving(&self, peer: Rank, what: &str) -> Fault {
        self.has_told_of_leaving.set(true);
        self.blame(peer, ErrorKind::PeerLeft, what)
    }

    fn group_silence(&self, group: &Group) -> Option<Fault> {
        let new = &self.losses[self.acknowledged.get(&group.context).copied().unwrap_or(0)..];
        if let Some(&peer) = new.iter().find(|&&peer| group.rank_of(peer).is_some()) {
            return self.gone(peer);
        }
        let own = group.peers()[group.rank];
        let mut senders = group.peers().iter().filter(|&&peer| peer != own || group.size() == 1);
        let first = *senders.clone().next()?;
        let what = "has left the job, and no other rank is left to send it";
        let flood = senders.clone().find_map(|peer| self.flooders.get(peer));
        senders
            .all(|peer| !self.is_active(*peer) || self.flooders.contains_key(peer))
            .then(|| flood.cloned().unwrap_or_else(|| self.tell_of_leaving(first, what)))
    }

    /// Why the group is no longer whole, naming the first of its members that was lost.
    #[inline]
    pub fn loss_in(&self, group: &Group) -> Option<Fault> {
        self.gone(*self.losses.iter().find(|&&peer| group.rank_of(peer).is_some())?)
    }

    /// Why the group can run no collective.
    pub fn break_in(&self, group: &Group) -> Option<Fault> {
        self.loss_in(group).or_else(|| self.revocation(group.context))
    }

    /// The first loss that the program has not recovered from.
    pub fn first_loss(&self) -> Option<Fault> {
        self.gone(*self.losses.iter().find(|&&peer| !self.excused.contains(peer))?)
    }

    pub fn all_gone_but(&self, rank: Rank) -> bool {
        self.gone + usize::from(self.is_reachable(rank)) == self.states.len()
    }

    /// Moves a peer on. Returns false if it was that far already.
    pub fn change(&mut self, peer: Rank, state: PeerState, now: Instant) -> bool {
        match (&self.states[peer], &state) {
            (PeerState::Active, _) => _ = self.left_at.insert(peer, now),
            (PeerState::Leaving, PeerState::Done)
            | (PeerState::Leaving | PeerState::Done, PeerState::Lost(_)) => {}
            _ => return false,
        }
        if let PeerState::Lost(fault) = &state {
            tracing::debug!(peer, cause = &*fault.cause, "lost a peer");
            self.losses.push(peer);
            self.note_failure();
        }
        if self.is_reachable(peer) && !matches!(state, PeerState::Leaving) {
            self.gone += 1;
            self.broken.retain(|link| link.0 != peer);
        }
        (self.states[peer], self.has_trouble) = (state, true);
        true
    }

    pub fn note_broken_link(&mut self, peer: Rank, cause: &io::Error, now: Instant) {
        // Peers close their links to a rank that is done.
        if self.is_reachable(peer) && !self.is_done() {
            let grace = if self.is_active(peer) { BROKEN_GRACE } else { LEAVING_GRACE };
            let fault =
                self.blame(peer, ErrorKind::PeerDied, format_args!("can't be reached: {cause}"));
            self.broken.push((peer, now + grace, fault));
        }
    }

    /// Takes a peer whose broken link has had its grace.
    #[inline]
    pub fn take_overdue(&mut self, now: Instant) -> Option<(Rank, Fault)> {
        let (peer, _, fault) =
            self.broken.swap_remove(self.broken.iter().position(|link| link.1 <= now)?);
        Some((peer, fault))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.broken.iter().map(|&(_, at, _)| at).min()
    }

    pub fn ignore_broken_links(&mut self) {
        self.broken.clear();
    }
}
