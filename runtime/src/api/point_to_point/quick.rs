//! The short ways into the engine, for the commonest sends and receives.

use crate::api::Communicator;
use crate::base::{Element, ElementType, Fault, MAX_TAG, Rank, Region, SMALL, Tag};
use crate::engine::Engine;
use crate::request::{OpId, Target};
use crate::tagged::Wanted;
use crate::wire::{Envelope, Label};

impl Communicator {
    /// Sends a small message of a built-in type, if nothing stands in its way. Otherwise it does
    /// nothing, and the full way finds out why.
    #[inline(always)]
    pub(super) fn send_small<T: Element>(&self, dest: Rank, tag: Tag, data: &[T]) -> bool {
        let plain = T::PLAIN.filter(|_| !T::TYPE.is_composite() && size_of_val(data) <= SMALL);
        plain.is_some_and(|plain| self.send_compact(dest, tag, T::TYPE, plain.bytes(data)))
    }

    #[inline(never)]
    fn send_compact(&self, dest: Rank, tag: Tag, element: ElementType, payload: &[u8]) -> bool {
        let (group, label) = (self.group(), Label::Tagged { tag, element });
        let frame =
            Envelope { context: group.context, len: payload.len() as u64, label }.to_compact();
        let (Some(&peer), Some(frame), ..=MAX_TAG) = (group.peers().get(dest), frame, tag) else {
            return false;
        };
        let quickly = |Engine { protocol, transports, .. }: &mut Engine| {
            Some((true, protocol.port.send_compact(transports, peer, &frame, payload)?))
        };
        self.shared().call_quickly(payload.len(), quickly, |_| false)
    }

    /// Starts a receive into memory that is lent.
    #[inline(always)]
    pub(super) fn post_into(
        &self,
        wanted: Result<Wanted<'_>, Fault>,
        into: Region,
        target: Target,
    ) -> Result<OpId, Fault> {
        let wanted = wanted?;
        let quickly = |engine: &mut Engine| {
            wanted.peer?;
            Some((Ok(engine.protocol.receiver().post(wanted.pattern(), target)?), false))
        };
        self.shared().call_quickly(into.len(), quickly, |engine| {
            engine.protocol.port.membership.check_open()?;
            engine.protocol.receiver().receive(wanted, target)
        })
    }
}
