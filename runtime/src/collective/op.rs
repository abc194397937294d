//! The operations that reductions apply.

use num_complex::Complex;
use serde::{Deserialize, Serialize};

use crate::Element;

/// An operation that combines elements of type `T`.
pub trait Reduce<T: Element>: sealed::Sealed<T> {}

impl<T: Element, O: sealed::Sealed<T>> Reduce<T> for O {}

pub(crate) use sealed::Reduction;

mod sealed {
    pub trait Sealed<T> {
        fn reduction(self) -> Reduction;
    }

    /// An operation on one element type, as a run-time value.
    #[derive(Clone, Copy)]
    pub struct Reduction {
        pub(crate) operator: super::Operator,
        /// Combines `from` into `into`, elementwise. The flag says that `from` is the left operand.
        pub(crate) kernel: fn(into: &mut [u8], from: &[u8], from_first: bool),
        pub(crate) element_size: usize,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Operator {
    Sum,
    Product,
    Min,
    Max,
}

/// Adds. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Multiplies. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Product;

/// Takes the least. A NaN counts only if all values are NaN.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the greatest. A NaN counts only if all values are NaN.
#[derive(Clone, Copy, Debug)]
pub struct Max;

/// A loop that the compiler vectorises.
#[inline(always)]
fn combine<T: bytemuck::Pod>(into: &mut [u8], from: &[u8], from_first: bool, op: fn(T, T) -> T) {
    let pairs = bytemuck::cast_slice_mut(into).iter_mut().zip(bytemuck::cast_slice::<u8, T>(from));
    match from_first {
        true => pairs.for_each(|(into, from)| *into = op(*from, *into)),
        false => pairs.for_each(|(into, from)| *into = op(*into, *from)),
    }
}

macro_rules! reduce {
    ($operator:ident, $op:expr, $($type:ty),*) => {$(
        impl sealed::Sealed<$type> for $operator {
            fn reduction(self) -> Reduction {
                Reduction {
                    operator: Operator::$operator,
                    kernel: |into, from, from_first| combine::<$type>(into, from, from_first, $op),
                    element_size: size_of::<$type>(),
                }
            }
        }
    )*};
}

macro_rules! reduce_integers {
    ($operator:ident, $op:expr) => {
        reduce!($operator, $op, u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, usize, isize);
    };
}

reduce_integers!(Sum, |a, b| a.wrapping_add(b));
reduce_integers!(Product, |a, b| a.wrapping_mul(b));
reduce_integers!(Min, |a, b| a.min(b));
reduce_integers!(Max, |a, b| a.max(b));
reduce!(Sum, |a, b| a + b, f32, f64, Complex<f32>, Complex<f64>);
reduce!(Product, |a, b| a * b, f32, f64, Complex<f32>, Complex<f64>);
reduce!(Min, |a, b| a.min(b), f32, f64);
reduce!(Max, |a, b| a.max(b), f32, f64);
