//! Translated copies of what the program passes by pointer.
//!
//! A null pointer stays null, so that the library reports it.
#![allow(unsafe_code)]

use std::ptr;

use smallvec::SmallVec;

use crate::conversion::{Conversion, Word};

/// Reads the program's memory.
#[inline(always)]
pub unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() }
}

/// Writes the program's memory, unless the address is null.
#[inline(always)]
pub unsafe fn write<T>(address: usize, value: T) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { ptr::with_exposed_provenance_mut::<T>(address).write_unaligned(value) }
    }
}

/// How many elements there are. A negative count is the library's to report.
#[inline(always)]
pub(crate) fn count_at(address: usize, count: i64) -> usize {
    if address == 0 { 0 } else { usize::try_from(count).unwrap_or(0) }
}

/// Appends values until there are `count`. Unlike `SmallVec`'s `extend`, it is inlined.
#[inline(always)]
pub(crate) fn fill_up<A: smallvec::Array>(
    values: &mut SmallVec<A>,
    count: usize,
    value_at: impl Fn(usize) -> A::Item,
) {
    let missing = values.len()..count;
    if count <= A::size() {
        missing.for_each(|at| values.push(value_at(at)));
    } else if !missing.is_empty() {
        let mut all = std::mem::take(values).into_vec();
        all.extend(missing.map(value_at));
        *values = SmallVec::from_vec(all);
    }
}

/// One value.
pub struct Single<C: Conversion> {
    address: usize,
    own: C::Own,
}

impl<C: Conversion> Single<C> {
    /// One that the call may set.
    #[inline(always)]
    pub unsafe fn output(address: usize) -> Self {
        Self { address, own: Word::UNSET }
    }

    /// One that the call reads, and may change.
    #[inline(always)]
    pub unsafe fn both(address: usize) -> Self {
        // SAFETY: the caller's promise.
        let own = if address == 0 { Word::UNSET } else { C::inward(unsafe { read(address) }) };
        Self { address, own }
    }

    /// The library's argument.
    #[inline(always)]
    pub fn own(&mut self) -> *mut C::Own {
        if self.address == 0 { ptr::null_mut() } else { &raw mut self.own }
    }

    /// Gives the program the result.
    #[inline(always)]
    pub fn finish(&self) {
        if self.own != Word::UNSET {
            // SAFETY: the promise that the constructor was given.
            unsafe { write(self.address, C::outward(self.own)) }
        }
    }
}

/// Several values. They are copied only once this is in its place, since moving them would cost more.
pub struct Array<C: Conversion> {
    address: usize,
    count: usize,
    is_read: bool,
    own: SmallVec<[C::Own; 8]>,
}

impl<C: Conversion> Array<C> {
    /// Those that the call only reads.
    #[inline(always)]
    pub unsafe fn input(address: usize, count: i64) -> Self {
        Self { address, count: count_at(address, count), is_read: true, own: SmallVec::new() }
    }

    /// Those that the call reads, and may change.
    #[inline(always)]
    pub unsafe fn both(address: usize, count: i64) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::input(address, count) }
    }

    /// Room for those that the call sets.
    #[inline(always)]
    pub unsafe fn output(address: usize, count: i64) -> Self {
        Self { address, count: count_at(address, count), is_read: false, own: SmallVec::new() }
    }

    #[inline(always)]
    fn place(address: usize, at: usize) -> usize {
        address + at * size_of::<C::Foreign>()
    }

    /// The library's argument.
    #[inline(always)]
    pub fn own(&mut self) -> *mut C::Own {
        let (address, is_read) = (self.address, self.is_read);
        fill_up(&mut self.own, self.count, |at| match is_read {
            // SAFETY: the promise that the constructor was given.
            true => C::inward(unsafe { read(Self::place(address, at)) }),
            false => Word::UNSET,
        });
        if address == 0 { ptr::null_mut() } else { self.own.as_mut_ptr() }
    }

    /// Gives the program the results.
    #[inline(always)]
    pub fn finish(&self) {
        for (at, &own) in self.own.iter().enumerate().filter(|it| *it.1 != Word::UNSET) {
            // SAFETY: the promise that the constructor was given.
            unsafe { write(Self::place(self.address, at), C::outward(own)) }
        }
    }
}
