//! Which peers are still there, and what fails when one is not.
//!
//! A peer goes from active through leaving (it sends no more envelopes) to done (it needs and gives
//! nothing), or is lost at any point. Leaving fails only what waits for that peer. A loss also fails
//! the any-source receives and the collectives of every communicator that holds it.

mod ballots;
mod poison;
mod revocation;
mod snapshot;
mod watch;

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
use crate::{ErrorKind, Rank};
use ballots::Ballots;
use poison::Poisons;
use revocation::Revocations;
use watch::Watch;

/// A broken link waits this long for the control channel, which knows the real cause.
const BROKEN_GRACE: Duration = Duration::from_millis(500);
/// A peer that has said goodbye most likely closed its links because it is done.
const LEAVING_GRACE: Duration = Duration::from_secs(10);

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
    /// The sender of each message that a dropped receive is still fetching. It will be offered
    /// again, so that sender has not fallen silent yet.
    returning: Vec<Rank>,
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
            returning: Vec::new(),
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

    /// Whether any peer has departed, or any communicator is revoked or poisoned.
    #[inline]
    pub fn has_trouble(&self) -> bool {
        self.departed > 0 || !self.revocations.is_empty() || !self.poisons.is_empty()
    }

    /// Whether a message may go to the peer without its consent.
    #[inline]
    pub fn welcomes(&self, peer: Rank, context: u64) -> bool {
        !self.has_trouble() || (self.is_active(peer) && self.revocations.of(context).is_none())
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
            State::Active => None,
            State::Lost(fault) => Some(fault.clone()),
            _ if self.returning.contains(&peer) => None,
            State::Leaving | State::Done => {
                Some(self.blame(peer, ErrorKind::PeerLeft, "has left the job without sending it"))
            }
        }
    }

    fn group_silence(&self, group: &Group) -> Option<Fault> {
        if let Some(fault) = self.loss_in(group) {
            return Some(fault);
        }
        let own = group.peers()[group.rank];
        let mut senders = group.peers().iter().filter(|&&peer| peer != own || group.size() == 1);
        let first = *senders.clone().next()?;
        let what = "has left the job, and no other rank is left to send it";
        senders
            .all(|peer| !self.is_active(*peer) && !self.returning.contains(peer))
            .then(|| self.blame(first, ErrorKind::PeerLeft, what))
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

    pub(super) fn begin_return(&mut self, peer: Rank) {
        self.returning.push(peer);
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

    pub(super) fn on_goodbye(&mut self, peer: Rank) {
        self.links.send(peer, Frame::Farewell);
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
        let members = &mut self.membership;
        match (&members.states[peer], &state) {
            (State::Active, _) => members.departed += 1,
            (State::Leaving, State::Done) | (State::Leaving | State::Done, State::Lost(_)) => {}
            _ => return,
        }
        if let State::Lost(fault) = &state {
            tracing::debug!(peer, cause = &*fault.cause, "lost a peer");
            members.losses.push(peer);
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

    pub(super) fn end_return(&mut self, peer: Rank) {
        let returning = &mut self.membership.returning;
        returning.swap_remove(returning.iter().position(|&p| p == peer).expect("it had begun"));
        if !self.membership.is_active(peer) {
            self.fail_hopeless_receives();
        }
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
        if let Reader::Filling { owner, .. } = link.reader {
            self.transfer_ended(owner, Err(fault.clone()));
        }
        self.drop_inbound(peer, fault);
        self.drop_outbound(peer, fault);
    }
}
