//! The arrays of the `ndarray` crate. Their elements travel in logical order, whatever their strides.
#![allow(unsafe_code)]

use ndarray::{ArcArray, Array, ArrayView, ArrayViewMut, Dimension};

use super::data::{Borrowed, Memory, Readable, RecvData, SendData, Writable, plain};
use super::run::Run;
use super::staged::{Space, Staged};
use crate::base::Element;

/// # Safety
/// They describe an array, which is left alone while its memory is used.
unsafe fn stage<T: Element>(first: *const T, shape: &[usize], strides: &[isize]) -> Staged {
    plain::<T>();
    let run = Run::of_axes(shape.iter().copied().zip(strides.iter().copied()), size_of::<T>());
    // SAFETY: the caller's promise.
    unsafe { Staged::new(first.expose_provenance(), run, Space::Host) }
}

macro_rules! readable {
    ($($type:ty),*) => {$(
        impl<T: Element, D: Dimension> Readable<T> for $type {
            fn memory(&self) -> Memory<&[T]> {
                // SAFETY: whoever asks a buffer for its memory leaves it alone while that is used.
                let staged = || unsafe { stage(self.as_ptr(), self.shape(), self.strides()) };
                self.as_slice().map_or_else(|| Memory::Staged(staged()), Memory::Slice)
            }
        }

        impl<T: Element, D: Dimension> SendData for $type {
            type Element = T;
        }
    )*};
}

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl<T: Element, D: Dimension> Writable<T> for $type {
            fn memory_mut(&mut self) -> Memory<&mut [T]> {
                if self.is_standard_layout() {
                    return Memory::Slice(self.as_slice_mut().expect("its layout is standard"));
                }
                // SAFETY: as above.
                Memory::Staged(unsafe { stage(self.as_mut_ptr(), self.shape(), self.strides()) })
            }
        }

        impl<T: Element, D: Dimension> RecvData for $type {}
    )*};
}

readable!(Array<T, D>, ArcArray<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>);
writable!(Array<T, D>, ArrayViewMut<'_, T, D>);

impl<T, D> Borrowed for ArrayView<'_, T, D> {}
impl<T, D> Borrowed for ArrayViewMut<'_, T, D> {}
