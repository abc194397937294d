//! Calls a program's own operation, on operands that are laid out as its datatype says.
//!
//! The engine never sees these functions. One may need a lock that the program holds, as Python's
//! do, so it runs only on a thread that is inside an MPI call.
#![allow(unsafe_code)]

use std::ffi::c_void;

use super::Defined;
use crate::prelude::*;

pub(super) type WithState = unsafe extern "C" fn(*mut c_void, *mut c_void, i64, c_int, usize);
pub(super) type Destructor = unsafe extern "C" fn(usize);

/// What MPICH 4's C++ bindings give. The program's function comes last.
pub(super) type Proxy = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, c_int, usize);

pub(super) enum Function {
    Int(unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut c_int)),
    Large(unsafe extern "C" fn(*mut c_void, *mut c_void, *mut i64, *mut c_int)),
    WithState(WithState, usize, Option<Destructor>),
}

impl Drop for Function {
    fn drop(&mut self) {
        if let Self::WithState(_, state, Some(destroy)) = *self {
            // SAFETY: the program gave it for this state, which no reduction uses any more.
            unsafe { destroy(state) };
        }
    }
}

/// A program's function, and the datatype that it is applied to.
pub struct UserOp {
    defined: Ref<Defined>,
    handle: MPI_Datatype,
    datatype: Ref<Datatype>,
}

/// Unpacked elements, aligned for any C type.
pub struct Operand {
    memory: Vec<u128>,
    /// The datatype's offset at which the memory starts.
    start: isize,
    count: usize,
}

impl UserOp {
    pub(super) fn new(defined: Ref<Defined>, handle: MPI_Datatype) -> Result<Self> {
        Ok(Self { defined, handle, datatype: datatype::get(handle)? })
    }

    pub fn operand(&self, mut packed: &[u8]) -> Operand {
        let count = packed.len().checked_div(self.datatype.size()).unwrap_or(0);
        let (bounds, extent) = (self.datatype.true_bounds(), self.datatype.extent());
        let last = count.saturating_sub(1) as isize * extent;
        // The function may copy whole structs, with padding that lies outside the true bounds.
        let start = (bounds.start + last.min(0) - extent.abs()) & !15;
        let end = bounds.end + last.max(0) + extent.abs();
        let mut memory = vec![0_u128; (end.abs_diff(start)).div_ceil(16)];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
        self.datatype.for_each_run(count, |offset, len| {
            let run;
            (run, packed) = packed.split_at(len);
            bytes[offset.abs_diff(start)..][..len].copy_from_slice(run);
        });
        Operand { memory, start, count }
    }

    pub fn packed(&self, operand: &Operand) -> Vec<u8> {
        let mut packed = Vec::with_capacity(operand.count * self.datatype.size());
        let bytes: &[u8] = bytemuck::cast_slice(&operand.memory);
        self.datatype.for_each_run(operand.count, |offset, len| {
            packed.extend_from_slice(&bytes[offset.abs_diff(operand.start)..][..len]);
        });
        packed
    }

    /// `right` becomes `left op right`.
    pub fn apply(&self, left: &mut Operand, right: &mut Operand) -> Result {
        let (count, mut handle) = (right.count, self.handle.0);
        assert_eq!(left.count, count);
        let (left, right) = (left.origin(), right.origin());
        match self.defined.function {
            _ if count == 0 => {}
            // SAFETY: the program promised a function for `count` elements of this datatype.
            Function::Int(op) => unsafe {
                match self.defined.proxy.get() {
                    Some(proxy) => proxy(left, right, int(count)?, handle, op as usize),
                    None => op(left, right, &mut int(count)?, &mut handle),
                }
            },
            // SAFETY: as above.
            Function::Large(op) => unsafe { op(left, right, &mut int(count)?, &mut handle) },
            // SAFETY: as above.
            Function::WithState(op, state, _) => unsafe {
                op(left, right, int(count)?, handle, state)
            },
        }
        Ok(())
    }
}

impl Operand {
    fn origin(&mut self) -> *mut c_void {
        self.memory.as_mut_ptr().wrapping_byte_offset(-self.start).cast()
    }
}
