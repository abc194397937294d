//! What the engine asks of anything that moves bytes between ranks.
//!
//! A transport gives each pair of ranks two lanes in each direction. Both are reliable, ordered
//! byte streams, and a full bulk lane never holds up the priority lane.
//!
//! - The **priority lane** carries envelopes, small payloads and control frames. The transport
//!   copies what it accepts, and always reads what arrives.
//! - The **bulk lane** carries large payloads from [`Source`]s straight into [`Sink`]s. The engine
//!   posts a sink before the peer is allowed to send the bytes that fill it, unless the transport
//!   [holds bulk](Profile::holds_bulk). The two ends may cut the stream at different places.
//!
//! Matching, credits, grants, batching and draining before exit are the engine's work. A transport
//! never blocks and reads no clock, and has a thread only for calls that would block. Its methods are called under the engine's lock,
//! from whichever thread is driving, and each does a bounded amount of work.
//!
//! A transport that panics, or that hands back another source or sink than it was given, aborts its
//! rank. One that never hands one back keeps that operation from ending.

mod loopback;
mod nic;
mod ports;
mod setup;
mod table;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::time::Instant;

#[doc(hidden)]
pub use crate::base::lasting;
use crate::base::{Foreign, Rank};
pub use crate::base::{Gapped, Sink, Source};
#[doc(hidden)]
pub use crate::wire::Atomic;
#[doc(hidden)]
pub use nic::{Access, Nic, Registrar};
pub use ports::{SAFE_SEGMENT, bind_within};
pub use setup::{JobKey, Setup};
pub(crate) use table::TransportTable;

/// The length of a [`Transport::board`].
#[doc(hidden)]
pub const BOARD_BYTES: usize = 1 << 20;

/// Moves bytes between this rank and its peers. Peers are named by their rank in the whole job.
pub trait Transport: Send {
    /// How the engine should use this transport. Read once, after the peers are added.
    fn profile(&self) -> Profile;

    /// What a peer needs in order to reach this rank.
    fn address(&self) -> Vec<u8>;

    /// Makes a peer known, given its [`address`](Self::address). Links open on first use, and the
    /// peer may send before it is added here: nothing is polled until all peers are.
    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()>;

    /// Appends to the priority lane and returns how many bytes were taken. After a short count, the
    /// transport calls [`Inbox::writable`] once it can take more. What it took leaves by the end of
    /// the next [`flush`](Self::flush), as far as the link allows.
    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize;

    /// Packs as much of a payload into the priority lane as it can with no copy in between.
    #[doc(hidden)]
    fn pack_priority(&mut self, _peer: Rank, _payload: &mut Gapped<'_>) {}

    /// Appends to the bulk lane. The source, never empty, comes back through [`Inbox::sent`].
    fn send_bulk(&mut self, peer: Rank, source: Source);

    /// Names the place for the next bytes of the peer's bulk lane. The sink, never empty, comes
    /// back full through [`Inbox::received`].
    fn recv_bulk(&mut self, peer: Rank, sink: Sink);

    /// Lets the peer [`read`](Self::read) a whole message, or refuses by returning that source.
    fn expose(&mut self, _peer: Rank, source: Source) -> Result<RemoteKey, Source> {
        Err(source)
    }

    /// Ends an exposure. Its source comes back through [`Inbox::sent`].
    fn withdraw(&mut self, _peer: Rank, _key: RemoteKey) {}

    /// Whether [`read`](Self::read) works towards this peer. If not, the bulk lane is used.
    fn can_read(&mut self, _peer: Rank) -> bool {
        false
    }

    /// Whether a message of this length is better read than sent on the bulk lane.
    fn should_read(&mut self, peer: Rank, _len: usize) -> bool {
        self.can_read(peer)
    }

    /// Fills the sink from `offset` within what the peer exposed, with no work by the peer. The
    /// sink comes back through [`Inbox::received`]. Called only if [`can_read`](Self::can_read).
    fn read(&mut self, _peer: Rank, _key: RemoteKey, _offset: u64, _sink: Sink) {
        unreachable!("a transport that can read must implement `read`");
    }

    /// Itself, if it also reads and writes peers' windows.
    #[doc(hidden)]
    fn nic(&mut self) -> Option<&mut dyn Nic> {
        None
    }

    /// Memory of this rank's that all of its peers here can copy from. Asked for once, when a
    /// collective first needs it.
    #[doc(hidden)]
    fn board(&mut self) -> Option<Foreign<u8>> {
        None
    }

    /// Whether it copies scattered data straight into and out of its own memory.
    #[doc(hidden)]
    fn packs(&self) -> bool {
        false
    }

    /// Copies from the peer's [`board`](Self::board). An error breaks the link.
    #[doc(hidden)]
    fn read_board(&mut self, _peer: Rank, _offset: usize, _into: &mut [u8]) -> io::Result<()> {
        Err(io::Error::other("it named shared memory that this link doesn't have"))
    }

    /// Starts the output that was queued, without looking for input. Follows every group of the
    /// calls above, and every [`poll`](Self::poll) that found something.
    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox);

    /// Takes in what has arrived, continues output and runs timers. Returns whether anything moved.
    /// Waiting callers spin on this, so its cost must not grow with idle peers.
    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool;

    /// How many packets have been sent to this peer again, on both lanes, or zero if the transport
    /// can't tell. Asked seldom, and never after the peer is fenced.
    fn retransmits(&self, _peer: Rank) -> u64 {
        0
    }

    /// Cuts a peer off for good. Every source and sink held for it comes back through the inbox,
    /// in whatever state, once neither the kernel nor the peer can touch it.
    fn fence(&mut self, peer: Rank);

    /// Becomes readable when there is work, from [`prepare_sleep`](Self::prepare_sleep) until the
    /// next poll. Always the same descriptor. Only simulated transports have none.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Says that polling stops. Returns when to poll again even if the descriptor stays silent:
    /// `now` if work is already waiting. It may be called again with no poll in between.
    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant>;
}

/// Where a transport reports what happened.
pub trait Inbox {
    /// The next bytes of the peer's priority lane, cut anywhere.
    fn priority(&mut self, peer: Rank, bytes: &[u8]);

    /// In the middle of a payload, the place where the next bytes of the priority lane belong. A
    /// transport may save a copy by filling it and calling [`Self::priority_filled`].
    fn priority_target(&mut self, _peer: Rank) -> Option<&mut [u8]> {
        None
    }

    /// The same where that place has gaps.
    #[doc(hidden)]
    fn gapped_target(&mut self, _peer: Rank) -> Option<Gapped<'_>> {
        None
    }

    /// The first `count` bytes of the last [`Self::priority_target`] were filled.
    fn priority_filled(&mut self, _peer: Rank, _count: usize) {}

    /// Whether the caller has what it waits for. A poll may then leave further bytes for the next,
    /// when their receives are likelier to be posted.
    fn has_enough(&self) -> bool {
        false
    }

    /// Asks for a few bytes that mean nothing to be sent on the priority lane, as a loss probe.
    fn pad(&mut self, _peer: Rank) {}

    /// Packets to this peer have been lost. For a while both ranks then poll on time, and keep
    /// switches' queues short.
    fn lost(&mut self, _peer: Rank) {}

    /// Whether this rank or a peer has lately reported that.
    fn expects_loss(&self) -> bool {
        false
    }

    /// The priority lane can take more.
    fn writable(&mut self, peer: Rank);

    /// The transport no longer needs this source.
    fn sent(&mut self, peer: Rank, source: Source);

    /// This sink is full, or its peer was fenced.
    fn received(&mut self, peer: Rank, sink: Sink);

    /// An access that a [`Nic`] was given is done, or its owner was fenced.
    #[doc(hidden)]
    fn accessed(&mut self, _number: usize, _access: Access) {}

    /// The link is broken or can't be made. Comes once, after all that did arrive on the priority
    /// lane. The transport keeps the peer's sources and sinks until it is fenced.
    fn failed(&mut self, peer: Rank, cause: io::Error);
}

/// Names exposed memory to the peer that may read it. Its meaning is the transport's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub [u8; 16]);

/// A transport's character. Start from [`Profile::new`] and change what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The name that users know it by.
    pub name: &'static str,
    /// The largest payload that travels with its envelope.
    pub eager_limit: usize,
    /// A burst of small sends is gathered up to this many bytes. Zero sends each at once.
    pub batch: usize,
    /// Whether bulk can fill a queue that the priority lane shares. If so, the window follows the
    /// measured rate and delay. If not, it is always `max_window`.
    pub paced: bool,
    /// The most bulk bytes that may be on their way to this rank.
    pub max_window: usize,
    /// The largest source or sink of the bulk lane, and the largest remote read.
    pub max_piece: usize,
    /// Whether it only copies within one host's memory, where a send costs no system call and
    /// nothing moves while the ranks compute.
    pub is_memory: bool,
    /// Whether bulk that arrives before its sink waits for it. Medium messages then need no grant.
    pub holds_bulk: bool,
    /// Whether the kernel delivers and acknowledges by itself. While a program computes between short
    /// exchanges, polls may then pause for some milliseconds.
    pub runs_in_kernel: bool,
    /// Where all peers' priority lanes arrive in one buffer that drops what doesn't fit, the payload
    /// that it holds. Large eager messages are then kept within that, as bulk is within `max_window`.
    pub shared_buffer: Option<usize>,
}

impl Profile {
    /// Values that suit a socket on Ethernet.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            eager_limit: 64 << 10,
            batch: 16 << 10,
            paced: true,
            max_window: 64 << 20,
            max_piece: 4 << 20,
            is_memory: false,
            holds_bulk: false,
            runs_in_kernel: false,
            shared_buffer: None,
        }
    }
}
