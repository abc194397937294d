//! The frames of the priority lane.
//!
//! A frame is its length in two little-endian bytes, then a [`Frame`] in postcard's encoding. An
//! eager frame is followed by its payload. The bulk lane has no framing: it carries the granted
//! bytes in the order of the grants. Counters have 64 bits and never wrap.
//! The commonest frames also have [`compact`] forms.

mod compact;
mod remote;
mod signature;

use serde::{Deserialize, Serialize};

use crate::base::{CollectiveId, ElementType, ErrorKind, Tag};
pub(crate) use compact::Compact;
pub use remote::Atomic;
pub(crate) use remote::{
    Change, ChunkLabel, RemoteFrame, SMALL_ACCESS, Update, WindowAddress, WindowId,
};
pub(crate) use signature::{Algorithm, Kind, Operator, Signature, digest};

/// Changes whenever a frame's layout or meaning does. Ranks compare it when they meet.
pub const WIRE_VERSION: u32 = 4;

/// What a peer did wrong.
pub(crate) type Violation = &'static str;

pub(crate) const PREFIX: usize = 2;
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
    /// Since the last ack, these credits became free, and these large bytes arrived: those in the
    /// sender's window, and the eager ones that it keeps outside that.
    Ack { credits: u64, arrived: u64, eager: u64 },
    /// Small messages are leaving the sender's host: keep its bulk in flight short.
    LowLatency,
    /// Asks for an echo, and tells the round trip that earlier ones measured.
    Probe { round_trip_us: u32 },
    /// Answers a probe. `idle` says that no bulk of the answering rank could have delayed it.
    Echo { idle: bool },
    /// Means nothing. It shifts what follows, or shows the kernel a loss before it.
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
    /// Like `Rts`, for a collective's message that the receiver copies from the sender's board.
    OnBoard { envelope: Envelope, transfer: u64, offset: u32 },
    /// A message whose payload is next on the bulk lane, with no grant. It uses credits.
    Push(Envelope),
    /// The sender shares this host's NIC, moves bulk through it, and wants to hear of small messages.
    Streaming,
    /// The sender's packets to the receiver are being lost.
    Lossy,
    /// Where the next announced message lies on its sender's device.
    Export { handle: &'a [u8], offset: u64 },
    /// The rest of this transfer will be zeros, because its device has failed.
    Spoiled { transfer: u64 },
    /// The receiver has read that.
    SpoilKnown { transfer: u64 },
    /// For a while, this much more than an even share of the sender's buffer may be sent to it eagerly.
    Room { bytes: u32 },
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

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        let Self::Eager(envelope) = self else { return self.append_in_full(out) };
        if let Some(bytes) = envelope.to_compact() {
            out.extend_from_slice(&bytes);
        } else if envelope.append_as_step(out).is_none() {
            self.append_in_full(out);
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
        if let Some(envelope) =
            Envelope::from_compact_body(body).or_else(|| Envelope::from_step(body))
        {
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
