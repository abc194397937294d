//! Receiving: what happens when a message and a receive meet, whichever came first.
//!
//! A message leaves the queue only into memory that fits it. A receive that doesn't fit fails, and
//! one that is dropped gives its message back.

mod transit;
mod undoing;

use std::sync::Arc;

use super::inbound::Offer;
use super::link::credit_cost;
use super::{OpId, Owner, Protocol, SMALL};
use crate::element::Shape;
use crate::error::Fault;
use crate::group::Group;
use crate::matcher::Pattern;
use crate::memory::{Block, Region};
use crate::observe::Call;
use crate::wire::{Envelope, Frame, Label};
use crate::{ElementType, ErrorKind, Rank, Tag};
pub(super) use transit::Transits;

/// A message that has not been given memory yet.
pub(crate) struct Arrival {
    pub peer: Rank,
    pub envelope: Envelope,
    pub(super) order: u64,
    pub(super) payload: Payload,
}

pub(super) enum Payload {
    /// It came eagerly, and holds its sender's credits.
    Eager(Vec<u8>),
    /// A dropped receive gave it back, and it is in transit.
    Returned,
    /// It is at its sender, unless it is being read ahead and so is in transit.
    Announced(Offer),
}

impl Arrival {
    pub(super) fn is_announced(&self) -> bool {
        matches!(self.payload, Payload::Announced(_))
    }
}

/// Where a receive puts its message.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Into(Region, Shape),
    /// Like `Into`, but a longer message gets memory as for `Allocate`.
    Spilling(Region, Shape),
    Allocate(Shape),
    /// A probe, which leaves the message where it is.
    Nowhere,
}

impl Target {
    /// The common case, with nothing left to check: the same type, and just the buffer's length.
    #[inline]
    fn exact_fit(&self, message: &Match) -> Option<Region> {
        let (Self::Into(region, shape) | Self::Spilling(region, shape)) = self else { return None };
        (shape.kind == message.element && region.len() == message.delivery.bytes).then_some(*region)
    }
}

/// Which messages a receive accepts.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub group: &'a Arc<Group>,
    pub peer: Option<Rank>,
    pub tag: Option<Tag>,
}

impl Wanted<'_> {
    fn pattern(&self) -> Pattern {
        Pattern::new(self.group.context, self.peer, self.tag)
    }
}

/// What a receive or a probe found. It is moved often on the way to the caller, so it is kept small.
pub(crate) struct Delivery {
    pub peer: Rank,
    pub tag: Tag,
    pub bytes: usize,
    /// Its place among all arrivals.
    order: u64,
    /// The payload, for [`Target::Allocate`].
    pub block: Option<Box<Block>>,
}

/// A delivery, with what it takes to offer its message again.
struct Match {
    delivery: Delivery,
    context: u64,
    element: ElementType,
}

pub(super) struct Receive {
    target: Target,
    state: State,
}

#[repr(u8)]
enum State {
    /// Only a receive from any source keeps its group, to know whose death concerns it.
    Posted {
        key: usize,
        group: Option<Arc<Group>>,
    },
    Probing {
        group: Arc<Group>,
    },
    Matched(Match, Fill),
    Empty,
}

enum Fill {
    Filling,
    /// Filling, only to pass the payload on to another receive.
    Returning,
    Full,
}

impl Receive {
    /// Empties the place, and returns what was delivered there.
    #[inline(always)]
    pub fn end(place: &mut Option<Self>) -> Option<Delivery> {
        let State::Matched(Match { delivery, .. }, Fill::Full) = &mut place.as_mut()?.state else {
            *place = None;
            return None;
        };
        let delivery = Delivery { block: delivery.block.take(), ..*delivery };
        // It owns nothing now, but dropping it would be a call.
        std::mem::forget(place.take());
        Some(delivery)
    }
}

impl Match {
    /// Describes a user's message. Those of collectives never come here.
    #[inline]
    fn of(peer: Rank, envelope: &Envelope, order: u64) -> Self {
        let Label::Tagged { tag, element } = envelope.label else {
            unreachable!("collectives match their own messages");
        };
        let (bytes, context) = (envelope.len as usize, envelope.context);
        Self { delivery: Delivery { peer, tag, bytes, order, block: None }, context, element }
    }

    fn pattern(&self) -> Pattern {
        Pattern::new(self.context, Some(self.delivery.peer), Some(self.delivery.tag))
    }
}

impl Protocol {
    /// The earliest message that a receive would take, or why none can ever come.
    pub fn peek(&mut self, wanted: Wanted<'_>) -> Result<Option<Delivery>, Fault> {
        match self.unexpected.find(wanted.pattern()) {
            Some((_, found)) => {
                Ok(Some(Match::of(found.peer, &found.envelope, found.order).delivery))
            }
            None => {
                self.operations.note_empty_probe();
                self.membership.silence(wanted.peer, Some(wanted.group)).map_or(Ok(None), Err)
            }
        }
    }

    /// Starts a receive or a probe. If it is refused, it has taken nothing.
    #[inline(always)]
    pub fn receive(&mut self, wanted: Wanted<'_>, target: Target) -> Result<OpId, Fault> {
        self.observer.note_call(Call::Step);
        let pattern = wanted.pattern();
        if let Some((key, found)) = self.unexpected.find(pattern) {
            let message = Match::of(found.peer, &found.envelope, found.order);
            return self.receive_unexpected(key, message, target);
        }
        if let Some(fault) = self.membership.silence(wanted.peer, Some(wanted.group)) {
            return Err(fault);
        }
        let op = self.operations.start();
        if let Target::Nowhere = target {
            self.probes.push((pattern, op));
            self.begin_receive(op, target, State::Probing { group: wanted.group.clone() });
        } else {
            let group = wanted.peer.is_none().then(|| wanted.group.clone());
            let key = self.posted.push(pattern, op);
            self.begin_receive(op, target, State::Posted { key, group });
        }
        Ok(op)
    }

    #[inline(never)]
    fn receive_unexpected(
        &mut self,
        key: usize,
        mut message: Match,
        target: Target,
    ) -> Result<OpId, Fault> {
        let room = self.make_room(target, &mut message)?;
        let op = self.operations.start();
        self.begin_receive(op, target, State::Matched(message, Fill::Filling));
        if let Target::Nowhere = target {
            self.receive_ended(op, Ok(()));
        } else {
            let arrival = self.unexpected.remove(key);
            if let Some(link) = self.links.find_mut(arrival.peer) {
                link.taken += 1;
            }
            self.deliver(arrival, room, Owner::Receive(op));
        }
        Ok(op)
    }

    #[inline(always)]
    fn begin_receive(&mut self, op: OpId, target: Target, state: State) {
        let earlier = self.operations.receive(op).replace(Receive { target, state });
        debug_assert!(earlier.is_none(), "the operation is new");
        // With nothing to drop, the receive is built in its place.
        std::mem::forget(earlier);
    }

    /// Finds memory of the message's exact length, or says why the target won't do.
    fn make_room(&self, target: Target, message: &mut Match) -> Result<Region, Fault> {
        let Match { delivery: Delivery { peer, tag, bytes, .. }, element, .. } = *message;
        let target = match target {
            Target::Spilling(into, shape) if bytes > into.len() => Target::Allocate(shape),
            Target::Spilling(into, shape) => Target::Into(into, shape),
            target => target,
        };
        let (Target::Into(_, shape) | Target::Allocate(shape)) = target else {
            return Ok(Region::EMPTY);
        };
        let refuse = |kind, what: std::fmt::Arguments<'_>| {
            self.membership.blame(peer, kind, format_args!("sent, with tag {tag}, {what}"))
        };
        let (kind, size) = (shape.kind, shape.size);
        if !element.matches(kind) {
            let is_namesake = element.to_string() == kind.to_string();
            let other = if is_namesake { " with other fields" } else { "" };
            return Err(refuse(
                ErrorKind::WrongType,
                format_args!("{element}, but the receive is for {kind}{other}"),
            ));
        }
        if bytes % size != 0 {
            let what =
                format_args!("{bytes} bytes, but the receive is for {kind} of {size} bytes each");
            return Err(refuse(ErrorKind::WrongType, what));
        }
        if let Target::Into(region, _) = target {
            let (count, room) = (bytes / size, region.len() / size);
            let what = format_args!("{count} elements of {kind}, but the buffer holds {room}");
            return if count <= room {
                Ok(region.part(0, bytes))
            } else {
                Err(refuse(ErrorKind::TooSmall, what))
            };
        }
        let limit = self.tuning.max_allocation;
        if bytes > limit {
            let what = format_args!(
                "{bytes} bytes, and a receive may allocate {limit}; \
                 receive into a buffer, or raise RANKWIRE_MAX_ALLOCATION"
            );
            return Err(refuse(ErrorKind::Limit, what));
        }
        match Block::zeroed(bytes, shape.align) {
            Some(block) => Ok(message.delivery.block.insert(Box::new(block)).region()),
            None => {
                Err(refuse(ErrorKind::Limit, format_args!("{bytes} bytes, more than memory holds")))
            }
        }
    }

    /// Gives a new message to whoever is waiting for it, and returns the memory to fill.
    #[inline(always)]
    pub(super) fn claim(
        &mut self,
        peer: Rank,
        envelope: &Envelope,
        order: u64,
    ) -> Option<(Region, Owner)> {
        if let Label::Step { .. } = envelope.label {
            return self.claim_for_step(peer, envelope);
        }
        let message = Match::of(peer, envelope, order);
        let op = self.posted.take(message.pattern())?;
        let receive = self.receive_of(op);
        let (room, op) = match receive.target.exact_fit(&message) {
            Some(room) => {
                receive.state = State::Matched(message, Fill::Filling);
                (room, op)
            }
            None => self.claim_with_checks(op, message)?,
        };
        Some((room, Owner::Receive(op)))
    }

    /// Tries `op` and then the later receives that accept the message, and fails those that it
    /// doesn't fit.
    #[inline(never)]
    fn claim_with_checks(&mut self, mut op: OpId, mut message: Match) -> Option<(Region, OpId)> {
        loop {
            let receive = self.receive_of(op);
            receive.state = State::Empty;
            let target = receive.target;
            match self.make_room(target, &mut message) {
                Ok(room) => {
                    self.receive_of(op).state = State::Matched(message, Fill::Filling);
                    return Some((room, op));
                }
                Err(fault) => self.part_ended(op, Err(fault)),
            }
            op = self.posted.take(message.pattern())?;
        }
    }

    /// Takes in a whole message: its payload, or the announcement of it.
    pub(super) fn on_arrival(&mut self, arrival: Arrival) {
        match self.claim(arrival.peer, &arrival.envelope, arrival.order) {
            Some((room, owner)) => self.deliver(arrival, room, owner),
            None => self.keep(arrival),
        }
    }

    /// Holds on to a message that nobody has claimed.
    pub(super) fn keep(&mut self, arrival: Arrival) {
        if let Label::Step { .. } = arrival.envelope.label {
            return self.keep_for_step(arrival);
        }
        let describe = || Match::of(arrival.peer, &arrival.envelope, arrival.order);
        let pattern = describe().pattern();
        while let Some(index) = self.probes.iter().position(|probe| probe.0.accepts(pattern)) {
            let (_, op) = self.probes.swap_remove(index);
            self.receive_of(op).state = State::Matched(describe(), Fill::Filling);
            self.receive_ended(op, Ok(()));
        }
        if self.is_open() && self.collectives.may_be_used(arrival.envelope.context) {
            self.unexpected.insert(pattern, arrival.order, arrival);
        } else {
            self.discard_unreceived(arrival);
        }
    }

    /// Lets go of the messages that wait in a freed communicator.
    pub fn discard_unreceived_in(&mut self, context: u64) {
        while let Some((key, _)) = self.unexpected.find(Pattern::new(context, None, None)) {
            let arrival = self.unexpected.remove(key);
            self.discard_unreceived(arrival);
        }
    }

    /// Moves a message into memory of its exact length, and tells the owner when it is there.
    pub fn deliver(&mut self, arrival: Arrival, mut into: Region, owner: Owner) {
        let Arrival { peer, order, payload, .. } = arrival;
        match payload {
            Payload::Eager(bytes) => {
                into.bytes_mut().copy_from_slice(&bytes);
                self.links.free_credits(peer, credit_cost(bytes.len()));
                self.transfer_ended(owner, Ok(()));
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
        if let Some(link) = self.links.find_mut(peer) {
            link.announced_here -= 1;
            link.deferred_messages.remove(order);
        }
    }

    #[inline(always)]
    pub(super) fn receive_ended(&mut self, op: OpId, result: Result<(), Fault>) {
        match (&mut self.receive_of(op).state, &result) {
            (State::Matched(_, Fill::Returning), _) => self.end_return(op, result.as_ref()),
            (State::Matched(_, fill), Ok(())) => {
                *fill = Fill::Full;
                self.operations.received += 1;
            }
            (state, _) => *state = State::Empty,
        }
        self.part_ended(op, result);
    }

    /// What the operation's receive or probe accepts, if it has yet to match.
    pub(super) fn pattern_of(&mut self, op: OpId) -> Option<Pattern> {
        match self.operations.receive(op).as_ref()?.state {
            State::Posted { key, .. } => Some(self.posted.pattern(key)),
            State::Probing { .. } => Some(self.probes.iter().find(|probe| probe.1 == op)?.0),
            _ => None,
        }
    }

    #[inline]
    fn receive_of(&mut self, op: OpId) -> &mut Receive {
        self.operations.receive(op).as_mut().expect("the operation is a receive")
    }
}
