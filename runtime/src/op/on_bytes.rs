//! Operations whose element type is chosen at run time.

use std::fmt;

use super::sealed::Sealed;
use super::{Kernel, Reduce, Reduction};
use crate::base::{Element, ElementType, Fault, Result};
use crate::wire::Operator;

/// An operation on elements of some type, applied to buffers of their bytes. It lets a binding to
/// another language choose both at run time.
///
/// The bytes are the elements as they are sent, at any alignment. Lengths and layouts count bytes,
/// and must cover whole elements. Other ranks may call the same collective on the elements.
///
/// ```
/// # use rankwire_runtime::op::{Max, OnBytes, Sum};
/// let by_name = [("fsum", OnBytes::of::<f64>(Sum)), ("imax", OnBytes::of::<i32>(Max))];
/// ```
#[derive(Clone)]
pub struct OnBytes(pub(crate) Reduction);

impl OnBytes {
    /// `op`, on the bytes of `T`s.
    pub fn of<T: Element>(op: impl Reduce<T>) -> Self {
        Self(Reduction { element: Some(ElementType::of::<T>()), ..op.reduction() })
    }

    /// Combines two operands on this rank: `right` becomes `left op right`, element by element.
    pub fn apply(&self, left: &[u8], right: &mut [u8]) -> Result<()> {
        let (lens, unit) = ((left.len(), right.len()), self.0.unit);
        let combined = match &self.0.kernel {
            _ if lens.0 != lens.1 || lens.0 % unit != 0 => Err(Fault::invalid(format_args!(
                "operands of {lens:?} bytes are not equally many elements of {unit} bytes"
            ))),
            _ if self.0.operator == Operator::Mean => {
                Err(Fault::invalid("a mean can't be taken in steps"))
            }
            Kernel::Builtin(kernel) => kernel(right, left, true),
            Kernel::Custom(closure) => closure(right, left, true),
        };
        combined.map_err(|fault| fault.during("apply"))
    }
}

impl Sealed<u8> for OnBytes {
    #[inline]
    fn reduction(self) -> Reduction {
        self.0
    }
}

impl fmt::Debug for OnBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnBytes").field(&self.0.operator).finish()
    }
}
