//! The predefined operations on x86-64's `long double`, which Rust has no type for.
#![allow(unsafe_code)]

use std::arch::asm;

use rankwire::op::OnBytes;

use super::{commutative as of, complex};
use crate::prelude::*;

/// Ten bytes of value and six of padding.
type Real = [u8; 16];
type Located = (Real, i32);

const ONE: Real = (0x3fff_u128 << 64 | 1 << 63).to_le_bytes();

pub(super) fn on(basic: MPI_Datatype, op: MPI_Op) -> Option<OnBytes> {
    let is_complex = matches!(basic, MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX);
    Some(match (basic, op) {
        (MPI_LONG_DOUBLE, MPI_SUM) => of(add),
        (MPI_LONG_DOUBLE, MPI_PROD) => of(multiply),
        (MPI_LONG_DOUBLE, MPI_MIN) => of(|a, b| if is_less(b, a) { b } else { a }),
        (MPI_LONG_DOUBLE, MPI_MAX) => of(|a, b| if is_less(a, b) { b } else { a }),
        (MPI_LONG_DOUBLE, MPI_LXOR) => {
            of(|a, b| if is_zero(a) == is_zero(b) { [0; 16] } else { ONE })
        }
        (MPI_LONG_DOUBLE_INT, MPI_MINLOC) => of(|a, b| first_by(is_less, a, b)),
        (MPI_LONG_DOUBLE_INT, MPI_MAXLOC) => of(|a, b| first_by(|x, y| is_less(y, x), a, b)),
        _ if is_complex => return complex(op, add, subtract, multiply),
        _ => return None,
    })
}

fn is_zero(a: Real) -> bool {
    a[..9] == [0; 9] && a[9] << 1 == 0
}

fn first_by(precedes: fn(Real, Real) -> bool, a: Located, b: Located) -> Located {
    if precedes(b.0, a.0) || (!precedes(a.0, b.0) && b.1 < a.1) { b } else { a }
}

macro_rules! arithmetic {
    ($($name:ident $instruction:literal),*) => {$(
        fn $name(a: Real, b: Real) -> Real {
            let mut result = [0; 16];
            // SAFETY: it touches ten bytes of each array, and leaves the x87 stack empty.
            unsafe {
                asm!(
                    "fld tbyte ptr [{a}]",
                    "fld tbyte ptr [{b}]",
                    $instruction,
                    "fstp tbyte ptr [{result}]",
                    a = in(reg) a.as_ptr(),
                    b = in(reg) b.as_ptr(),
                    result = in(reg) result.as_mut_ptr(),
                    clobber_abi("C"),
                    options(nostack),
                );
            }
            result
        }
    )*};
}

arithmetic!(add "faddp st(1), st", subtract "fsubp st(1), st", multiply "fmulp st(1), st");

fn is_less(a: Real, b: Real) -> bool {
    let less: u8;
    // SAFETY: it reads ten bytes of each array, and leaves the x87 stack empty.
    unsafe {
        asm!(
            "fld tbyte ptr [{a}]",
            "fld tbyte ptr [{b}]",
            "fucomip st, st(1)",
            "fstp st(0)",
            "seta al",
            a = in(reg) a.as_ptr(),
            b = in(reg) b.as_ptr(),
            lateout("al") less,
            clobber_abi("C"),
            options(nostack, readonly),
        );
    }
    less != 0
}
