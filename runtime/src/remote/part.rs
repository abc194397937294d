//! One rank's part of a window, with its element type erased.

use std::sync::{Arc, Mutex, PoisonError};

use crate::base::{Element, Plain, RecvBuffer};
use crate::wire::Atomic;

/// Where a part's buffer goes when the engine lets go of it. Its registration goes along, so that
/// whoever takes the buffer ends that first, and outside the engine's lock.
pub(crate) type Home<B> = Arc<Mutex<Option<(Registration, B)>>>;

/// Keeps a part within reach of the NIC.
type Registration = Option<Box<dyn Send>>;

pub(crate) trait Part: Send {
    fn bytes(&mut self) -> &mut [u8];
    fn element_size(&self) -> usize;
    /// Gives the buffer back without freeing it, which could run users' code.
    fn send_home(&mut self);
}

pub(crate) struct Elements<B: RecvBuffer> {
    pub registration: Registration,
    pub buffer: Option<B>,
    pub home: Home<B>,
}

impl<B: RecvBuffer> Part for Elements<B> {
    fn bytes(&mut self) -> &mut [u8] {
        plain::<B::Element>().bytes_mut(self.buffer.as_deref_mut().unwrap_or_default())
    }

    fn element_size(&self) -> usize {
        size_of::<B::Element>()
    }

    fn send_home(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            *self.home.lock().unwrap_or_else(PoisonError::into_inner) =
                Some((self.registration.take(), buffer));
        }
    }
}

impl<B: RecvBuffer> Drop for Elements<B> {
    fn drop(&mut self) {
        self.send_home();
    }
}

/// Fails to compile unless any bytes that a peer writes are a valid `T`.
pub(crate) fn plain<T: Element>() -> Plain<T> {
    const {
        assert!(size_of::<T>() > 0, "remote memory can't hold a type with no bytes");
        T::PLAIN.expect("remote memory holds only plain types: no padding, bool, char or enum")
    }
}

impl Atomic {
    /// Changes an element of four or eight bytes. Returns false for any other.
    pub(crate) fn apply(self, element: &mut [u8]) -> bool {
        macro_rules! apply_as {
            ($word:ty) => {
                if let Ok(old) = (*element).try_into().map(<$word>::from_ne_bytes) {
                    let new = match self {
                        Self::Add(term) => old.wrapping_add(term as $word),
                        Self::CompareSwap { expected, new } if old == expected as $word => {
                            new as $word
                        }
                        Self::CompareSwap { .. } => old,
                    };
                    element.copy_from_slice(&new.to_ne_bytes());
                    return true;
                }
            };
        }
        apply_as!(u64);
        apply_as!(u32);
        false
    }
}
