//! Sums, products and means of `f16` and `bf16`. Collectives work them out in `f32`, and round once.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::kernel::{Wide, combine, fill};
use super::sealed::Sealed;
use super::{Extras, Kernel, Mean, Product, Reduction, Sum};
use crate::base::ElementType;

/// The vectorised conversions need aligned operands, so these many at a time pass through the stack.
const BATCH: usize = 512;

fn convert<A: Pod, B: Pod>(into: &mut [u8], from: &[u8], batch: impl Fn(&mut [B], &[A])) {
    let (mut old, mut new) = ([A::zeroed(); BATCH], [B::zeroed(); BATCH]);
    for (into, from) in into.chunks_mut(size_of_val(&new)).zip(from.chunks(size_of_val(&old))) {
        let count = from.len() / size_of::<A>();
        bytemuck::cast_slice_mut(&mut old[..count]).copy_from_slice(from);
        batch(&mut new[..count], &old[..count]);
        into.copy_from_slice(bytemuck::cast_slice(&new[..count]));
    }
}

macro_rules! halves {
    ($($operator:ident, $op:expr, $identity:ident;)*) => {$(
        halves!(f16, $operator, $op, $identity);
        halves!(bf16, $operator, $op, $identity);
    )*};
    ($type:ident, $operator:ident, $op:expr, $identity:ident) => {
        impl Sealed<$type> for $operator {
            fn reduction(self) -> Reduction {
                const WIDE: Wide = Wide {
                    widen: |into, from| convert(into, from, |new, old: &[$type]| old.convert_to_f32_slice(new)),
                    narrow: |into, from| convert(into, from, <[$type]>::convert_from_f32_slice),
                    reduction: || Sealed::<f32>::reduction($operator),
                };
                Reduction {
                    kernel: Kernel::Builtin(|into, from, first| combine::<$type>(into, from, first, $op)),
                    identity: Some(|into| fill(into, $type::$identity)),
                    unit: size_of::<$type>(),
                    operand: ElementType::of::<$type>(),
                    extras: &Extras { divide: None, wide: Some(WIDE) },
                    ..(WIDE.reduction)()
                }
            }
        }
    };
}

halves! {
    Sum, |a, b| a + b, ZERO;
    Mean, |a, b| a + b, ZERO;
    Product, |a, b| a * b, ONE;
}
