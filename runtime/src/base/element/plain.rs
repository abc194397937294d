//! Viewing elements as bytes, for the types where that is sound.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use bytemuck::Pod;

/// Proof that `T` has no padding and no invalid values.
#[derive(Debug)]
pub struct Plain<T>(PhantomData<fn(T) -> T>);

impl<T: Pod> Plain<T> {
    /// The value for [`Element::PLAIN`](super::Element::PLAIN).
    pub const PROOF: Option<Self> = Some(Self(PhantomData));
}

impl<T> Plain<T> {
    /// An array of plain elements is plain.
    pub(super) const fn array<const N: usize>(self) -> Plain<[T; N]> {
        Plain(PhantomData)
    }

    pub(crate) fn bytes(self, elements: &[T]) -> &[u8] {
        // SAFETY: `T` has no padding, so every byte is initialised.
        unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
    }

    pub(crate) fn bytes_mut(self, elements: &mut [T]) -> &mut [u8] {
        // SAFETY: as above, and any bytes written are a valid `T`.
        unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) }
    }
}
