//! Finds a built-in operation from the names that it has on the wire.

use half::{bf16, f16};
use num_complex::Complex;

use super::sealed::Sealed;
use super::*;
use crate::base::ElementType;
use crate::wire::Operator;

/// One that combines two numbers into a third.
pub(crate) fn lookup(operator: Operator, operand: ElementType) -> Option<Reduction> {
    macro_rules! on {
        ($($type:ty),*: $operators:tt) => {$(
            if operand == ElementType::of::<$type>() {
                return on!(@pick $type, $operators);
            }
        )*};
        (@pick $type:ty, [$($name:ident $op:expr),*]) => {
            match operator {
                $(Operator::$name => Some(Sealed::<$type>::reduction($op)),)*
                _ => None,
            }
        };
    }
    on!(f64, f32, f16, bf16: [
        Sum Sum, Product Product, Min Min, Max Max, MinSkipNan SkipNan(Min), MaxSkipNan SkipNan(Max)
    ]);
    on!(i64, u64, i32, u32, i16, u16, i8, u8, i128, u128, isize, usize: [
        Sum Sum, Product Product, Min Min, Max Max, MinSkipNan Min, MaxSkipNan Max, And And, Or Or,
        Xor Xor, BitAnd BitAnd, BitOr BitOr, BitXor BitXor
    ]);
    on!(Complex<f32>, Complex<f64>: [Sum Sum, Product Product]);
    None
}
