//! Statuses. Open MPI's has 24 bytes, and the standard's has those and 8 more.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::offset_of;

use smallvec::SmallVec;

use crate::arguments::{count_at, fill_up, read, write};
use crate::codes::ErrorCode;
use crate::conversion::{Conversion, Interface, Word};

/// The library's `MPI_STATUS_IGNORE`. The program's is null.
const IGNORED: usize = 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Foreign {
    source: c_int,
    tag: c_int,
    error: c_int,
    is_cancelled: c_int,
    bytes: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Own {
    low_bytes: u32,
    high_bytes_and_cancelled: u32,
    source: c_int,
    tag: c_int,
    error: c_int,
}

const UNSET: Own = Own {
    low_bytes: 0,
    high_bytes_and_cancelled: 0,
    source: Word::UNSET,
    tag: 0,
    error: Word::UNSET,
};

/// Translated statuses, as `Array` is for single values.
pub struct Statuses<I> {
    address: usize,
    count: usize,
    own: SmallVec<[Own; 8]>,
    interface: PhantomData<I>,
}

impl<I: Interface> Statuses<I> {
    const SIZE: usize = if I::IS_STANDARD { 32 } else { size_of::<Foreign>() };

    /// Room for those that the call sets.
    #[inline(always)]
    pub unsafe fn output(address: usize, count: i64) -> Self {
        Self {
            address,
            count: count_at(address, count),
            own: SmallVec::new(),
            interface: PhantomData,
        }
    }

    /// One that the call only reads.
    #[inline(always)]
    pub unsafe fn input(address: usize, count: i64) -> Self {
        // SAFETY: the caller's promise.
        let mut statuses = unsafe { Self::output(address, count) };
        if statuses.count > 0 {
            // SAFETY: as above.
            let status: Foreign = unsafe { read(address) };
            let high = (status.bytes >> 32 << 1) as u32;
            statuses.own.push(Own {
                low_bytes: status.bytes as u32,
                high_bytes_and_cancelled: high | u32::from(status.is_cancelled != 0),
                source: I::Rank::inward(status.source),
                tag: I::Tag::inward(status.tag),
                error: ErrorCode::<I>::inward(status.error),
            });
        }
        statuses
    }

    /// One that the call changes. Its error, which may be any number, is kept unless that sets it.
    pub unsafe fn both(address: usize, count: i64) -> Self {
        // SAFETY: the caller's promise.
        let mut statuses = unsafe { Self::input(address, count) };
        statuses.own.iter_mut().for_each(|own| own.error = Word::UNSET);
        statuses
    }

    /// The library's argument.
    #[inline(always)]
    pub fn own(&mut self) -> usize {
        fill_up(&mut self.own, self.count, |_| UNSET);
        if self.address == 0 { IGNORED } else { self.own.as_mut_ptr().expose_provenance() }
    }

    /// Gives the program what the call wrote. Most calls leave the error alone.
    #[inline(always)]
    pub fn finish(&self) {
        for (at, own) in self.own.iter().enumerate() {
            let place = self.address + at * Self::SIZE;
            let high = u64::from(own.high_bytes_and_cancelled >> 1);
            // SAFETY: the promise that the constructor was given.
            unsafe {
                if own.source != Word::UNSET {
                    write(place, [I::Rank::outward(own.source), I::Tag::outward(own.tag)]);
                    write(
                        place + offset_of!(Foreign, is_cancelled),
                        own.high_bytes_and_cancelled & 1,
                    );
                    write(
                        place + offset_of!(Foreign, bytes),
                        high << 32 | u64::from(own.low_bytes),
                    );
                }
                if own.error != Word::UNSET {
                    write(place + offset_of!(Foreign, error), ErrorCode::<I>::outward(own.error));
                }
            }
        }
    }
}

/// Open MPI's status has one layout in C and in both kinds of Fortran.
pub unsafe fn copy_status(from: usize, to: usize) {
    if from != 0 {
        // SAFETY: the caller's promise.
        unsafe { write::<Foreign>(to, read(from)) }
    }
}

/// Runs `fill` on a status of the program's kind, and gives the library what it wrote.
pub(crate) unsafe fn fill_own<I: Interface, R>(own: usize, fill: impl FnOnce(usize) -> R) -> R {
    let mut room = [0_u64; 4];
    let address = room.as_mut_ptr().expose_provenance();
    // SAFETY: `room` holds a status of either interface, and the library gave one of its own.
    unsafe {
        let mut statuses = Statuses::<I>::output(address, 1);
        statuses.own.push(read(own));
        statuses.finish();
        let result = fill(address);
        write(own, Statuses::<I>::input(address, 1).own[0]);
        result
    }
}
