//! Reduction operations: the predefined ones, which the engine runs, and the program's own.

mod predefined;
#[cfg(target_arch = "x86_64")]
mod quad;
mod user;
#[cfg(target_arch = "x86_64")]
mod x87;

use std::ffi::c_void;
use std::sync::OnceLock;

use rankwire::Element;
use rankwire::op::{Custom, OnBytes};

use crate::prelude::*;
pub use predefined::{name_of, predefined};
use user::{Destructor, Function, Proxy, WithState};
pub use user::{Operand, UserOp};

static OPS: Table<Defined> = Table::new(MPI_OP_NULL.0);

struct Defined {
    function: Function,
    proxy: OnceLock<Proxy>,
    commutes: bool,
}

/// An operation on one datatype.
pub enum Operator {
    Predefined(OnBytes),
    User(UserOp),
}

#[inline]
pub fn get(op: MPI_Op, datatype: MPI_Datatype) -> Result<Operator> {
    Ok(match OPS.get(op.0) {
        Some(defined) => Operator::User(UserOp::new(defined, datatype)?),
        None => Operator::Predefined(predefined(op, datatype)?),
    })
}

fn create(function: Option<Function>, commutes: c_int, op: Ptr<MPI_Op>) -> Result {
    let Some(function) = function else { fail!(MPI_ERR_ARG, "the function is null") };
    op.set(MPI_Op(OPS.insert(Defined {
        function,
        proxy: OnceLock::new(),
        commutes: commutes != 0,
    })?))
}

fn reduce_local(left: &View, right: &View, operator: Operator) -> Result {
    match operator {
        Operator::Predefined(op) => {
            let mut result = right.bytes()?.into_owned();
            op.apply(&left.bytes()?, &mut result)?;
            right.unpack(&result)?;
        }
        Operator::User(op) => {
            let mut result = op.operand(&right.bytes()?);
            op.apply(&mut op.operand(&left.bytes()?), &mut result)?;
            right.unpack(&op.packed(&result))?;
        }
    }
    Ok(())
}

pub fn commutative<T: Element>(op: impl Fn(T, T) -> T + Send + Sync + 'static) -> OnBytes {
    OnBytes::of(Custom::new(op).commutative())
}

/// The sum or the product of complex numbers whose parts have this arithmetic.
fn complex<T: Element + Copy>(
    op: MPI_Op,
    add: fn(T, T) -> T,
    subtract: fn(T, T) -> T,
    multiply: fn(T, T) -> T,
) -> Option<OnBytes> {
    match op {
        MPI_SUM => Some(commutative::<[T; 2]>(move |[a, b], [c, d]| [add(a, c), add(b, d)])),
        MPI_PROD => Some(commutative::<[T; 2]>(move |[a, b], [c, d]| {
            [subtract(multiply(a, c), multiply(b, d)), add(multiply(a, d), multiply(b, c))]
        })),
        _ => None,
    }
}

export!(
    fn MPI_Op_create(
        function: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut c_int)>,
        commutes: c_int,
        op: Ptr<MPI_Op>,
    ) -> Result {
        create(function.map(Function::Int), commutes, op)
    }

    fn MPI_Op_create_c(
        function: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, *mut i64, *mut c_int)>,
        commutes: c_int,
        op: Ptr<MPI_Op>,
    ) -> Result {
        create(function.map(Function::Large), commutes, op)
    }

    fn MPIX_Op_create_x(
        function: Option<WithState>,
        destructor: Option<Destructor>,
        commutes: c_int,
        state: usize,
        op: Ptr<MPI_Op>,
    ) -> Result {
        let function = function.map(|function| Function::WithState(function, state, destructor));
        create(function, commutes, op)
    }

    fn MPII_Op_set_cxx(op: MPI_Op, proxy: Proxy) -> Result {
        let defined =
            OPS.get(op.0).ok_or_else(|| Error::bad_handle(MPI_ERR_OP, "an operation", op.0))?;
        defined.proxy.get_or_init(|| proxy);
        Ok(())
    }

    fn MPI_Op_free(op: Ptr<MPI_Op>) -> Result {
        match OPS.remove(op.get()?.0) {
            Some(_) => op.set(MPI_OP_NULL),
            None => fail!(MPI_ERR_OP, "only an operation from MPI_Op_create can be freed"),
        }
    }

    fn MPI_Op_commutative(op: MPI_Op, commutes: Ptr<c_int>) -> Result {
        commutes.set(match (OPS.get(op.0), name_of(op).ok()) {
            (Some(defined), _) => defined.commutes.into(),
            (None, Some(_)) => 1,
            (None, None) => fail!(MPI_ERR_OP, "{:#x} is not an operation", op.0),
        })
    }

    #[large]
    fn MPI_Reduce_local(
        left: Address,
        right: Address,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
    ) -> Result {
        let (left, right) = (View::new(left, count, datatype)?, View::new(right, count, datatype)?);
        reduce_local(&left, &right, get(op, datatype)?)
    }
);
