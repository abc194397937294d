//! Accesses to a window whose memory this process has mapped, by loads, stores and the CPU's atomics.
//!
//! MPI makes accumulations atomic only among those of one type. Types that the CPU can't swap, or that lie
//! at an odd address, therefore all go to the owner instead.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rankwire::__scattered::{Run, Scattered};
use rankwire::op::OnBytes;

use crate::prelude::*;

/// Elements are combined this many at a time, and then swapped in one by one.
const BATCH: usize = 32;

/// Bytes that have been checked to lie within a mapped part.
pub(super) struct Direct<'a> {
    start: usize,
    run: &'a Run,
}

/// Binds `$atomic` to the element of `$size` bytes at an address, and `$word` to its integer type.
macro_rules! with_atomic {
    ($size:expr, $address:expr, |$atomic:ident: $word:ident| $body:expr) => {
        with_atomic!(@match $size, $address, $atomic, $word, $body, 1 AtomicU8 u8, 2 AtomicU16 u16, 4 AtomicU32 u32, _ AtomicU64 u64)
    };
    (@match $size:expr, $address:expr, $atomic:ident, $word:ident, $body:expr, $($len:tt $type:ident $integer:ty),*) => {
        match $size {
            $($len => {
                type $word = $integer;
                // SAFETY: it is mapped and aligned, and MPI forbids other accesses to it meanwhile.
                let $atomic = unsafe { $type::from_ptr(ptr::with_exposed_provenance_mut::<$word>($address)) };
                $body
            })*
        }
    };
}

fn load(address: usize, into: &mut [u8]) {
    with_atomic!(into.len(), address, |atomic: Word| into
        .copy_from_slice(&atomic.load(SeqCst).to_ne_bytes()));
}

/// If the element is not as `seen`, that becomes what it is.
fn swap(address: usize, seen: &mut [u8], new: &[u8]) -> bool {
    with_atomic!(seen.len(), address, |atomic: Word| {
        let [old, new] = [&*seen, new].map(bytemuck::pod_read_unaligned::<Word>);
        let swapped = atomic.compare_exchange(old, new, SeqCst, SeqCst);
        swapped.inspect_err(|found| seen.copy_from_slice(&found.to_ne_bytes())).is_ok()
    })
}

/// What the CPU adds by itself, or with one swap.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Integer32,
    Integer64,
    Double,
}

/// Adds `terms` to the bytes from `start`, which have been checked as a [`Direct`]'s, unless those are
/// misaligned. `old` is empty, or gets what was there.
#[inline(always)]
pub(super) fn add(start: usize, number: Number, terms: &[u8], old: &mut [u8]) -> Option<()> {
    macro_rules! each {
        ($size:literal, $atomic:ident $word:ident, $add:expr) => {{
            start.is_multiple_of($size).then_some(())?;
            for (at, term) in (0..).step_by($size).zip(terms.chunks_exact($size)) {
                let place = ptr::with_exposed_provenance_mut(start + at);
                // SAFETY: it is mapped and aligned, and MPI forbids other accesses to it meanwhile.
                let atomic = unsafe { $atomic::from_ptr(place) };
                let add: fn(&$atomic, $word) -> $word = $add;
                let seen = add(atomic, bytemuck::pod_read_unaligned(term));
                if let Some(old) = old.get_mut(at..at + $size) {
                    old.copy_from_slice(&seen.to_ne_bytes());
                }
            }
        }};
    }
    match number {
        Number::Integer32 => each!(4, AtomicU32 u32, |atomic, term| atomic.fetch_add(term, SeqCst)),
        Number::Integer64 => each!(8, AtomicU64 u64, |atomic, term| atomic.fetch_add(term, SeqCst)),
        Number::Double => each!(8, AtomicU64 u64, |atomic, term| {
            let sum = |seen| Some((f64::from_bits(seen) + f64::from_bits(term)).to_bits());
            atomic.fetch_update(SeqCst, SeqCst, sum).unwrap_or_else(|seen| seen)
        }),
    }
    Some(())
}

impl<'a> Direct<'a> {
    pub fn new(start: usize, run: &'a Run) -> Self {
        Self { start, run }
    }

    fn scattered(&self) -> Scattered {
        // SAFETY: the window keeps its mapping, and MPI forbids accesses that conflict.
        unsafe { Scattered::new(self.start, self.run.clone(), None) }
    }

    pub fn read(&self, into: &mut [u8]) -> Result {
        Ok(self.scattered().pack(into)?)
    }

    pub fn write(&self, from: &[u8]) -> Result {
        Ok(self.scattered().unpack(from)?)
    }

    pub fn has_atomics(&self, size: usize) -> bool {
        let mut bits = 0;
        self.run.walk(0..self.run.size(), &mut |rows| {
            bits |= self.start.wrapping_add_signed(rows.offset)
                | rows.len
                | if rows.count > 1 { rows.stride as usize } else { 0 };
        });
        matches!(size, 1 | 2 | 4 | 8) && bits & (size - 1) == 0
    }

    /// Without an operation, it replaces. `old` is empty, or has room for all elements.
    pub fn accumulate(
        &self,
        size: usize,
        op: Option<&OnBytes>,
        operand: &[u8],
        old: &mut [u8],
    ) -> Result {
        let mut result = Ok(());
        self.run.walk(0..operand.len().max(old.len()), &mut |rows| {
            for row in 0..rows.count {
                let start =
                    self.start.wrapping_add_signed(rows.offset + row as isize * rows.stride);
                for within in (0..rows.len).step_by(BATCH * size) {
                    let (at, len) =
                        (rows.at + row * rows.len + within, (BATCH * size).min(rows.len - within));
                    let (terms, mut seen) = (
                        &operand[at.min(operand.len())..operand.len().min(at + len)],
                        [0; BATCH * 8],
                    );
                    if let Err(error) = combine(start + within, size, op, terms, &mut seen[..len]) {
                        result = Err(error);
                    }
                    old.get_mut(at..at + len)
                        .into_iter()
                        .for_each(|old| old.copy_from_slice(&seen[..len]));
                }
            }
        });
        result
    }

    /// The old element starts what is returned.
    pub fn compare_and_swap(&self, expected: &[u8], new: &[u8]) -> [u8; 8] {
        let mut seen = [0; 8];
        seen[..expected.len()].copy_from_slice(expected);
        swap(self.start.wrapping_add_signed(self.run.offset), &mut seen[..expected.len()], new);
        seen
    }
}

/// Leaves the old elements in `seen`, and changes as many as there are terms.
fn combine(
    start: usize,
    size: usize,
    op: Option<&OnBytes>,
    terms: &[u8],
    seen: &mut [u8],
) -> Result {
    let apply = |seen: &[u8], terms: &[u8], new: &mut [u8]| {
        new.copy_from_slice(terms);
        op.map_or(Ok(()), |op| op.apply(seen, new))
    };
    let mut new = [0; BATCH * 8];
    seen.chunks_mut(size).enumerate().for_each(|(index, seen)| load(start + index * size, seen));
    apply(&seen[..terms.len()], terms, &mut new[..terms.len()])?;
    for (index, ((seen, term), new)) in
        seen.chunks_mut(size).zip(terms.chunks(size)).zip(new.chunks_mut(size)).enumerate()
    {
        while !swap(start + index * size, seen, new) {
            apply(seen, term, new)?;
        }
    }
    Ok(())
}
