//! Messages whose payload is not fetched into the receive that takes them: those that are read
//! ahead or pushed early, and those that a dropped receive had begun to take.
//!
//! Such a message keeps its place in the queue while its payload is on the way. A receive that
//! matches it meanwhile becomes its heir, and gets the payload as soon as that is here.

use super::Port;
use crate::base::{Fault, Map, Rank, Region};
use crate::request::{Delivery, OpId, Owner, Receive, ReceiveState, Target};

/// By the message's order of arrival.
pub(super) type Transits = Map<u64, Transit>;

pub(super) struct Transit {
    peer: Rank,
    /// What it takes of the peer's budget for reading ahead.
    cost: usize,
    /// What it holds of the peer's credits.
    credits: usize,
    state: State,
}

enum State {
    Coming { heir: Option<(Region, Owner)> },
    Arrived(Result<Vec<u8>, Fault>),
}

impl Port {
    pub fn begin_transit(&mut self, order: u64, peer: Rank, cost: usize) {
        let state = State::Coming { heir: None };
        self.transits.insert(order, Transit { peer, cost, credits: 0, state });
    }

    pub(super) fn begin_pushed_transit(&mut self, order: u64, peer: Rank, credits: usize) {
        let state = State::Coming { heir: None };
        self.transits.insert(order, Transit { peer, cost: 0, credits, state });
    }

    /// Takes in the payload, or the reason why it will never come.
    pub fn end_transit(&mut self, order: u64, payload: Result<&[u8], &Fault>) {
        // The message may have been discarded.
        let Some(Transit { state, .. }) = self.transits.get_mut(&order) else { return };
        match *state {
            State::Coming { heir: Some((into, owner)) } => {
                self.forget_transit(order);
                self.hand_over(payload, into, owner);
            }
            _ => *state = State::Arrived(payload.map(Vec::from).map_err(Fault::clone)),
        }
    }

    /// Passes on what a dropped receive has finished fetching.
    #[cold]
    pub fn end_return(&mut self, op: OpId, result: Result<&(), &Fault>) {
        let Receive { target, state } = self.operations.receive_of(op);
        let (target, state) = (*target, std::mem::replace(state, ReceiveState::Empty));
        let ReceiveState::Matched(mut message, _) = state else { return };
        let Delivery { order, bytes, .. } = message.delivery;
        match (message.payload(target), target) {
            (Some(payload), _) => self.end_transit(order, result.map(|()| payload.bytes())),
            (None, Target::Staged { staged, .. }) => {
                let packed = result.map_err(Fault::clone).and_then(|()| staged.to_vec(bytes));
                self.end_transit(order, packed.as_deref());
            }
            (None, _) => {}
        }
    }

    pub(super) fn deliver_from_transit(&mut self, order: u64, into: Region, owner: Owner) {
        if let Some(Transit { state: State::Coming { heir }, .. }) = self.transits.get_mut(&order) {
            *heir = Some((into, owner));
        } else if let Some(Transit { peer, state: State::Arrived(payload), .. }) =
            self.forget_transit(order)
        {
            self.hand_over(payload.as_deref(), into, owner);
            self.read_ahead(peer);
        }
    }

    /// Takes the message away from its heir. Returns false if it is not in transit.
    pub fn disinherit(&mut self, order: u64) -> bool {
        let transit = self.transits.get_mut(&order);
        transit.map(|transit| transit.state = State::Coming { heir: None }).is_some()
    }

    pub(super) fn forget_transit(&mut self, order: u64) -> Option<Transit> {
        let transit = self.transits.remove(&order)?;
        self.free_read_ahead(transit.peer, transit.cost);
        self.links.free_credits(transit.peer, transit.credits);
        Some(transit)
    }

    fn hand_over(&mut self, payload: Result<&[u8], &Fault>, mut into: Region, owner: Owner) {
        let result = payload.map(|bytes| into.bytes_mut().copy_from_slice(bytes));
        self.transfer_ended(owner, result.map_err(Fault::clone));
    }
}
