//! How a rank stops watching a ring, or sleeps, without missing anything.
//!
//! A rank polls only the links that were busy lately. Before it stops polling one, it raises a
//! [`Flag`] there and looks once more. A peer that then changes the ring finds the flag, and rings
//! the rank's [`Doorbell`], one page for all of its peers. Only if the doorbell says that its owner
//! is asleep does the peer make a system call.
//!
//! No peer's wake-up depends on another peer, so one that stops or dies midway holds up nobody.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::memory::{Memory, WORD};

/// The offset of a word that says "ring my doorbell when you change this ring".
#[derive(Clone, Copy)]
pub(super) struct Flag(pub usize);

impl Flag {
    /// Either the caller's next look at the ring sees a change, or the peer that changes it sees the flag.
    pub fn raise<M: Memory>(self, memory: &M) {
        memory.swap(self.0, 1, Relaxed);
        M::fence(SeqCst);
    }

    /// Follows a change to the ring. Returns whether the doorbell must be rung.
    #[inline]
    pub fn take<M: Memory>(self, memory: &M) -> bool {
        M::fence(SeqCst);
        memory.load(self.0, Relaxed) != 0 && memory.swap(self.0, 0, Relaxed) != 0
    }
}

/// A summary word, then a word of 64 slots for each of the summary's low 63 bits.
pub(super) struct Doorbell<M>(pub M);

/// One slot for each peer.
pub(super) const SLOTS: usize = 63 * 64;
pub(super) const DOORBELL_BYTES: usize = 64 * WORD;

const SUMMARY: usize = 0;
const ASLEEP: u64 = 1 << 63;

impl<M: Memory> Doorbell<M> {
    /// A peer's call. Returns whether the owner sleeps, and must be woken through the kernel.
    pub fn ring(&self, slot: usize) -> bool {
        let group = slot / 64;
        self.0.fetch_or((1 + group) * WORD, 1 << (slot % 64), Release);
        self.0.fetch_or(SUMMARY, 1 << group, AcqRel) & ASLEEP != 0
    }

    /// Whether the owner sleeps. Only a hint, since it may change at once.
    pub fn is_asleep(&self) -> bool {
        self.0.load(SUMMARY, Relaxed) & ASLEEP != 0
    }

    /// The owner's call before it sleeps. Returns false if somebody has rung already.
    pub fn sleep(&self) -> bool {
        self.0.fetch_or(SUMMARY, ASLEEP, Relaxed) & !ASLEEP == 0
    }

    /// The owner's call when it polls. Marks it as awake, and names the slots that rang.
    #[inline]
    pub fn answer(&self, mut rang: impl FnMut(usize)) {
        if self.0.load(SUMMARY, Relaxed) != 0 {
            for group in ones(self.0.swap(SUMMARY, 0, Acquire) & !ASLEEP) {
                let slots = self.0.swap((1 + group) * WORD, 0, Acquire);
                ones(slots).for_each(|slot| rang(group * 64 + slot));
            }
        }
    }
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
