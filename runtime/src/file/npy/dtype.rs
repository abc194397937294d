//! The elements that NumPy has a name for.

use half::f16;
use num_complex::Complex;

use crate::base::Element;

/// An element of a `.npy` file: `bool`, an integer of up to 64 bits, `f16`, `f32`, `f64` or a complex
/// number. An array of them adds its own axes after the file's others.
pub trait Dtype: Element + Sealed {}

pub trait Sealed {
    /// NumPy's letter for the kind of number, and the bytes of one.
    const NUMBER: (char, usize);

    fn add_axes(_shape: &mut Vec<usize>) {}
}

macro_rules! numbers {
    ($($kind:literal: $($type:ty),*;)*) => {$($(
        impl Dtype for $type {}
        impl Sealed for $type {
            const NUMBER: (char, usize) = ($kind, size_of::<Self>());
        }
    )*)*};
}

numbers! {
    'b': bool;
    'i': i8, i16, i32, i64, isize;
    'u': u8, u16, u32, u64, usize;
    'f': f16, f32, f64;
    'c': Complex<f32>, Complex<f64>;
}

impl<T: Dtype, const N: usize> Dtype for [T; N] {}

impl<T: Dtype, const N: usize> Sealed for [T; N] {
    const NUMBER: (char, usize) = T::NUMBER;

    fn add_axes(shape: &mut Vec<usize>) {
        shape.push(N);
        T::add_axes(shape);
    }
}

const BYTE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// Such as `<f8`.
pub(super) fn name<T: Dtype>() -> String {
    let (kind, size) = T::NUMBER;
    format!("{}{kind}{size}", if size == 1 { '|' } else { BYTE_ORDER })
}

/// Whether a file's dtype is `T`'s, in any of its spellings.
pub(super) fn names<T: Dtype>(dtype: &str) -> bool {
    let (kind, size) = T::NUMBER;
    let order = |mark| matches!(mark, '|' | '=' | BYTE_ORDER) || (size == 1 && "<>".contains(mark));
    dtype.strip_prefix(order).unwrap_or(dtype) == format!("{kind}{size}")
}
