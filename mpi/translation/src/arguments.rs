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

/// Several values.
pub struct Array<C: Conversion> {
    address: usize,
    own: SmallVec<[C::Own; 128]>,
}

impl<C: Conversion> Array<C> {
    /// Those that the call only reads.
    #[inline(always)]
    pub unsafe fn input(address: usize, count: i64) -> Self {
        let places = (0..count_at(address, count)).map(|at| Self::place(address, at));
        // SAFETY: the caller's promise.
        Self { address, own: places.map(|place| C::inward(unsafe { read(place) })).collect() }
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
        Self { address, own: SmallVec::from_elem(Word::UNSET, count_at(address, count)) }
    }

    #[inline(always)]
    fn place(address: usize, at: usize) -> usize {
        address + at * size_of::<C::Foreign>()
    }

    /// The library's argument.
    #[inline(always)]
    pub fn own(&mut self) -> *mut C::Own {
        if self.address == 0 { ptr::null_mut() } else { self.own.as_mut_ptr() }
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
