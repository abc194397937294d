//! Users' own operations.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::kernel::combine;
use super::sealed::Sealed;
use super::{Extras, Kernel, Reduction};
use crate::base::{Element, ElementType, Shape};
use crate::wire::Operator;

/// An associative closure. Operands come in rank order, unless it is marked as commutative.
///
/// It may run on any thread, and must not wait for Rankwire. If it panics, the collective fails
/// with [`ErrorKind::Panicked`](crate::ErrorKind::Panicked).
///
/// ```
/// # use rankwire_runtime::op::Custom;
/// let compose = Custom::new(|f: [f64; 2], g: [f64; 2]| [g[0] * f[0], g[0] * f[1] + g[1]]);
/// let norm = Custom::new(f64::hypot).commutative();
/// ```
pub struct Custom<T>(Reduction, PhantomData<fn(T, T) -> T>);

impl<T: Element> Custom<T> {
    /// The closure's first operand stands for lower ranks than its second.
    pub fn new(op: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let kernel =
            Kernel::Custom(Arc::new(move |into, from, first| combine(into, from, first, &op)));
        let (operator, unit) = (Operator::Custom, Shape::of::<T>().size);
        let (operand, extras) = (ElementType::of::<T>(), &Extras::NONE);
        Self(
            Reduction { operator, kernel, identity: None, unit, element: None, operand, extras },
            PhantomData,
        )
    }

    /// Promises that the operands' order doesn't matter, which allows faster algorithms.
    #[must_use]
    pub fn commutative(self) -> Self {
        Self(Reduction { operator: Operator::CommutativeCustom, ..self.0 }, PhantomData)
    }
}

impl<T> Sealed<T> for Custom<T> {
    fn reduction(self) -> Reduction {
        self.0
    }
}

impl<T> Clone for Custom<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.operator.fmt(f)
    }
}
