//! The short ways into the engine, for the commonest sends and receives.

use super::{Filter, To};
use crate::api::staging::LONGEST_PACKED;
use crate::api::{Communicator, Source, TagFilter};
use crate::base::{
    Element, ElementType, Fault, MAX_TAG, Memory, Rank, Region, SMALL, SendData, Shape, Staged, Tag,
};
use crate::engine::Engine;
use crate::matching::Pattern;
use crate::progress::Afterwards;
use crate::request::{OpId, Target};
use crate::transfer::Mode;
use crate::wire::{Envelope, Label};

impl Communicator {
    /// Sends a small message of a built-in type, if nothing stands in its way. Otherwise it does
    /// nothing, and the full way finds out why.
    #[inline(always)]
    pub(super) fn send_small<T: Element>(&self, dest: Rank, tag: Tag, data: &[T]) -> bool {
        let plain = T::PLAIN.filter(|_| !T::TYPE.is_composite() && size_of_val(data) <= SMALL);
        plain.is_some_and(|plain| self.send_compact(dest, tag, T::TYPE, plain.bytes(data)))
    }

    /// The same for any memory of the host's. One with gaps may be longer, if it goes eagerly.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_at_once<T: Element>(
        &self,
        dest: Rank,
        tag: Tag,
        data: &impl SendData<Element = T>,
    ) -> bool {
        match data.memory() {
            Memory::Slice(elements) => self.send_small(dest, tag, elements),
            Memory::Staged(staged) => {
                !T::TYPE.is_composite() && self.send_packed(dest, tag, T::TYPE, &staged)
            }
        }
    }

    #[inline(never)]
    fn send_packed(&self, dest: Rank, tag: Tag, element: ElementType, staged: &Staged) -> bool {
        match staged.len() {
            _ if staged.is_on_device() => false,
            ..=SMALL => staged.with_packed(0, |bytes| self.send_compact(dest, tag, element, bytes)),
            len if len > LONGEST_PACKED => false,
            _ => self.send_in_pieces(To(dest, tag, element), staged),
        }
    }

    /// Within a host, the receiver unpacks each piece while the next is packed.
    fn send_in_pieces(&self, to: To, staged: &Staged) -> bool {
        let send = |engine: &mut Engine, loan| {
            Ok(engine.send_eager(&self.outgoing(to, Mode::Standard, Region::EMPTY, Some(loan))?))
        };
        self.lend_staged_briefly(staged, send).unwrap_or(false)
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
