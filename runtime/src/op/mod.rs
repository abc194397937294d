//! The operations that reductions apply.
//!
//! A built-in operation on `T` also works on arrays of `T`, element by element. Collectives work out
//! sums, products and means of `f16` and `bf16` in `f32`, and round once.

mod builtin;
mod custom;
mod halves;
mod kernel;
mod lookup;
mod on_bytes;

use crate::base::Element;
pub use custom::Custom;
pub(crate) use kernel::{Closure, Extras, Kernel, Reduction};
pub(crate) use lookup::lookup;
pub use on_bytes::OnBytes;

/// An operation that combines elements of type `T`.
pub trait Reduce<T: Element>: sealed::Sealed<T> {}

impl<T: Element, O: sealed::Sealed<T>> Reduce<T> for O {}

mod sealed {
    pub trait Sealed<T> {
        fn reduction(self) -> super::Reduction;
    }
}

/// Adds real or complex numbers. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Adds floats, and divides by the number of ranks that took part.
#[derive(Clone, Copy, Debug)]
pub struct Mean;

/// Multiplies real or complex numbers. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Product;

/// Takes the least, or NaN if any value is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the greatest, or NaN if any value is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Max;

/// Whether all are true. For integers, all but zero are true, and a true result is one.
#[derive(Clone, Copy, Debug)]
pub struct And;

/// Whether any is true. Integers count as for [`And`].
#[derive(Clone, Copy, Debug)]
pub struct Or;

/// Whether an odd number are true. Integers count as for [`And`].
#[derive(Clone, Copy, Debug)]
pub struct Xor;

/// `&` on integers.
#[derive(Clone, Copy, Debug)]
pub struct BitAnd;

/// `|` on integers.
#[derive(Clone, Copy, Debug)]
pub struct BitOr;

/// `^` on integers.
#[derive(Clone, Copy, Debug)]
pub struct BitXor;

/// Of `(value, location)` pairs, takes the one with the least value, and among those the least
/// location. A NaN is taken before any number.
#[derive(Clone, Copy, Debug)]
pub struct MinLoc;

/// Like [`MinLoc`] for the greatest value. A tie still goes to the least location.
#[derive(Clone, Copy, Debug)]
pub struct MaxLoc;

/// [`Min`], [`Max`], [`MinLoc`] or [`MaxLoc`] for data in which NaN means "no value": the result is
/// NaN only if all values are.
///
/// ```
/// # use rankwire_runtime::op::{Max, SkipNan};
/// let warmest = SkipNan(Max);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SkipNan<O>(pub O);
