//! Medium messages that go on the bulk lane without waiting for a grant.
//!
//! A *push* sends its envelope on the priority lane and its payload on the bulk lane, charged to the
//! credits. So a burst costs no round trip and few wake-ups, and small messages still pass it. Sinks are
//! posted in the order of the stream, so a rank pushes only while none of its transfers can be granted.

use super::inbound::Offer;
use super::{Outgoing, Port};
use crate::base::{Block, Rank, Region, SMALL};
use crate::peer::credit_cost;
use crate::request::Owner;
use crate::transport::TransportTable;
use crate::wire::{Envelope, Violation};

impl Port {
    /// Whether a message that needs no match first may be pushed.
    pub(super) fn may_push(&mut self, message: &Outgoing) -> bool {
        let (peer, len, credit) = (message.peer, message.payload.len(), self.links.credit);
        let domain = self.domains.of(peer);
        let longest = domain.profile.eager_limit.min(domain.profile.max_piece);
        domain.profile.holds_bulk
            && (SMALL + 1..=longest).contains(&len)
            && domain.outgoing.admits_push(len, credit, self.now)
            && self.membership.welcomes(peer, message.context)
            && self.peers.get(peer).grantable == 0
            && self.links.get(peer).credits_spent + credit_cost(len) <= credit
    }

    /// Checks a peer's push, and charges it to that one's credits.
    pub fn admit_push(&mut self, peer: Rank, envelope: &Envelope) -> Result<(), Violation> {
        let profile = &self.domains.of(peer).profile;
        if !profile.holds_bulk || !(1..=profile.max_piece as u64).contains(&envelope.len) {
            return Err("a push that its link can't carry");
        }
        let credit = self.links.credit;
        self.links.get(peer).hold_credits(envelope.len as usize, credit)
    }

    /// Takes a pushed payload straight into the memory of the receive that it has matched.
    pub fn take_push(&mut self, peer: Rank, into: Region, owner: Owner) {
        self.links.free_credits(peer, credit_cost(into.len()));
        self.fetch(peer, Offer { is_pushed: true, ..Offer::default() }, into, owner);
    }

    /// Takes in a pushed payload that has no receive yet. It keeps its credits until it has one.
    pub fn hold_push(&mut self, peer: Rank, order: u64, len: usize) -> Result<(), Violation> {
        let payload = Block::pooled(len, 1).ok_or("a push that there is no memory for")?;
        self.begin_pushed_transit(order, peer, credit_cost(len));
        self.fetch_batch(
            peer,
            Offer { is_pushed: true, ..Offer::default() },
            vec![(order, len)],
            payload,
        );
        Ok(())
    }

    /// Must come before any grant, whose bytes follow these in the stream.
    pub(super) fn post_pushed_sinks(&mut self, transports: &mut TransportTable) {
        while let Some(transfer) = self.pushes.pop_front() {
            let (peer, into) = self.inbound[transfer].lend_whole();
            transports.to(peer).recv_bulk(peer, self.lender.sink(into, transfer).ungranted());
        }
    }
}
