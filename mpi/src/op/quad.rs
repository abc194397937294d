//! The predefined operations on Fortran's `REAL(16)`, which Rust has no stable type for. The compiler's
//! runtime library does the arithmetic.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__m128i;

use rankwire::op::OnBytes;

use super::{commutative, complex};
use crate::prelude::*;

/// The bits of an IEEE binary128.
type Real = u128;

const SIGN: Real = 1 << 127;
const INFINITY: Real = 0x7fff << 112;

pub(super) fn on(basic: MPI_Datatype, op: MPI_Op) -> Option<OnBytes> {
    Some(match op {
        _ if basic == MPI_COMPLEX32 => return complex(op, add, |a, b| add(a, b ^ SIGN), multiply),
        MPI_SUM => commutative(add),
        MPI_PROD => commutative(multiply),
        MPI_MIN => {
            commutative(|a, b| if is_nan(a) || !is_nan(b) && order(b) < order(a) { b } else { a })
        }
        MPI_MAX => {
            commutative(|a, b| if is_nan(a) || !is_nan(b) && order(b) > order(a) { b } else { a })
        }
        _ => return None,
    })
}

fn is_nan(a: Real) -> bool {
    a & !SIGN > INFINITY
}

/// An integer that sorts as the number does.
fn order(a: Real) -> u128 {
    if a & SIGN == 0 { a | SIGN } else { !a }
}

macro_rules! arithmetic {
    ($($name:ident $routine:ident),*) => {$(
        fn $name(a: Real, b: Real) -> Real {
            unsafe extern "C" {
                fn $routine();
            }
            let [mut a, b]: [__m128i; 2] = bytemuck::cast([a, b]);
            // SAFETY: the routine takes its operands in these registers, returns in the first, and touches no memory.
            unsafe {
                asm!("call {}", in(reg) $routine as unsafe extern "C" fn(), inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
            }
            bytemuck::cast(a)
        }
    )*};
}

arithmetic!(add __addtf3, multiply __multf3);
