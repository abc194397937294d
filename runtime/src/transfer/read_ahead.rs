//! Catching up with a sender in bulk.
//!
//! A *deferred* message would have been eager, had there been credits and room in the window. To
//! fetch each one as it is matched would cost a round trip apiece. So a receiver that has had to
//! fetch one asks for those that follow it in batches, and holds their payloads as it holds eager ones.

use std::collections::BTreeMap;

use slab::Slab;

use super::Port;
use super::inbound::Offer;
use crate::base::{Block, Fault, Rank, SMALL};
use crate::peer::credit_cost;
use crate::request::Owner;
use crate::wire::{Frame, MAX_BATCH};

/// Payloads that were read ahead and then passed over take this much at most, from all peers.
const PASSED_OVER_BUDGET: usize = 64 << 20;

/// One peer's deferred messages.
#[derive(Default)]
pub(super) struct Deferred {
    /// The transfer and length of those that nothing has asked for, by order of arrival.
    waiting: BTreeMap<u64, (u32, usize)>,
    /// The order of the last one that had to be fetched by itself.
    last_miss: u64,
    /// How many such fetches are under way.
    misses: usize,
    /// The cost of those that are read ahead and not yet received, and its limit.
    held: usize,
    budget: usize,
}

#[derive(Default)]
pub(super) struct Batches {
    open: Slab<Batch>,
    /// The sum of every peer's `held`.
    held: usize,
}

struct Batch {
    peer: Rank,
    /// Each one's order and length.
    messages: Vec<(u64, usize)>,
    payloads: Block,
}

impl Deferred {
    pub fn add(&mut self, order: u64, offer: Offer, len: usize) {
        self.waiting.insert(order, (offer.transfer as u32, len));
    }

    pub fn remove(&mut self, order: u64) {
        self.waiting.remove(&order);
    }
}

impl Port {
    /// Notes that a deferred message is being fetched by itself. What is held by now was passed
    /// over, and must not use up the budget.
    pub(super) fn begin_miss(&mut self, peer: Rank, order: u64) {
        let (credit, has_room) = (self.links.credit, self.batches.held < PASSED_OVER_BUDGET);
        let Some(state) = self.peers.find_mut(peer) else { return };
        let deferred = &mut state.deferred_messages;
        deferred.last_miss = order;
        deferred.misses += 1;
        deferred.budget = credit + if has_room { deferred.held } else { 0 };
    }

    /// Payloads that are not small are worth a second copy only once no other receive is under way.
    pub(super) fn end_miss(&mut self, peer: Rank) {
        let Some(state) = self.peers.find_mut(peer) else { return };
        state.deferred_messages.misses -= 1;
        if state.deferred_messages.misses == 0 {
            self.read_ahead(peer);
        }
    }

    /// Fetches a message that has no receive yet and is within its sender's credits, where a shared
    /// buffer may be all that kept it from being eager. Its sender must not have to wait for the receive.
    pub fn fetch_crowded_out(&mut self, peer: Rank, order: u64) {
        let Some(state) = self.peers.find(peer).filter(|_| self.domains.of(peer).room.is_some())
        else {
            return;
        };
        let Deferred { waiting, held, .. } = &state.deferred_messages;
        let held = held + self.links.find(peer).map_or(0, |link| link.credits_held);
        if let Some(&(transfer, len)) = waiting.get(&order)
            && len > SMALL
            && held + credit_cost(len) <= self.links.credit
        {
            self.ask_for_batch(peer, &[(order, transfer, len)]);
        }
    }

    /// Asks for as many batches as the budget has room for.
    pub(super) fn read_ahead(&mut self, peer: Rank) {
        let quarter = self.links.credit / 4;
        while let Some(state) = self.peers.find_mut(peer) {
            let Deferred { waiting, last_miss, held, budget, .. } = &state.deferred_messages;
            if held + quarter > *budget {
                return;
            }
            let mut cost = 0;
            let fitting = waiting.range(last_miss..).take(MAX_BATCH).take_while(|(_, (_, len))| {
                cost += credit_cost(*len);
                cost <= quarter || cost == credit_cost(*len)
            });
            let batch: Vec<_> = fitting.map(|(&order, &(id, len))| (order, id, len)).collect();
            if batch.is_empty() || !self.ask_for_batch(peer, &batch) {
                return;
            }
        }
    }

    /// Takes each message's order, transfer and length. Returns false if there is no memory.
    fn ask_for_batch(&mut self, peer: Rank, batch: &[(u64, u32, usize)]) -> bool {
        let messages: Vec<_> = batch.iter().map(|&(order, _, len)| (order, len)).collect();
        let total = messages.iter().map(|&(_, len)| len).sum();
        let Some(payloads) = Block::pooled(total, 1) else { return false };
        for &(order, len) in &messages {
            let state = self.peers.get(peer);
            state.announced_here -= 1;
            state.deferred_messages.remove(order);
            state.deferred_messages.held += credit_cost(len);
            self.batches.held += credit_cost(len);
            self.begin_transit(order, peer, credit_cost(len));
        }
        let transfers: Vec<_> = batch.iter().flat_map(|(_, id, _)| id.to_le_bytes()).collect();
        self.links.send(peer, Frame::Batch { transfers: &transfers });
        let offer = Offer { transfer: batch[0].1.into(), ..Offer::default() };
        self.fetch_batch(peer, offer, messages, payloads);
        true
    }

    /// Fetches the payloads of messages in transit, given each one's order and length.
    pub(super) fn fetch_batch(
        &mut self,
        peer: Rank,
        offer: Offer,
        messages: Vec<(u64, usize)>,
        mut payloads: Block,
    ) {
        let into = payloads.region().part(0, messages.iter().map(|&(_, len)| len).sum());
        let key = self.batches.open.insert(Batch { peer, messages, payloads });
        self.fetch(peer, offer, into, Owner::Batch(key));
    }

    pub(super) fn batch_ended(&mut self, key: usize, result: Result<(), Fault>) {
        let Batch { peer, messages, mut payloads } = self.batches.open.remove(key);
        let mut rest = &*payloads.bytes();
        for (order, len) in messages {
            let payload;
            (payload, rest) = rest.split_at(len);
            self.end_transit(order, result.as_ref().map(|()| payload));
        }
        self.read_ahead(peer);
    }

    pub(super) fn free_read_ahead(&mut self, peer: Rank, cost: usize) {
        self.batches.held -= cost;
        if let Some(state) = self.peers.find_mut(peer) {
            state.deferred_messages.held -= cost;
        }
    }
}
