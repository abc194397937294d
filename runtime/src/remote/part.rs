//! One rank's part of a window, with its element type erased.

use std::sync::{Arc, Mutex, PoisonError};

use super::frames::Atomic;
use crate::Element;
use crate::element::Plain;

/// Where a part's elements go when the engine lets go of them.
pub(super) type Home<T> = Arc<Mutex<Vec<T>>>;

pub(super) trait Part: Send {
    fn bytes(&mut self) -> &mut [u8];
    fn element_size(&self) -> usize;
}

pub(super) struct Elements<T> {
    pub elements: Vec<T>,
    pub home: Home<T>,
}

impl<T: Element> Part for Elements<T> {
    fn bytes(&mut self) -> &mut [u8] {
        plain::<T>().bytes_mut(&mut self.elements)
    }

    fn element_size(&self) -> usize {
        size_of::<T>()
    }
}

impl<T> Drop for Elements<T> {
    fn drop(&mut self) {
        let mut home = self.home.lock().unwrap_or_else(PoisonError::into_inner);
        *home = std::mem::take(&mut self.elements);
    }
}

/// Fails to compile unless any bytes that a peer writes are a valid `T`.
pub(super) fn plain<T: Element>() -> Plain<T> {
    const {
        assert!(size_of::<T>() > 0, "remote memory can't hold a type with no bytes");
        T::PLAIN.expect("remote memory holds only plain types: no padding, bool, char or enum")
    }
}

impl Atomic {
    /// Changes an element of four or eight bytes. Returns false for any other.
    pub(super) fn apply(self, element: &mut [u8]) -> bool {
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
