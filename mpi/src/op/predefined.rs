//! Which of Rankwire's operations each predefined operation is, on each predefined datatype.

use rankwire::op::*;
use rankwire::{Complex, Element, bf16, f16};

use super::{commutative, complex};
use crate::prelude::*;

pub fn name_of(op: MPI_Op) -> Result<&'static str> {
    macro_rules! names {
        ($($name:ident),*) => {
            match op {
                $($name => Ok(stringify!($name)),)*
                _ => fail!(MPI_ERR_OP, "{:#x} is not a predefined operation", op.0),
            }
        };
    }
    names!(
        MPI_SUM,
        MPI_PROD,
        MPI_MIN,
        MPI_MAX,
        MPI_LAND,
        MPI_LOR,
        MPI_LXOR,
        MPI_BAND,
        MPI_BOR,
        MPI_BXOR,
        MPI_MINLOC,
        MPI_MAXLOC,
        MPI_REPLACE,
        MPI_NO_OP
    )
}

/// The operation on the packed bytes of a datatype that is made of one predefined type.
#[inline]
pub fn predefined(op: MPI_Op, datatype: MPI_Datatype) -> Result<OnBytes> {
    let basic = datatype::get(datatype)?.basic();
    match basic.and_then(|basic| on(basic, op)) {
        Some(found) => Ok(found),
        None => fail!(MPI_ERR_OP, "{} is not defined for this datatype", name_of(op)?),
    }
}

fn on(basic: MPI_Datatype, op: MPI_Op) -> Option<OnBytes> {
    macro_rules! among {
        ($type:ty: $($name:ident $op:expr),*) => {
            match op {
                $($name => Some(OnBytes::of::<$type>($op)),)*
                _ => None,
            }
        };
    }
    macro_rules! integer {
        ($type:ty) => {
            among!($type: MPI_SUM Sum, MPI_PROD Product, MPI_MIN Min, MPI_MAX Max, MPI_LAND And,
                MPI_LOR Or, MPI_LXOR Xor, MPI_BAND BitAnd, MPI_BOR BitOr, MPI_BXOR BitXor)
        };
    }
    macro_rules! real {
        ($type:ty) => {
            among!($type: MPI_SUM Sum, MPI_PROD Product, MPI_MIN SkipNan(Min), MPI_MAX SkipNan(Max))
                .or_else(|| logical::<$type>(op))
        };
    }
    match basic {
        // MPICH takes these two on Fortran's reals only.
        MPI_DOUBLE | MPI_FLOAT if matches!(op, MPI_LAND | MPI_LOR) => None,
        MPI_DOUBLE | MPI_DOUBLE_PRECISION | MPI_REAL8 => real!(f64),
        MPI_FLOAT | MPI_REAL | MPI_REAL4 => real!(f32),
        MPIX_C_FLOAT16 if op == MPI_LXOR => Some(commutative(|a: f16, b: f16| {
            u8::from((a != f16::ZERO) != (b != f16::ZERO)).into()
        })),
        MPIX_BFLOAT16 => {
            among!(bf16: MPI_SUM Sum, MPI_PROD Product, MPI_MIN SkipNan(Min), MPI_MAX SkipNan(Max))
        }
        MPI_COMPLEX4 => complex(op, |a: f16, b| a + b, |a, b| a - b, |a, b| a * b),
        MPIX_C_FLOAT16 | MPI_REAL2 => {
            among!(f16: MPI_SUM Sum, MPI_PROD Product, MPI_MIN SkipNan(Min), MPI_MAX SkipNan(Max))
        }
        MPI_CHAR if std::ffi::c_char::MIN == 0 => integer!(u8),
        MPI_CHAR | MPI_CHARACTER | MPI_SIGNED_CHAR | MPI_INT8_T | MPI_INTEGER1 => integer!(i8),
        MPI_UNSIGNED_CHAR | MPI_UINT8_T => integer!(u8),
        MPI_SHORT | MPI_INT16_T | MPI_INTEGER2 => integer!(i16),
        MPI_UNSIGNED_SHORT | MPI_UINT16_T => integer!(u16),
        MPI_INT | MPI_INT32_T | MPI_INTEGER | MPI_INTEGER4 => integer!(i32),
        MPI_UNSIGNED | MPI_UINT32_T => integer!(u32),
        MPI_LONG | MPI_LONG_LONG_INT | MPI_INT64_T | MPI_INTEGER8 | MPI_AINT | MPI_OFFSET
        | MPI_COUNT => integer!(i64),
        MPI_UNSIGNED_LONG | MPI_UNSIGNED_LONG_LONG | MPI_UINT64_T => integer!(u64),
        MPI_BYTE => among!(u8: MPI_BAND BitAnd, MPI_BOR BitOr, MPI_BXOR BitXor),
        MPI_INTEGER16 => integer!(i128),
        MPI_C_BOOL | MPI_CXX_BOOL | MPI_LOGICAL1 => {
            among!(u8: MPI_LAND And, MPI_LOR Or, MPI_LXOR Xor)
        }
        MPI_LOGICAL2 => among!(i16: MPI_LAND And, MPI_LOR Or, MPI_LXOR Xor),
        MPI_LOGICAL | MPI_LOGICAL4 => among!(i32: MPI_LAND And, MPI_LOR Or, MPI_LXOR Xor),
        MPI_LOGICAL8 => among!(i64: MPI_LAND And, MPI_LOR Or, MPI_LXOR Xor),
        MPI_LOGICAL16 => among!(i128: MPI_LAND And, MPI_LOR Or, MPI_LXOR Xor),
        MPI_C_COMPLEX | MPI_CXX_FLOAT_COMPLEX | MPI_COMPLEX | MPI_COMPLEX8 => {
            among!(Complex<f32>: MPI_SUM Sum, MPI_PROD Product)
        }
        MPI_C_DOUBLE_COMPLEX | MPI_CXX_DOUBLE_COMPLEX | MPI_DOUBLE_COMPLEX | MPI_COMPLEX16 => {
            among!(Complex<f64>: MPI_SUM Sum, MPI_PROD Product)
        }
        MPI_SHORT_INT => located::<(i16, i32)>(op),
        MPI_2INT | MPI_2INTEGER => located::<(i32, i32)>(op),
        MPI_LONG_INT => located::<(i64, i32)>(op),
        MPI_FLOAT_INT => located::<(f32, i32)>(op),
        MPI_DOUBLE_INT => located::<(f64, i32)>(op),
        MPI_2REAL => located::<(f32, f32)>(op),
        MPI_2DOUBLE_PRECISION => located::<(f64, f64)>(op),
        #[cfg(target_arch = "x86_64")]
        MPI_REAL16 | MPI_COMPLEX32 => super::quad::on(basic, op),
        #[cfg(target_arch = "x86_64")]
        _ => super::x87::on(basic, op),
        #[cfg(not(target_arch = "x86_64"))]
        _ => None,
    }
}

fn logical<T: Element + PartialEq + From<bool>>(op: MPI_Op) -> Option<OnBytes> {
    let op: fn(bool, bool) -> bool = match op {
        MPI_LAND => |a, b| a && b,
        MPI_LOR => |a, b| a || b,
        MPI_LXOR => |a, b| a != b,
        _ => return None,
    };
    Some(commutative(move |a: T, b: T| op(a != false.into(), b != false.into()).into()))
}

fn located<Pair: Element>(op: MPI_Op) -> Option<OnBytes>
where
    SkipNan<MinLoc>: Reduce<Pair>,
    SkipNan<MaxLoc>: Reduce<Pair>,
{
    match op {
        MPI_MINLOC => Some(OnBytes::of::<Pair>(SkipNan(MinLoc))),
        MPI_MAXLOC => Some(OnBytes::of::<Pair>(SkipNan(MaxLoc))),
        _ => None,
    }
}
