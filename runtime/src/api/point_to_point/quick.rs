//! The short ways into the engine, for the commonest sends and receives.

use super::Filter;
use crate::api::{Communicator, Source, TagFilter};
use crate::base::{
    Element, ElementType, Fault, MAX_TAG, Memory, Rank, Region, SMALL, Shape, Staged, Tag,
};
use crate::engine::Engine;
use crate::matching::Pattern;
use crate::progress::Afterwards;
use crate::request::{OpId, Target};
use crate::wire::{Envelope, Label};

impl Communicator {
    /// Sends a small message of a built-in type, if nothing stands in its way. Otherwise it does
    /// nothing, and the full way finds out why.
    #[inline(always)]
    pub(super) fn send_small<T: Element>(&self, dest: Rank, tag: Tag, data: &[T]) -> bool {
        let plain = T::PLAIN.filter(|_| !T::TYPE.is_composite() && size_of_val(data) <= SMALL);
        plain.is_some_and(|plain| self.send_compact(dest, tag, T::TYPE, plain.bytes(data)))
    }

    /// The same for any memory of the host's.
    #[inline(always)]
    pub(super) fn send_if_small<T: Element>(
        &self,
        dest: Rank,
        tag: Tag,
        data: Memory<&[T]>,
    ) -> bool {
        match data {
            Memory::Slice(elements) => self.send_small(dest, tag, elements),
            Memory::Staged(staged) => {
                !T::TYPE.is_composite() && self.send_packed(dest, tag, T::TYPE, &staged)
            }
        }
    }

    #[inline(never)]
    fn send_packed(&self, dest: Rank, tag: Tag, element: ElementType, staged: &Staged) -> bool {
        if staged.len() > SMALL || staged.is_on_device() {
            return false;
        }
        let packed = &mut [0; SMALL][..staged.len()];
        staged.pack(packed).is_ok() && self.send_compact(dest, tag, element, packed)
    }

    #[inline(never)]
    fn send_compact(&self, dest: Rank, tag: Tag, element: ElementType, payload: &[u8]) -> bool {
        let (group, label) = (self.group(), Label::Tagged { tag, element });
        let frame =
            Envelope { context: group.context, len: payload.len() as u64, label }.to_compact();
        let (Some(&peer), Some(frame), ..=MAX_TAG) = (group.peers().get(dest), frame, tag) else {
            return false;
        };
        let send = |Engine { protocol, transports, .. }: &mut Engine| {
            let has_left_work = protocol.port.send_compact(transports, peer, &frame, payload);
            (has_left_work.is_some(), has_left_work == Some(true))
        };
        self.shared().enter(payload.len(), Afterwards::Returns, send)
    }

    /// Starts a receive into memory that is lent. Its arguments all fit in registers.
    #[inline(never)]
    pub(super) fn post_into(
        &self,
        source: Source,
        tag: TagFilter,
        into: Region,
        shape: &'static Shape,
        spills: bool,
    ) -> Result<OpId, Fault> {
        let target =
            move || if spills { Target::Spilling(into, shape) } else { Target::Into(into, shape) };
        if let (Source::Rank(rank), TagFilter::Tag(tag @ ..=MAX_TAG)) = (source, tag)
            && let Some(&peer) = self.group().peers().get(rank)
            && let pattern = Pattern::new(self.group().context, Some(peer), Some(tag))
            && let Some(started) = self.shared().enter(into.len(), Afterwards::Returns, |engine| {
                engine.protocol.receiver().post(pattern, target)
            })
        {
            return started;
        }
        self.post_in_full(Filter(source, tag), target(), into.len())
    }

    #[inline(never)]
    pub(super) fn post_in_full(
        &self,
        filter: Filter,
        target: Target,
        len: usize,
    ) -> Result<OpId, Fault> {
        self.shared().call_moving(len, |engine| self.post_receive(engine, filter, target))
    }
}
