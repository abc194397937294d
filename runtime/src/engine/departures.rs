//! What each layer must do when a peer leaves, is lost, or stops sending.

use super::Protocol;
use crate::base::{ErrorKind, Fault, Group, Rank, Standing};
use crate::membership::PeerState;
use crate::recovery::Notice;
use crate::transport::TransportTable;
use crate::wire::Frame;

impl Protocol {
    /// Takes in what the control channel says of a peer.
    pub fn on_standing(&mut self, peer: Rank, standing: Standing) {
        match standing {
            Standing::Leaving => self.change(peer, PeerState::Leaving),
            Standing::Done => self.change(peer, PeerState::Done),
            Standing::Dead(what) => self.cut_off(peer, ErrorKind::PeerDied, what),
        }
    }

    pub fn acknowledge_deaths(&mut self, group: &Group) -> Vec<Rank> {
        let lost = self.port.membership.acknowledge(group);
        lost.iter().for_each(|&peer| self.notify(Notice::Acknowledge(peer)));
        lost
    }

    pub fn evict(&mut self, peer: Rank) -> Result<(), Fault> {
        self.port.membership.check_open()?;
        if peer == self.port.rank {
            return Err(Fault::invalid("a rank can't evict itself"));
        }
        if self.port.membership.is_reachable(peer) {
            self.notify(Notice::Evict(peer));
            self.cut_off(
                peer,
                ErrorKind::PeerDied,
                format!("was evicted by rank {}", self.port.rank),
            );
        }
        Ok(())
    }

    /// Loses the peer, with an error that reads "rank 3 (node2) `what`".
    pub(super) fn cut_off(&mut self, peer: Rank, kind: ErrorKind, what: impl std::fmt::Display) {
        self.lose(peer, self.port.membership.blame(peer, kind, what));
    }

    pub(super) fn lose(&mut self, peer: Rank, fault: Fault) {
        self.change(peer, PeerState::Lost(fault));
    }

    /// Ends everything, since nobody would tell this rank of a death any more.
    pub fn lose_job(&mut self, fault: &Fault) {
        for peer in 0..self.port.membership.size() {
            self.lose(peer, fault.clone());
        }
        self.fail_agreements(fault);
    }

    pub(super) fn on_goodbye(&mut self, peer: Rank, steps_taken: Option<u64>) {
        // A rank that is done no longer answers for what it reads, and the peer soon hears so.
        if !self.port.membership.is_done() {
            self.port.links.send(peer, Frame::Farewell);
        }
        self.port.links.get(peer).steps.settle(steps_taken);
        self.change(peer, PeerState::Leaving);
    }

    pub(super) fn on_flooded(&mut self, sender: Rank, cause: &str) {
        let fault = Fault::about(Some(sender), ErrorKind::Limit, cause);
        if self.port.membership.note_flooder(sender, fault) {
            self.receiver().fail_hopeless();
        }
    }

    #[cold]
    pub(super) fn fence_lost_peers(&mut self, transports: &mut TransportTable) {
        self.port.retire_counters(transports);
        while let Some(peer) = self.to_fence.pop() {
            transports.to(peer).fence(peer);
        }
    }

    #[cold]
    fn change(&mut self, peer: Rank, state: PeerState) {
        if self.port.membership.is_active(peer) {
            self.executor().check_for_lone_collective(peer);
        }
        let was_reachable = self.port.membership.is_reachable(peer);
        if !self.port.membership.change(peer, state, self.port.now) {
            return;
        }
        if let Some(fault) = self.port.membership.gone(peer).filter(|_| was_reachable) {
            self.to_fence.push(peer);
            self.heartbeat.forget(peer);
            self.port.cut_off(peer, &fault);
        }
        self.receiver().fail_hopeless();
        self.executor().fail_hopeless_collectives();
        self.rma().on_remote_departure(peer);
    }
}
