//! Messages that have arrived and have no memory yet, and the two ends that they can come to.

use smallvec::SmallVec;

use super::Port;
use super::inbound::Offer;
use crate::base::{Rank, Region, SMALL, Staged, StagedLoan};
use crate::peer::credit_cost;
use crate::request::{OpId, Owner, Target};
use crate::wire::{Envelope, Frame};

/// A message that has not been given memory yet.
pub(crate) struct Arrival {
    pub peer: Rank,
    pub envelope: Envelope,
    pub order: u64,
    pub payload: Payload,
}

pub(crate) enum Payload {
    /// It came eagerly, and holds its sender's credits.
    Eager(SmallVec<[u8; 32]>),
    /// It was pushed, or a dropped receive gave it back.
    InTransit,
    /// It is at its sender, unless it is being read ahead and so is in transit.
    Announced(Offer),
}

/// The staged memory that a payload can go to with no copy of the whole.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unpackable {
    Nowhere,
    /// Its bytes must be taken as they come, and a device would hold the engine up.
    OnHost,
    /// It comes only by grants.
    Anywhere,
}

impl Unpackable {
    pub fn suits(self, staged: &Staged) -> bool {
        self == Self::Anywhere || (self == Self::OnHost && !staged.is_on_device())
    }
}

impl Arrival {
    pub fn unpackable(&self) -> Unpackable {
        match self.payload {
            _ if self.envelope.len == 0 => Unpackable::Nowhere,
            Payload::Eager(_) => Unpackable::OnHost,
            Payload::Announced(Offer { is_deferred: false, board_offset: None, .. }) => {
                Unpackable::Anywhere
            }
            _ => Unpackable::Nowhere,
        }
    }

    pub(super) fn is_announced(&self) -> bool {
        matches!(self.payload, Payload::Announced(_))
    }
}

impl Port {
    /// Numbers a message in the order of arrival.
    #[inline(always)]
    pub fn next_order(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    /// How many of the peer's announcements wait here.
    pub fn announced_by(&mut self, peer: Rank) -> usize {
        self.peers.get(peer).announced_here
    }

    /// How many of the peer's messages a receive has found waiting.
    pub fn taken_from(&self, peer: Rank) -> u64 {
        self.peers.find(peer).map_or(0, |state| state.taken)
    }

    pub fn on_rts(&mut self, peer: Rank, envelope: Envelope, offer: Offer) -> Arrival {
        let (order, state) = (self.next_order(), self.peers.get(peer));
        state.announced_here += 1;
        self.exports.extend(state.next_export.take().map(|export| (order, export)));
        if offer.is_deferred {
            state.deferred_messages.add(order, offer, envelope.len as usize);
            self.lend_room(peer, envelope.len as usize);
        }
        Arrival { peer, envelope, order, payload: Payload::Announced(offer) }
    }

    /// Delivers a message that has been waiting for its receive.
    #[inline]
    pub fn deliver_late(&mut self, arrival: Arrival, into: Region, op: OpId) {
        if self.membership.is_reachable(arrival.peer) {
            self.peers.get(arrival.peer).taken += 1;
        }
        self.deliver(arrival, into, Owner::Receive(op));
    }

    /// Moves a message into memory of its exact length, and tells the owner when it is there. A receive
    /// that stages it gives no memory.
    pub fn deliver(&mut self, arrival: Arrival, mut into: Region, owner: Owner) {
        let Arrival { peer, order, payload, envelope } = arrival;
        match payload {
            Payload::Announced(offer) if into.len() < envelope.len as usize => {
                let staged = self.staged_target(owner);
                let export = self.exports.remove(&order);
                self.forget_announcement(peer, order);
                self.fetch_staged(
                    peer,
                    (offer, export.as_deref()),
                    (staged, envelope.len as usize),
                    owner,
                );
            }
            Payload::Eager(bytes) => {
                let result = match into.len() < bytes.len() {
                    true => self.staged_target(owner).unpack(&bytes),
                    false => {
                        into.bytes_mut().copy_from_slice(&bytes);
                        Ok(())
                    }
                };
                self.links.free_credits(peer, credit_cost(bytes.len()));
                self.transfer_ended(owner, result);
            }
            Payload::Announced(offer) if !self.transits.contains_key(&order) => {
                self.forget_announcement(peer, order);
                if offer.is_deferred {
                    self.begin_miss(peer, order);
                }
                self.fetch(peer, offer, into, owner);
                if offer.is_deferred && into.len() <= SMALL {
                    self.read_ahead(peer);
                }
            }
            _ => self.deliver_from_transit(order, into, owner),
        }
    }

    /// The target of a receive that has given its message no memory.
    pub fn staged_target(&mut self, owner: Owner) -> StagedLoan {
        let Owner::Receive(op) = owner else { unreachable!("only receives stage") };
        let Target::Staged { staged, .. } = self.operations.receive_of(op).target else {
            unreachable!("other receives give memory")
        };
        staged
    }

    /// Lets go of a message, so that its sender is not left waiting for credits or a grant.
    pub fn discard(&mut self, Arrival { peer, order, payload, .. }: Arrival) {
        match payload {
            Payload::Eager(bytes) => self.links.free_credits(peer, credit_cost(bytes.len())),
            Payload::Announced(Offer { transfer, .. }) if !self.transits.contains_key(&order) => {
                self.forget_announcement(peer, order);
                self.tell(peer, Frame::Decline { transfer });
            }
            _ => _ = self.forget_transit(order),
        }
    }

    fn forget_announcement(&mut self, peer: Rank, order: u64) {
        self.exports.remove(&order);
        if let Some(state) = self.peers.find_mut(peer) {
            state.announced_here -= 1;
            state.deferred_messages.remove(order);
        }
    }
}
