//! The sizes of the queues and of the slots, from which the need for locked memory follows.

/// The requests in flight on one queue pair.
pub(super) const DEPTH: usize = 64;
/// A slot holds the largest small message with its envelope, and is whole packets at every MTU.
pub(super) const SLOT: usize = 8 << 10;
/// Four peers' full send queues. When these run out, the senders' NICs wait and try again.
pub(super) const RECEIVES: usize = 256;
pub(super) const SPARES: usize = 128;
/// All slots. With the queues, this leaves half of the usual 8 MiB of locked memory to users' buffers.
pub(super) const BYTES: usize = (RECEIVES + SPARES) * SLOT;
