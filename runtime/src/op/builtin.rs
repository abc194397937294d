//! Which types the built-in operations take, and what they compute.
//!
//! Two ranks that combine the same operands must get the same bits, so nothing here leaves the
//! compiler a choice of NaN or of the sign of zero.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use half::{bf16, f16};
use num_complex::Complex;

use super::kernel::{combine, fill};
use super::sealed::Sealed;
use super::*;
use crate::base::{Element, ElementType, Shape};
use crate::wire::Operator;

macro_rules! reduction {
    ($operator:ident, $type:ty, $op:expr, $identity:expr) => {
        Reduction {
            operator: Operator::$operator,
            kernel: Kernel::Builtin(|into, from, first| combine::<$type>(into, from, first, $op)),
            identity: Some(|into| fill::<$type>(into, $identity)),
            unit: Shape::of::<$type>().size,
            element: None,
            operand: ElementType::of::<$type>(),
            extras: &Extras::NONE,
        }
    };
}

macro_rules! reduce {
    ($operator:ident, $op:expr, $identity:expr, integers) => {
        reduce!($operator, $op, $identity, u8, u16, u32, u64, u128, usize);
        reduce!($operator, $op, $identity, i8, i16, i32, i64, i128, isize);
    };
    ($operator:ident, $op:expr, $identity:expr, $($type:ty),*) => {$(
        impl Sealed<$type> for $operator {
            fn reduction(self) -> Reduction {
                reduction!($operator, $type, $op, $identity)
            }
        }
    )*};
}

reduce!(Sum, |a, b| a.wrapping_add(b), 0, integers);
reduce!(Product, |a, b| a.wrapping_mul(b), 1, integers);
reduce!(Min, |a, b| a.min(b), Number::GREATEST, integers);
reduce!(Max, |a, b| a.max(b), Number::LEAST, integers);
reduce!(And, |a, b| (a != 0 && b != 0).into(), 1, integers);
reduce!(Or, |a, b| (a != 0 || b != 0).into(), 0, integers);
reduce!(Xor, |a, b| ((a != 0) != (b != 0)).into(), 0, integers);
reduce!(BitAnd, |a, b| a & b, !0, integers);
reduce!(BitOr, |a, b| a | b, 0, integers);
reduce!(BitXor, |a, b| a ^ b, 0, integers);

reduce!(Sum, |a, b| (a + b).canonical(), 0.0, f32, f64);
reduce!(Sum, |a, b| (a + b).canonical(), Complex::new(0.0, 0.0), Complex<f32>, Complex<f64>);
reduce!(Product, |a, b| (a * b).canonical(), 1.0, f32, f64);
reduce!(Product, |a, b| (a * b).canonical(), Complex::new(1.0, 0.0), Complex<f32>, Complex<f64>);
reduce!(Min, |a, b| if b < a || b.is_nan() { b } else { a }, Number::GREATEST, f16, bf16, f32, f64);
reduce!(Max, |a, b| if b > a || b.is_nan() { b } else { a }, Number::LEAST, f16, bf16, f32, f64);

reduce!(And, |a, b| a & b, true, bool);
reduce!(Or, |a, b| a | b, false, bool);
reduce!(Xor, |a, b| a ^ b, false, bool);

macro_rules! means {
    ($($type:ty, $real:ty;)*) => {$(
        impl Sealed<$type> for Mean {
            fn reduction(self) -> Reduction {
                fn divide(sums: &mut [u8], terms: usize) {
                    for sum in sums.as_chunks_mut().0 {
                        *sum = (<$real>::from_ne_bytes(*sum) / terms as $real).canonical().to_ne_bytes();
                    }
                }
                let extras = &Extras { divide: Some(divide), wide: None };
                Reduction { operator: Operator::Mean, extras, ..Sealed::<$type>::reduction(Sum) }
            }
        }
    )*};
}

means!(f32, f32; f64, f64; Complex<f32>, f32; Complex<f64>, f64;);

trait Canonical {
    /// The same value, but always the same NaN.
    fn canonical(self) -> Self;
}

macro_rules! canonical {
    ($($type:ty),*) => {$(
        impl Canonical for $type {
            #[inline(always)]
            fn canonical(self) -> Self {
                // Through the bits, since the compiler may swap one NaN for another.
                Self::from_bits(self.to_bits() | if self.is_nan() { !0 } else { 0 })
            }
        }

        impl Canonical for Complex<$type> {
            #[inline(always)]
            fn canonical(self) -> Self {
                Self::new(self.re.canonical(), self.im.canonical())
            }
        }
    )*};
}

canonical!(f32, f64);

/// Built-in types only, since these run under the engine's lock.
pub trait Number: Element + PartialOrd + Copy {
    const LEAST: Self;
    const GREATEST: Self;
    const NAN: Option<Self>;
}

macro_rules! numbers {
    ($least:ident, $greatest:ident, $nan:expr; $($type:ty),*) => {$(
        impl Number for $type {
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;
            const NAN: Option<Self> = $nan;
        }
    )*};
}

numbers!(MIN, MAX, None; u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, usize, isize);
numbers!(NEG_INFINITY, INFINITY, Some(Self::NAN); f16, bf16, f32, f64);

macro_rules! extremes {
    ($op:ident $skipping:ident, $located:ident $located_skipping:ident, $wanted:ident, $worst:ident) => {
        impl<V: Number> Sealed<V> for SkipNan<$op> {
            fn reduction(self) -> Reduction {
                reduction!(
                    $skipping,
                    V,
                    |a, b| if b.partial_cmp(&a) == Some($wanted) || is_nan(a) { b } else { a },
                    V::NAN.unwrap_or(V::$worst)
                )
            }
        }

        impl<V: Number, L: Number> Sealed<(V, L)> for $located {
            fn reduction(self) -> Reduction {
                reduction!(
                    $located,
                    (V, L),
                    |a, b| extreme(a, b, $wanted, true),
                    (V::$worst, L::GREATEST)
                )
            }
        }

        impl<V: Number, L: Number> Sealed<(V, L)> for SkipNan<$located> {
            fn reduction(self) -> Reduction {
                reduction!(
                    $located_skipping,
                    (V, L),
                    |a, b| extreme(a, b, $wanted, false),
                    (V::NAN.unwrap_or(V::$worst), L::GREATEST)
                )
            }
        }
    };
}

extremes!(Min MinSkipNan, MinLoc MinLocSkipNan, Less, GREATEST);
extremes!(Max MaxSkipNan, MaxLoc MaxLocSkipNan, Greater, LEAST);

#[inline(always)]
fn is_nan<V: Number>(value: V) -> bool {
    value.partial_cmp(&value).is_none()
}

#[inline(always)]
fn extreme<V: Number, L: Number>(a: (V, L), b: (V, L), wanted: Ordering, nan_wins: bool) -> (V, L) {
    let takes_b = match b.0.partial_cmp(&a.0) {
        Some(Equal) => b.1 < a.1,
        Some(order) => order == wanted,
        None if is_nan(a.0) && is_nan(b.0) => b.1 < a.1,
        None => is_nan(b.0) == nan_wins,
    };
    if takes_b { b } else { a }
}

macro_rules! on_arrays {
    ($($operator:ty),*) => {$(
        impl<T, const N: usize> Sealed<[T; N]> for $operator
        where
            Self: Sealed<T>,
        {
            fn reduction(self) -> Reduction {
                Sealed::<T>::reduction(self)
            }
        }
    )*};
}

on_arrays!(Sum, Mean, Product, Min, Max, And, Or, Xor, BitAnd, BitOr, BitXor, MinLoc, MaxLoc);
on_arrays!(SkipNan<Min>, SkipNan<Max>, SkipNan<MinLoc>, SkipNan<MaxLoc>);
