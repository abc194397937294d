//! Forms of the eager frame that are quicker to write and read, used when its values fit them.
//!
//! A user's message is `| 0x7f | element: u8 | context: u32 | tag: u32 | len: u16 |`, and a
//! collective's is a [`Step`]. Postcard starts with a variant's index, which is far below both marks.

use bytemuck::{Pod, Zeroable};

use super::{Envelope, Kind, Label, Operator, PREFIX, Signature};
use crate::base::{ElementType, Tag};

const COMPACT: u8 = 0x7f;
const COMPACT_LEN: usize = 12;
const STEP: u8 = 0x7e;

/// Little-endian. An optional value is one more than itself, or zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    mark: u8,
    kind: u8,
    operator: u8,
    element: u8,
    index: u16,
    len: u16,
    context: u32,
    sequence: u32,
    root: u32,
    bytes: u32,
    digest: u32,
}

/// An eager frame in its compact form, with its prefix.
pub(crate) type Compact = [u8; PREFIX + COMPACT_LEN];

impl Envelope {
    /// A user's eager frame in its compact form, if its values fit that.
    #[inline(always)]
    pub fn to_compact(self) -> Option<Compact> {
        let Label::Tagged { tag, element } = self.label else { return None };
        let mut frame: Compact =
            [COMPACT_LEN as u8, 0, COMPACT, element.to_byte()?, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        frame[4..8].copy_from_slice(&u32::try_from(self.context).ok()?.to_le_bytes());
        frame[8..12].copy_from_slice(&tag.to_le_bytes());
        frame[12..].copy_from_slice(&u16::try_from(self.len).ok()?.to_le_bytes());
        Some(frame)
    }

    /// Reads an eager frame in its compact form off the front, and returns what follows it.
    #[inline(always)]
    pub fn from_compact(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let ([l0, l1, body @ ..], rest) = bytes.split_first_chunk::<{ PREFIX + COMPACT_LEN }>()?;
        let is_compact = usize::from(u16::from_le_bytes([*l0, *l1])) == COMPACT_LEN;
        Self::from_compact_body(body).filter(|_| is_compact).map(|envelope| (envelope, rest))
    }

    #[inline(always)]
    pub(super) fn from_compact_body(body: &[u8]) -> Option<Self> {
        let &[COMPACT, element, c0, c1, c2, c3, t0, t1, t2, t3, l0, l1] = body else { return None };
        let (tag, element) =
            (Tag::from_le_bytes([t0, t1, t2, t3]), ElementType::from_byte(element));
        Some(Self {
            context: u32::from_le_bytes([c0, c1, c2, c3]).into(),
            len: u16::from_le_bytes([l0, l1]).into(),
            label: Label::Tagged { tag, element },
        })
    }

    /// Appends a collective's eager frame, with its prefix, if its values fit a [`Step`].
    #[inline]
    pub(super) fn append_as_step(&self, out: &mut Vec<u8>) -> Option<()> {
        let Label::Step { sequence, index, signature } = self.label else { return None };
        let Signature { forced: None, is_retry: false, .. } = signature else { return None };
        let word = |value: u64| u32::try_from(value).ok().map(u32::to_le);
        let step = Step {
            mark: STEP,
            kind: signature.kind as u8,
            operator: signature.operator.map_or(0, |operator| operator as u8 + 1),
            element: signature.element.to_byte()?,
            index: u16::try_from(index).ok()?.to_le(),
            len: u16::try_from(self.len).ok()?.to_le(),
            context: word(self.context)?,
            sequence: word(sequence)?,
            root: word(signature.root.map_or(0, |root| u64::from(root) + 1))?,
            bytes: word(signature.bytes.map_or(0, |bytes| bytes.saturating_add(1)))?,
            digest: signature.digest.to_le(),
        };
        out.extend_from_slice(&(size_of::<Step>() as u16).to_le_bytes());
        out.extend_from_slice(bytemuck::bytes_of(&step));
        Some(())
    }

    #[inline]
    pub(super) fn from_step(body: &[u8]) -> Option<Self> {
        let step =
            bytemuck::try_pod_read_unaligned(body).ok().filter(|it: &Step| it.mark == STEP)?;
        let operator = match step.operator.checked_sub(1) {
            Some(number) => Some(Operator::from_repr(number)?),
            None => None,
        };
        let signature = Signature {
            kind: Kind::from_repr(step.kind)?,
            root: u32::from_le(step.root).checked_sub(1),
            element: ElementType::from_byte(step.element),
            operator,
            bytes: u64::from(u32::from_le(step.bytes)).checked_sub(1),
            digest: u32::from_le(step.digest),
            forced: None,
            is_retry: false,
        };
        let (sequence, index) =
            (u32::from_le(step.sequence).into(), u16::from_le(step.index).into());
        Some(Self {
            context: u32::from_le(step.context).into(),
            len: u16::from_le(step.len).into(),
            label: Label::Step { sequence, index, signature },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Algorithm, Frame, frame_len};

    #[test]
    fn an_eager_frame_reads_back_on_both_sides_of_each_limit_of_the_compact_form() {
        let composite = ElementType::named("Pair", 16, &[]);
        for (context, len, element, is_compact) in [
            (u64::from(u32::MAX), 65_535, ElementType::VALUE, true),
            (1 << 32, 0, ElementType::BYTES, false),
            (0, 65_536, ElementType::BYTES, false),
            (0, 16, composite, false),
        ] {
            let label = Label::Tagged { tag: crate::MAX_TAG, element };
            let (frame, mut bytes) = (Frame::Eager(Envelope { context, len, label }), Vec::new());
            frame.append_to(&mut bytes);
            assert_eq!(frame_len(&bytes), Some(bytes.len()));
            assert_eq!(Frame::parse(&bytes[PREFIX..]), Some(frame));
            assert_eq!(bytes[PREFIX] == COMPACT, is_compact);
        }
    }

    #[test]
    fn a_step_reads_back_on_both_sides_of_each_limit_of_its_form() {
        let plain = Signature::new(Kind::SubGrid, ElementType::VALUE, u64::from(u32::MAX) - 1);
        let operator = Some(Operator::CommutativeCustom);
        for (sequence, index, signature, is_compact) in [
            (u64::from(u32::MAX), 65_535, Signature { root: Some(0), operator, ..plain }, true),
            (0, 0, Signature { bytes: None, digest: u32::MAX, ..plain }, true),
            (1 << 32, 0, plain, false),
            (0, 65_536, plain, false),
            (0, 0, Signature { bytes: Some(u32::MAX.into()), ..plain }, false),
            (0, 0, Signature { root: Some(u32::MAX), ..plain }, false),
            (0, 0, Signature { forced: Some(Algorithm::Ring), ..plain }, false),
            (0, 0, Signature { is_retry: true, ..plain }, false),
        ] {
            let label = Label::Step { sequence, index, signature };
            let (frame, mut bytes) = (Frame::Eager(Envelope { context: 7, len: 8, label }), vec![]);
            frame.append_to(&mut bytes);
            assert_eq!(frame_len(&bytes), Some(bytes.len()));
            assert_eq!(Frame::parse(&bytes[PREFIX..]), Some(frame));
            assert_eq!(bytes[PREFIX] == STEP, is_compact);
        }
    }
}
