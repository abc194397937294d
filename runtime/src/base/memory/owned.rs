//! The owned buffers that operations take.
//!
//! The traits are sealed because the engine relies on something they can't state: moving one of
//! these leaves its elements in place, and forgetting it never frees them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::{Buffer, Foreign};
use crate::base::Element;

/// Owned elements that can be sent: `Vec<T>`, `Arc<[T]>`, `Bytes`, [`Buffer<T>`] or [`Foreign<T>`].
pub trait SendBuffer: Deref<Target = [Self::Element]> + Send + Sync + 'static + Sealed {
    /// What it holds.
    type Element: Element;
}

/// Owned elements that can be overwritten: `Vec<T>`, [`Buffer<T>`] or [`Foreign<T>`].
pub trait RecvBuffer: SendBuffer + DerefMut {}

pub trait Sealed {
    const TRUNCATES: bool = false;
}

/// For the side that an operation doesn't have.
pub(crate) struct Nothing;

impl Deref for Nothing {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &[]
    }
}

impl DerefMut for Nothing {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut []
    }
}

impl Sealed for Nothing {}
impl SendBuffer for Nothing {
    type Element = u8;
}
impl RecvBuffer for Nothing {}

impl<T> Sealed for Vec<T> {}
impl<T: Element> SendBuffer for Vec<T> {
    type Element = T;
}
impl<T: Element> RecvBuffer for Vec<T> {}

impl<T> Sealed for Buffer<T> {}
impl<T: Element> SendBuffer for Buffer<T> {
    type Element = T;
}
impl<T: Element> RecvBuffer for Buffer<T> {}

impl<T> Sealed for Arc<[T]> {}
impl<T: Element> SendBuffer for Arc<[T]> {
    type Element = T;
}

impl Sealed for Bytes {}
impl SendBuffer for Bytes {
    type Element = u8;
}

impl<T> Sealed for Foreign<T> {}
impl<T: Element> SendBuffer for Foreign<T> {
    type Element = T;
}
impl<T: Element> RecvBuffer for Foreign<T> {}

/// A buffer of bytes that keeps the start of a message that is too long for it, and loses the rest.
/// The receive succeeds, and its status gives the whole message's length.
#[derive(Debug)]
pub struct Truncating<B>(pub B);

impl<B: RecvBuffer<Element = u8>> Sealed for Truncating<B> {
    const TRUNCATES: bool = true;
}
impl<B: RecvBuffer<Element = u8>> SendBuffer for Truncating<B> {
    type Element = u8;
}
impl<B: RecvBuffer<Element = u8>> RecvBuffer for Truncating<B> {}

impl<B: Deref<Target = [u8]>> Deref for Truncating<B> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<B: DerefMut<Target = [u8]>> DerefMut for Truncating<B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
