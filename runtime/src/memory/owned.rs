//! The owned buffers that operations take.
//!
//! The traits are sealed because the engine relies on something they can't state: moving one of
//! these leaves its elements in place, and forgetting it never frees them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::Buffer;
use crate::Element;

/// Owned elements that can be sent: `Vec<T>`, `Arc<[T]>`, `Bytes` or [`Buffer<T>`].
pub trait SendBuffer: Deref<Target = [Self::Element]> + Send + Sync + 'static + Sealed {
    /// What it holds.
    type Element: Element;
}

/// Owned elements that can be overwritten: `Vec<T>` or [`Buffer<T>`].
pub trait RecvBuffer: SendBuffer + DerefMut {}

pub trait Sealed {}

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
