//! Everything that operations take, whether or not it is one slice of host memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::owned::Sealed;
use super::run::Run;
use super::staged::{Space, Staged};
use super::{RecvBuffer, SendBuffer};
use crate::base::{Element, Plain};

/// Elements that can be sent: any [`SendBuffer`], `Box<[T]>`, `Arc<Vec<T>>`, an array, a
/// [`Strided`](crate::Strided) view, a [`DeviceBuffer`](crate::DeviceBuffer), or with the feature
/// `ndarray` its arrays. A [`Scope`](crate::Scope) also takes slices and array views.
pub trait SendData: Readable<Self::Element> + Send + Sync {
    /// What it holds.
    type Element: Element;
}

/// The [`SendData`] that can be overwritten.
pub trait RecvData: SendData + Writable<Self::Element> {}

pub enum Memory<S> {
    Slice(S),
    Staged(Staged),
}

pub trait Readable<T> {
    /// Whether the elements may be used while it moves. A `Box` forbids that as an array does.
    const STAYS: bool = true;
    /// Whether it stays, and is always a slice.
    const IS_SLICE: bool = false;
    /// Whether it keeps the start of a message that is too long.
    const TRUNCATES: bool = false;

    fn memory(&self) -> Memory<&[T]>;

    #[inline]
    fn element_count(&self) -> usize {
        match self.memory() {
            Memory::Slice(slice) => slice.len(),
            Memory::Staged(staged) => staged.len() / size_of::<T>(),
        }
    }
}

pub trait Writable<T> {
    fn memory_mut(&mut self) -> Memory<&mut [T]>;
}

/// Fails to compile unless `T` can be copied as bytes.
pub(super) fn plain<T: Element>() -> Plain<T> {
    const {
        assert!(size_of::<T>() > 0, "a type with no bytes can't be sent");
        T::PLAIN.expect("this takes only plain types: no padding, bool, char or enum")
    }
}

impl<T: Element> Memory<&[T]> {
    /// Only for reading.
    pub(crate) fn into_staged(self) -> Staged {
        match self {
            Self::Slice(slice) => stage(plain().bytes(slice)),
            Self::Staged(staged) => staged,
        }
    }
}

impl<T: Element> Memory<&mut [T]> {
    pub(crate) fn into_staged(self) -> Staged {
        match self {
            Self::Slice(slice) => stage(std::ptr::from_mut(plain().bytes_mut(slice))),
            Self::Staged(staged) => staged,
        }
    }
}

fn stage(bytes: *const [u8]) -> Staged {
    // SAFETY: whoever asks a buffer for its memory leaves the buffer alone while that is used.
    unsafe { Staged::new(bytes.expose_provenance(), Run::bytes(0, bytes.len()), Space::Host) }
}

impl<B: SendBuffer> Readable<B::Element> for B {
    const IS_SLICE: bool = true;
    const TRUNCATES: bool = <B as Sealed>::TRUNCATES;

    #[inline(always)]
    fn memory(&self) -> Memory<&[B::Element]> {
        Memory::Slice(self)
    }
}

impl<B: SendBuffer> SendData for B {
    type Element = B::Element;
}

impl<B: RecvBuffer> Writable<B::Element> for B {
    #[inline(always)]
    fn memory_mut(&mut self) -> Memory<&mut [B::Element]> {
        Memory::Slice(self)
    }
}

impl<B: RecvBuffer> RecvData for B {}

macro_rules! slices {
    ($($type:ty, $(const $len:ident,)? stays: $stays:literal $(, $writable:ident)?;)*) => {$(
        slices!(@read [$(const $len: usize)?] $type, $stays);
        slices!(@write [$(const $len: usize)?] $type $(, $writable)?);
    )*};
    (@read [$($generic:tt)*] $type:ty, $stays:literal) => {
        impl<T: Element, $($generic)*> Readable<T> for $type {
            const STAYS: bool = $stays;

            #[inline]
            fn memory(&self) -> Memory<&[T]> {
                Memory::Slice(&self[..])
            }
        }

        impl<T: Element, $($generic)*> SendData for $type {
            type Element = T;
        }
    };
    (@write [$($generic:tt)*] $type:ty) => {};
    (@write [$($generic:tt)*] $type:ty, writable) => {
        impl<T: Element, $($generic)*> Writable<T> for $type {
            #[inline]
            fn memory_mut(&mut self) -> Memory<&mut [T]> {
                Memory::Slice(&mut self[..])
            }
        }

        impl<T: Element, $($generic)*> RecvData for $type {}
    };
}

slices! {
    Arc<Vec<T>>, stays: true;
    [T], stays: false, writable;
    &[T], stays: true;
    &mut [T], stays: false, writable;
    Box<[T]>, stays: false, writable;
    [T; N], const N, stays: false, writable;
}

/// The [`SendData`] that only borrows its elements, which therefore outlive it.
pub trait Borrowed {}

impl<T> Borrowed for &[T] {}
impl<T> Borrowed for &mut [T] {}
