//! An operation as a run-time value, and the loop that applies it.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::base::{Element, ElementType, ErrorKind, Fault, Shape};
use crate::wire::Operator;

/// An operation on one element type.
#[derive(Clone)]
pub struct Reduction {
    pub(crate) operator: Operator,
    pub(crate) kernel: Kernel,
    /// Sets every operand to the one that changes no other. Only built-in operations know it.
    pub(crate) identity: Option<fn(&mut [u8])>,
    /// The bytes of one operand. A message may be cut between any two.
    pub(crate) unit: usize,
    /// What the buffers really hold, where they are given as bytes.
    pub(crate) element: Option<ElementType>,
    /// The type of one operand.
    pub(crate) operand: ElementType,
    /// Only some operations on floats have any.
    pub(crate) extras: &'static Extras,
}

#[derive(Clone, Copy)]
pub(crate) struct Extras {
    /// Ends a mean. It takes operands as they are while being combined.
    pub divide: Option<fn(&mut [u8], usize)>,
    pub wide: Option<Wide>,
}

impl Extras {
    pub const NONE: Self = Self { divide: None, wide: None };
}

/// How a collective combines operands as `f32`s, which take twice their bytes.
#[derive(Clone, Copy)]
pub(crate) struct Wide {
    pub widen: fn(&mut [u8], &[u8]),
    pub narrow: fn(&mut [u8], &[u8]),
    pub reduction: fn() -> Reduction,
}

/// Combines `from` into `into`, elementwise. The flag says that `from` is the left operand.
#[derive(Clone)]
pub(crate) enum Kernel {
    Builtin(fn(&mut [u8], &[u8], bool) -> Combined),
    /// Users' code, which is neither run nor dropped under the engine's lock.
    Custom(Closure),
}

pub(crate) type Closure = Arc<dyn Fn(&mut [u8], &[u8], bool) -> Combined + Send + Sync>;

type Combined = Result<(), Fault>;

/// The body of every kernel. For plain types and simple operations the compiler vectorises it.
#[inline(always)]
pub(super) fn combine<T: Element>(
    into: &mut [u8],
    from: &[u8],
    from_first: bool,
    op: impl Fn(T, T) -> T,
) -> Result<(), Fault> {
    match from_first {
        true => apply(into, from, |into, from| op(from, into)),
        false => apply(into, from, op),
    }
}

#[inline(always)]
fn apply<T: Element>(into: &mut [u8], from: &[u8], op: impl Fn(T, T) -> T) -> Result<(), Fault> {
    let size = Shape::of::<T>().size;
    for (into, from) in into.chunks_exact_mut(size).zip(from.chunks_exact(size)) {
        if T::PLAIN.is_some() {
            let (into, from) = (into.as_mut_ptr().cast::<T>(), from.as_ptr().cast::<T>());
            // SAFETY: each chunk is as long as a `T`, and only a `Pod` type can be plain.
            unsafe { into.write_unaligned(op(into.read_unaligned(), from.read_unaligned())) };
        } else {
            let (ours, theirs) = T::unpack(into).zip(T::unpack(from)).ok_or_else(corrupt::<T>)?;
            into.fill(0);
            op(ours, theirs).pack(into);
        }
    }
    Ok(())
}

pub(super) fn fill<T: Element>(into: &mut [u8], value: T) {
    into.fill(0);
    into.chunks_exact_mut(Shape::of::<T>().size).for_each(|place| value.pack(place));
}

#[cold]
fn corrupt<T>() -> Fault {
    let name = std::any::type_name::<T>();
    Fault::new(ErrorKind::Corrupt, format_args!("an operand is not a valid {name}"))
}
