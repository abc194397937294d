//! The frames of the priority lane.
//!
//! A frame is its length in two little-endian bytes, then a [`Frame`] in postcard's encoding. An
//! eager frame is followed by its payload. The bulk lane has no framing: it carries the granted
//! bytes in the order of the grants. Counters have 64 bits and never wrap.
//!
//! The commonest frame, a user's eager message, has a compact form that is quicker to write and
//! read: `| 0x7f | element: u8 | context: u32 | tag: u32 | len: u16 |`, used when its values fit.

mod remote;
mod signature;

use serde::{Deserialize, Serialize};

use crate::base::{CollectiveId, ElementType, ErrorKind, Tag};
pub use remote::Atomic;
pub(crate) use remote::{ChunkLabel, RemoteFrame, SMALL_ACCESS, WindowAddress, WindowId};
pub(crate) use signature::{Algorithm, Kind, Operator, Signature, digest};

/// Changes whenever a frame's layout or meaning does. Ranks compare it when they meet.
pub const WIRE_VERSION: u32 = 2;

/// What a peer did wrong.
pub(crate) type Violation = &'static str;

pub(crate) const PREFIX: usize = 2;
/// Starts the compact form. Postcard starts with a variant's index, which is far lower.
const COMPACT: u8 = 0x7f;
const COMPACT_LEN: usize = 12;
/// No frame is longer, without its prefix and payload.
pub(crate) const MAX_FRAME: usize = SMALL_ACCESS + 64;
/// The most messages in a batch, whose frame names each in four bytes.
pub(crate) const MAX_BATCH: usize = SMALL_ACCESS / 4;
/// The longest text in a frame.
const MAX_TEXT: usize = 960;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Frame<'a> {
    /// A message whose payload follows. It uses credits.
    Eager(Envelope),
    /// Ready to send: announces a message whose payload waits for a match. With a key, the receiver may read it itself.
    /// A deferred one may also be fetched ahead of its match, in a batch.
    Rts { envelope: Envelope, transfer: u64, key: Option<[u8; 16]>, is_deferred: bool },
    /// From now on, the first of these deferred transfers carries the payloads of them all.
    Batch { transfers: &'a [u8] },
    /// Names a composite type, ahead of the first frame that holds it.
    TypeName { element: ElementType, name: &'a str },
    /// Send this many more bytes of the transfer on the bulk lane.
    Grant { transfer: u64, bytes: u64 },
    /// The transfer was matched and needs no bulk lane: it was empty, or has been read.
    Fin { transfer: u64 },
    /// The transfer will never be matched.
    Decline { transfer: u64 },
    /// Since the last ack, these credits became free and these large bytes arrived.
    Ack { credits: u64, arrived: u64 },
    /// Small messages are leaving the sender's host: keep its bulk in flight short.
    LowLatency,
    /// Asks for an echo, and tells the round trip that earlier ones measured.
    Probe { round_trip_us: u32 },
    /// Answers a probe. `idle` says that no bulk of the answering rank could have delayed it.
    Echo { idle: bool },
    /// Means nothing, and shifts what follows.
    Padding(&'a [u8]),
    /// The sender waits for sends that the receiver has not fetched. Starts a query.
    Held { number: u64, evidence: Evidence },
    /// The sender waits for the receiver, and the query's origin waits for the sender.
    Query(Query),
    /// The sender has passed a limit, and will send no more users' messages.
    Flooded { cause: &'a str },
    /// No more envelopes follow. Asks for a farewell. Unless the sender has met a failure, it says
    /// how many of the receiver's messages its collectives took.
    Goodbye { steps_taken: Option<u64> },
    /// Everything before a goodbye has been read.
    Farewell,
    /// The sender has been waiting in this collective for a while, for one of `expects` messages.
    Stalled { collective: CollectiveId, signature: Signature, expects: u32 },
    /// The sender has finished this collective, and will send nothing more for it.
    Ended { collective: CollectiveId, signature: Option<Signature> },
    /// This collective has failed.
    Abort { collective: CollectiveId, kind: ErrorKind, peer: Option<u32>, cause: &'a str },
    /// An access to a window, or the answer to one.
    Remote(#[serde(borrow)] RemoteFrame<'a>),
    /// Asks for a pong.
    Ping,
    /// Everything before a ping has been read.
    Pong,
    /// This communicator is revoked: decline the sender's messages that wait in it.
    Recall { context: u64 },
    /// A panic has dropped the sender's communicator. It sends nothing more there, and joins no
    /// collective from `next` on.
    Poison { next: CollectiveId },
}

/// Follows the ranks that wait for each other, to find out whether held sends cause a deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Query {
    /// The two ends of the held sends.
    pub origin: u32,
    pub receiver: u32,
    /// Counts the origin's queries.
    pub number: u64,
    /// How many waiting messages the receiver has taken from the origin.
    pub taken: u64,
    /// How many receives it has ended, from any rank.
    pub received: u64,
    /// The weakest on the way so far.
    pub evidence: Evidence,
}

/// How sure it is that a rank does nothing but wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Evidence {
    Faint,
    Likely,
    Sure,
}

/// What a message is matched by, and its length in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub context: u64,
    pub len: u64,
    pub label: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Label {
    /// A user's message.
    Tagged { tag: Tag, element: ElementType },
    /// The `index`th message between these two ranks in a collective.
    Step { sequence: u64, index: u32, signature: Signature },
    /// Part of a large access to a window. It is always announced, and never matched.
    Chunk(ChunkLabel),
}

impl Label {
    #[inline(always)]
    pub fn element(&self) -> ElementType {
        match self {
            Self::Tagged { element, .. }
            | Self::Step { signature: Signature { element, .. }, .. } => *element,
            Self::Chunk(_) => ElementType::BYTES,
        }
    }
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
    fn from_compact_body(body: &[u8]) -> Option<Self> {
        let &[COMPACT, element, c0, c1, c2, c3, t0, t1, t2, t3, l0, l1] = body else { return None };
        let (tag, element) =
            (Tag::from_le_bytes([t0, t1, t2, t3]), ElementType::from_byte(element));
        Some(Self {
            context: u32::from_le_bytes([c0, c1, c2, c3]).into(),
            len: u16::from_le_bytes([l0, l1]).into(),
            label: Label::Tagged { tag, element },
        })
    }
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match if let Self::Eager(envelope) = self { envelope.to_compact() } else { None } {
            Some(bytes) => out.extend_from_slice(&bytes),
            None => self.append_in_full(out),
        }
    }

    fn append_in_full(self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX]);
        *out = postcard::to_extend(&self, std::mem::take(out)).expect("a vector takes any frame");
        let len = (out.len() - start - PREFIX) as u16;
        out[start..start + PREFIX].copy_from_slice(&len.to_le_bytes());
    }

    /// Reads a frame without its prefix.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        if let Some(envelope) = Envelope::from_compact_body(body) {
            return Some(Self::Eager(envelope));
        }
        match postcard::take_from_bytes(body) {
            Ok((frame, [])) => Some(frame),
            _ => None,
        }
    }
}

/// The length of the frame that starts these bytes, with its prefix, once that has arrived.
pub(crate) fn frame_len(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|prefix| PREFIX + usize::from(u16::from_le_bytes(*prefix)))
}

/// As much of a text as a frame can hold.
pub(crate) fn clip(text: &str) -> &str {
    let end = (0..=text.len().min(MAX_TEXT)).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
