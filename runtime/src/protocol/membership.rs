//! Which peers are still there, and what fails when one is not.
//!
//! A peer goes from active through leaving (it sends no more envelopes) to done (it needs and gives
//! nothing), or is lost at any point. Leaving fails only what waits for that peer. A loss also fails
//! the any-source receives and the collectives of every communicator that holds it.

mod ballots;
mod floods;
mod poison;
mod revocation;
mod snapshot;
mod watch;

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Protocol;
use super::reader::Reader;
use crate::engine::Wires;
use crate::error::Fault;
use crate::group::Group;
use crate::node::{Peer, Standing};
use crate::recovery::RankSet;
use crate::wire::Frame;
use crate::{ErrorKind, Map, Rank};
use ballots::Ballots;
use floods::Floods;
use poison::Poisons;
use revocation::Revocations;
use watch::Watch;

/// A broken link waits this long for the control channel, which knows the real cause.
const BROKEN_GRACE: Duration = Duration::from_millis(500);
/// A peer that has said goodbye most likely closed its links because it is done.
const LEAVING_GRACE: Duration = Duration::from_secs(10);

/// A small send that crosses its receiver's leaving succeeds. For this long, so does one that follows
/// the news, so that a program's result doesn't depend on which of the two was quicker.
const CROSSING: Duration = Duration::from_millis(100);

enum State {
    Active,
    Leaving,
    Done,
    Lost(Fault),
}

pub(crate) struct Membership {
    peers: Arc<[Peer]>,
    states: Box<[State]>,
    /// How many peers are not active.
    departed: usize,
    /// How many are done or lost.
    gone: usize,
    /// The lost peers, earliest first.
    losses: Vec<Rank>,
    /// Those that an agreement or a shrink has left out.
    excused: RankSet,
    broken: Vec<(Rank, Instant, Fault)>,
    to_fence: Vec<Rank>,
    /// When the news came of each peer that has left in good order.
    left_at: Map<Rank, Instant>,
    /// Whether a receive has failed because of such a peer.
    has_told_of_leaving: Cell<bool>,
    has_seen_failure: bool,
    floods: Floods,
    ballots: Ballots,
    revocations: Revocations,
    poisons: Poisons,
    watch: Watch,
}

impl Membership {
    pub(super) fn new(peers: Arc<[Peer]>) -> Self {
        Self {
            states: peers.iter().map(|_| State::Active).collect(),
            peers,
            departed: 0,
            gone: 0,
            losses: Vec::new(),
            excused: RankSet::default(),
            broken: Vec::new(),
            to_fence: Vec::new(),
            left_at: Map::default(),
            has_told_of_leaving: Cell::new(false),
            has_seen_failure: false,
            floods: Floods::default(),
            ballots: Ballots::default(),
            revocations: Revocations::default(),
            poisons: Poisons::default(),
            watch: Watch::default(),
        }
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

    /// Whether any peer has departed or flooded, or any communicator is revoked or poisoned.
    #[inline]
    pub fn has_trouble(&self) -> bool {
        self.departed > 0
            || !self.revocations.is_empty()
            || !self.poisons.is_empty()
            || !self.floods.is_empty()
    }

    /// Whether anything has happened that explains messages and collectives left unfinished.
    pub fn has_seen_failure(&self) -> bool {
        self.has_seen_failure
    }

    pub fn note_failure(&mut self) {
        self.has_seen_failure = true;
    }

    /// Whether a message may go to the peer without its consent.
    #[inline]
    pub fn welcomes(&self, peer: Rank, context: u64) -> bool {
        !self.has_trouble() || (self.is_active(peer) && self.refusal(peer, context).is_none())
    }

    /// Why no user's message can go to the peer.
    pub(super) fn refusal(&self, peer: Rank, context: u64) -> Option<Fault> {
        let flood = || self.floods.caused.get(&peer).cloned();
        self.gone(peer).or_else(|| self.revocation(context)).or_else(flood)
    }

    /// Whether the peer has left so recently that the program can't have known.
    pub(super) fn has_just_left(&self, peer: Rank, now: Instant) -> bool {
        self.left_at.get(&peer).is_some_and(|&at| now < at + CROSSING)
            && !(self.has_told_of_leaving.get() || self.has_seen_failure)
    }

    pub fn revocation(&self, context: u64) -> Option<Fault> {
        self.revocations.of(context).cloned()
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
        matches!(self.states[peer], State::Active)
    }

    #[inline]
    pub fn is_reachable(&self, peer: Rank) -> bool {
        matches!(self.states[peer], State::Active | State::Leaving)
    }

    /// Why nothing can be exchanged with the peer any more.
    pub fn gone(&self, peer: Rank) -> Option<Fault> {
        match &self.states[peer] {
            State::Active | State::Leaving => None,
            State::Done => Some(self.blame(peer, ErrorKind::PeerLeft, "has left the job")),
            State::Lost(fault) => Some(fault.clone()),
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
            _ if self.floods.suffered.contains_key(&peer) => {
                self.floods.suffered.get(&peer).cloned()
            }
            State::Active => None,
            State::Lost(fault) => Some(fault.clone()),
            State::Leaving | State::Done => {
                Some(self.tell_of_leaving(peer, "has left the job without sending it"))
            }
        }
    }

    fn tell_of_leaving(&self, peer: Rank, what: &str) -> Fault {
        self.has_told_of_leaving.set(true);
        self.blame(peer, ErrorKind::PeerLeft, what)
    }

    fn group_silence(&self, group: &Group) -> Option<Fault> {
        if let Some(fault) = self.loss_in(group) {
            return Some(fault);
        }
        let own = group.peers()[group.rank];
        let mut senders = group.peers().iter().filter(|&&peer| peer != own || group.size() == 1);
        let first = *senders.clone().next()?;
        let what = "has left the job, and no other rank is left to send it";
        let flood = senders.clone().find_map(|peer| self.floods.suffered.get(peer));
        senders
            .all(|peer| !self.is_active(*peer) || self.floods.suffered.contains_key(peer))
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
    pub(super) fn first_loss(&self) -> Option<Fault> {
        self.gone(*self.losses.iter().find(|&&peer| !self.excused.contains(peer))?)
    }

    pub(super) fn all_gone_but(&self, rank: Rank) -> bool {
        self.gone + usize::from(self.is_reachable(rank)) == self.states.len()
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.to_fence.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.broken.iter().map(|&(_, at, _)| at).chain(self.poisons.deadline()).min()
    }

    pub(super) fn ignore_broken_links(&mut self) {
        self.broken.clear();
    }
}

impl Protocol {
    /// Takes in what the control channel says of a peer.
    pub fn on_standing(&mut self, peer: Rank, standing: Standing) {
        match standing {
            Standing::Leaving => self.change(peer, State::Leaving),
            Standing::Done => self.change(peer, State::Done),
            Standing::Dead(what) => {
                self.lose(peer, self.membership.blame(peer, ErrorKind::PeerDied, what));
            }
        }
    }

    pub(super) fn lose(&mut self, peer: Rank, fault: Fault) {
        self.change(peer, State::Lost(fault));
    }

    /// Ends everything, since nobody would tell this rank of a death any more.
    pub fn lose_job(&mut self, fault: &Fault) {
        for peer in 0..self.routes.len() {
            self.lose(peer, fault.clone());
        }
        self.fail_ballots(fault);
    }

    pub(super) fn on_goodbye(&mut self, peer: Rank, steps_taken: Option<u64>) {
        // A rank that is done no longer answers for what it reads, and the peer soon hears so.
        if !self.is_done() {
            self.links.send(peer, Frame::Farewell);
        }
        self.links.get(peer).steps.settle(steps_taken);
        self.change(peer, State::Leaving);
    }

    /// Sends a frame, unless the peer is gone.
    pub fn tell(&mut self, peer: Rank, frame: Frame<'_>) {
        if self.membership.is_reachable(peer) {
            self.links.send(peer, frame);
        }
    }

    pub(super) fn on_link_broken(&mut self, peer: Rank, cause: &io::Error) {
        // Peers close their links to a rank that is done.
        if self.membership.is_reachable(peer) && !self.is_done() {
            let grace = if self.membership.is_active(peer) { BROKEN_GRACE } else { LEAVING_GRACE };
            let what = format_args!("can't be reached: {cause}");
            let fault = self.membership.blame(peer, ErrorKind::PeerDied, what);
            self.membership.broken.push((peer, self.now + grace, fault));
        }
    }

    #[inline]
    pub(super) fn give_up_broken_links(&mut self) {
        if !self.membership.broken.is_empty() {
            self.lose_overdue_peers();
        }
    }

    #[cold]
    fn lose_overdue_peers(&mut self) {
        while let Some(index) = self.membership.broken.iter().position(|link| link.1 <= self.now) {
            let (peer, _, fault) = self.membership.broken.swap_remove(index);
            self.lose(peer, fault);
        }
    }

    #[cold]
    pub(super) fn fence_lost_peers(&mut self, wires: &mut Wires) {
        while let Some(peer) = self.membership.to_fence.pop() {
            wires.to(peer).fence(peer);
        }
    }

    fn change(&mut self, peer: Rank, state: State) {
        if self.membership.is_active(peer) {
            self.check_for_lone_collective(peer);
        }
        let members = &mut self.membership;
        match (&members.states[peer], &state) {
            (State::Active, _) => {
                members.departed += 1;
                members.left_at.insert(peer, self.now);
            }
            (State::Leaving, State::Done) | (State::Leaving | State::Done, State::Lost(_)) => {}
            _ => return,
        }
        if let State::Lost(fault) = &state {
            tracing::debug!(peer, cause = &*fault.cause, "lost a peer");
            members.losses.push(peer);
            members.has_seen_failure = true;
        }
        let was_reachable = members.is_reachable(peer);
        members.states[peer] = state;
        if let Some(fault) = members.gone(peer).filter(|_| was_reachable) {
            self.cut_off(peer, &fault);
        }
        self.fail_hopeless_receives();
        self.fail_hopeless_collectives();
        self.on_remote_departure(peer);
    }

    fn fail_hopeless_receives(&mut self) {
        self.withdraw_receives(|this, source, group| this.membership.silence(source, group));
    }

    fn cut_off(&mut self, peer: Rank, fault: &Fault) {
        self.membership.gone += 1;
        self.membership.broken.retain(|link| link.0 != peer);
        self.membership.to_fence.push(peer);
        self.membership.watch.forget(peer);
        let path = self.path(peer);
        path.wanting.retain(|&other| other != peer);
        path.granted.retain(|&other| other != peer);
        path.incoming.forget(peer);
        path.outgoing.forget(peer);
        let Some(link) = self.links.remove(peer) else { return };
        if link.credits_spent > 0 && fault.kind == ErrorKind::PeerLeft {
            self.note_unreceived_by(peer);
        }
        if let Reader::Filling { owner, .. } = link.reader {
            self.transfer_ended(owner, Err(fault.clone()));
        }
        self.drop_inbound(peer, fault);
        self.drop_outbound(peer, fault);
    }
}
