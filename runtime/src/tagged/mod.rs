//! Receiving: what happens when a message and a receive meet, whichever came first.
//!
//! A message leaves the queue only into memory that fits it. A receive that doesn't fit fails, and
//! one that is dropped gives its message back.

mod claims;
mod undoing;

use std::sync::Arc;

use crate::base::{Block, ErrorKind, Fault, Group, Rank, Region, Tag};
use crate::matching::{Pattern, Posted, Unexpected};
use crate::observe::Call;
use crate::request::{Delivery, Fill, Match, OpId, Owner, ReceiveState, Target};
use crate::transfer::{Arrival, Port, Unpackable};
use crate::wire::{Envelope, Label};

/// The receives and the messages that wait for each other.
#[derive(Default)]
pub(crate) struct Queues {
    posted: Posted<OpId>,
    /// Whether any that was posted since the queue was last empty has room for a large message.
    has_had_room: bool,
    probes: Vec<(Pattern, OpId)>,
    unexpected: Unexpected<Arrival>,
}

/// Users' receives and probes, at work on a port.
pub(crate) struct Receiver<'a> {
    pub queues: &'a mut Queues,
    pub port: &'a mut Port,
}

/// Which messages a receive accepts.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub group: &'a Arc<Group>,
    pub peer: Option<Rank>,
    pub tag: Option<Tag>,
}

impl Wanted<'_> {
    #[inline(always)]
    pub fn pattern(&self) -> Pattern {
        Pattern::new(self.group.context, self.peer, self.tag)
    }
}

/// Describes a user's message.
#[inline(always)]
fn describe(peer: Rank, envelope: &Envelope, order: u64) -> Match {
    let Label::Tagged { tag, element } = envelope.label else {
        unreachable!("collectives and windows match their own messages");
    };
    let (bytes, context) = (envelope.len as usize, envelope.context);
    Match { delivery: Delivery { peer, tag, bytes, order, block: None }, context, element }
}

#[inline(always)]
fn pattern_of(message: &Match) -> Pattern {
    Pattern::new(message.context, Some(message.delivery.peer), Some(message.delivery.tag))
}

impl Queues {
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Whether a large message might find its receive waiting.
    #[inline(always)]
    pub fn may_take_large(&self) -> bool {
        self.has_had_room && self.has_posted()
    }

    #[inline(always)]
    fn post(&mut self, pattern: Pattern, op: OpId, is_large: bool) -> u64 {
        self.has_had_room = is_large | self.may_take_large();
        self.posted.push(pattern, op)
    }

    /// What each unmatched receive accepts.
    pub fn receives(&self) -> impl Iterator<Item = (Pattern, OpId)> {
        self.posted.iter().map(|(pattern, &op)| (pattern, op))
    }

    pub fn probes(&self) -> impl Iterator<Item = (Pattern, OpId)> {
        self.probes.iter().copied()
    }

    pub fn unexpected(&self) -> impl Iterator<Item = &Arrival> {
        self.unexpected.values()
    }
}

impl Receiver<'_> {
    /// The earliest message that a receive would take, or why none can ever come.
    pub fn peek(&mut self, wanted: Wanted<'_>) -> Result<Option<Delivery>, Fault> {
        match self.queues.unexpected.find(wanted.pattern()) {
            Some((_, found)) => {
                Ok(Some(describe(found.peer, &found.envelope, found.order).delivery))
            }
            None => {
                self.port.operations.note_empty_probe();
                self.port.membership.silence(wanted.peer, Some(wanted.group)).map_or(Ok(None), Err)
            }
        }
    }

    /// The short way for a receive from one rank, while nothing is amiss or observed. Also returns
    /// whether a message was waiting.
    #[inline(always)]
    pub fn post(
        &mut self,
        pattern: Pattern,
        target: impl Fn() -> Target,
    ) -> (Option<Result<OpId, Fault>>, bool) {
        if self.port.membership.has_trouble() | self.port.observer.is_on() {
            return (None, false);
        }
        if !self.queues.unexpected.is_empty()
            && let Some(started) = self.receive_unexpected(pattern, target())
        {
            return (Some(started), true);
        }
        let is_large = target().is_large();
        let state =
            |op| ReceiveState::Posted { key: self.queues.post(pattern, op, is_large), group: None };
        (Some(Ok(self.port.operations.start_receive(target(), state))), false)
    }

    /// Starts a receive or a probe. If it is refused, it has taken nothing.
    pub fn receive(&mut self, wanted: Wanted<'_>, target: Target) -> Result<OpId, Fault> {
        self.port.observer.note_call(Call::Step);
        let pattern = wanted.pattern();
        if !self.queues.unexpected.is_empty()
            && let Some(started) = self.receive_unexpected(pattern, target)
        {
            return started;
        }
        if let Some(fault) = self.port.membership.silence(wanted.peer, Some(wanted.group)) {
            return Err(fault);
        }
        Ok(self.port.operations.start_receive(target, |op| {
            if let Target::Nowhere = target {
                self.queues.probes.push((pattern, op));
                return ReceiveState::Probing { group: wanted.group.clone() };
            }
            let group = wanted.peer.is_none().then(|| wanted.group.clone());
            ReceiveState::Posted { key: self.queues.post(pattern, op, target.is_large()), group }
        }))
    }

    /// Returns nothing if no message is waiting for the receive.
    #[inline(never)]
    fn receive_unexpected(
        &mut self,
        pattern: Pattern,
        target: Target,
    ) -> Option<Result<OpId, Fault>> {
        let (place, found) = self.queues.unexpected.find(pattern)?;
        let mut message = describe(found.peer, &found.envelope, found.order);
        let plain = target.plain_fit(message.element, message.delivery.bytes);
        let unpackable = found.unpackable();
        let room = match plain.map_or_else(|| self.make_room(target, &mut message, unpackable), Ok)
        {
            Ok(room) => room,
            Err(fault) => return Some(Err(fault)),
        };
        let op = self
            .port
            .operations
            .start_receive(target, |_| ReceiveState::Matched(message, Fill::Filling));
        if let Target::Nowhere = target {
            self.port.receive_ended(op, Ok(()));
        } else {
            let arrival = self.queues.unexpected.remove(place);
            self.port.deliver_late(arrival, room, op);
        }
        Some(Ok(op))
    }

    /// Finds memory of the message's exact length, or says why the target won't do.
    fn make_room(
        &self,
        target: Target,
        message: &mut Match,
        unpackable: Unpackable,
    ) -> Result<Region, Fault> {
        let Match { delivery: Delivery { peer, tag, bytes, .. }, element, .. } = *message;
        let target = match target {
            Target::Spilling(into, shape) if bytes > into.len() => Target::Allocate(shape),
            Target::Spilling(into, shape) => Target::Into(into, shape),
            Target::Staged { staged, shape, spills: true } if bytes > staged.len() => {
                Target::Allocate(shape)
            }
            target => target,
        };
        let (Target::Into(_, shape) | Target::Allocate(shape) | Target::Staged { shape, .. }) =
            target
        else {
            return Ok(Region::EMPTY);
        };
        let refuse = |kind, what: std::fmt::Arguments<'_>| {
            self.port.membership.blame(peer, kind, format_args!("sent, with tag {tag}, {what}"))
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
        let check_room = |room: usize| {
            let (count, room) = (bytes / size, room / size);
            let what = format_args!("{count} elements of {kind}, but the buffer holds {room}");
            if count <= room { Ok(()) } else { Err(refuse(ErrorKind::TooSmall, what)) }
        };
        match target {
            Target::Into(region, _) => {
                return check_room(region.len()).map(|()| region.part(0, bytes));
            }
            Target::Staged { staged, .. } if unpackable.suits(&staged) => {
                return check_room(staged.len()).map(|()| Region::EMPTY);
            }
            Target::Staged { staged, .. } => check_room(staged.len())?,
            _ => {}
        }
        let limit = self.port.tuning.max_allocation;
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

    /// Ends the earliest receive with a message that is here whole, if the two fit with nothing left
    /// to check. Returns whether they did.
    #[inline(always)]
    pub fn fill_first(&mut self, peer: Rank, envelope: &Envelope, payload: &[u8]) -> bool {
        let message = describe(peer, envelope, self.port.next_order());
        let (pattern, operations) = (pattern_of(&message), &mut self.port.operations);
        self.queues.posted.take_first_if(pattern, |&op| operations.fill(op, message, payload))
    }

    /// Gives a new message to the earliest receive that it fits, and returns the memory to fill.
    /// Fails the receives before that one which accept it.
    pub fn claim(
        &mut self,
        peer: Rank,
        envelope: &Envelope,
        order: u64,
        unpackable: Unpackable,
    ) -> Option<(Region, Owner)> {
        let mut message = describe(peer, envelope, order);
        loop {
            let op = self.queues.posted.take(pattern_of(&message))?;
            let receive = self.port.operations.receive_of(op);
            receive.state = ReceiveState::Empty;
            let target = receive.target;
            let plain = target.plain_fit(message.element, message.delivery.bytes);
            match plain.map_or_else(|| self.make_room(target, &mut message, unpackable), Ok) {
                Ok(room) => {
                    self.port.operations.receive_of(op).state =
                        ReceiveState::Matched(message, Fill::Filling);
                    return Some((room, Owner::Receive(op)));
                }
                Err(fault) => self.port.part_ended(op, Err(fault)),
            }
        }
    }

    /// Takes in a whole message: its payload, or the announcement of it.
    pub fn on_arrival(&mut self, arrival: Arrival) {
        match self.claim(arrival.peer, &arrival.envelope, arrival.order, arrival.unpackable()) {
            Some((room, owner)) => self.port.deliver(arrival, room, owner),
            None => self.keep(arrival),
        }
    }

    /// Holds on to a message that nobody has claimed.
    pub fn keep(&mut self, arrival: Arrival) {
        let found = || describe(arrival.peer, &arrival.envelope, arrival.order);
        let pattern = pattern_of(&found());
        while let Some(index) = self.queues.probes.iter().position(|probe| probe.0.accepts(pattern))
        {
            let (_, op) = self.queues.probes.swap_remove(index);
            self.port.operations.receive_of(op).state =
                ReceiveState::Matched(found(), Fill::Filling);
            self.port.receive_ended(op, Ok(()));
        }
        if self.port.membership.is_open()
            && self.port.membership.contexts.may_be_used(arrival.envelope.context)
        {
            self.queues.unexpected.insert(pattern, arrival.order, arrival);
        } else {
            self.port.discard_unreceived(arrival);
        }
    }

    /// Lets go of the messages that wait in a freed communicator.
    pub fn discard_unreceived_in(&mut self, context: u64) {
        while let Some((place, _)) = self.queues.unexpected.find(Pattern::new(context, None, None))
        {
            let arrival = self.queues.unexpected.remove(place);
            self.port.discard_unreceived(arrival);
        }
    }

    pub fn discard_all_unreceived(&mut self) {
        for arrival in std::mem::take(&mut self.queues.unexpected).into_values() {
            self.port.discard_unreceived(arrival);
        }
    }

    /// Lets go of all of the peer's messages there, so that none is received out of order.
    pub fn on_recall(&mut self, peer: Rank, context: u64) {
        while let Some((key, _)) =
            self.queues.unexpected.find(Pattern::new(context, Some(peer), None))
        {
            let arrival = self.queues.unexpected.remove(key);
            self.port.discard(arrival);
        }
    }

    /// What the operation's receive or probe accepts, if it has yet to match.
    pub fn pattern_awaited_by(&mut self, op: OpId) -> Option<Pattern> {
        match self.port.operations.receive(op).as_ref()?.state {
            ReceiveState::Posted { key, .. } => Some(self.queues.posted.pattern(key)),
            ReceiveState::Probing { .. } => {
                Some(self.queues.probes.iter().find(|probe| probe.1 == op)?.0)
            }
            _ => None,
        }
    }
}
