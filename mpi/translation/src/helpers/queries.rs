//! Answers that depend on the interface.

use std::ffi::c_int;
use std::{ptr, slice};

use crate::arguments::write;
use crate::call;
use crate::conversion::{Conversion, Interface};

const SUBARRAY: c_int = 13;
const DARRAY: c_int = 14;

/// `MPI_Get_version`.
pub unsafe fn version<I: Interface>(major: usize, minor: usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = call!(MPI_Get_version(major, minor));
        if I::IS_STANDARD {
            write::<c_int>(major, 5);
            write::<c_int>(minor, 0);
        }
        code
    }
}

/// `MPI_Abi_get_version`.
pub unsafe fn interface_version<I: Interface>(major: usize, minor: usize) -> c_int {
    let version: [c_int; 2] = if I::IS_STANDARD { [1, 0] } else { [-1, -1] };
    // SAFETY: the caller's promise.
    unsafe {
        write(major, version[0]);
        write(minor, version[1]);
    }
    0
}

/// `MPI_Type_get_contents`.
pub unsafe fn contents<I: Interface>(
    datatype: c_int,
    most_integers: c_int,
    most_addresses: c_int,
    most_types: c_int,
    integers: usize,
    addresses: usize,
    types: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = call!(MPI_Type_get_contents(
            datatype,
            most_integers,
            most_addresses,
            most_types,
            integers,
            addresses,
            types
        ));
        if code == 0 { convert_recipe::<I>(datatype, integers) } else { code }
    }
}

/// `MPI_Type_get_contents_c`.
#[allow(clippy::too_many_arguments)]
pub unsafe fn large_contents<I: Interface>(
    datatype: c_int,
    most_integers: i64,
    most_addresses: i64,
    most_counts: i64,
    most_types: i64,
    integers: usize,
    addresses: usize,
    counts: usize,
    types: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = call!(MPI_Type_get_contents_c(
            datatype,
            most_integers,
            most_addresses,
            most_counts,
            most_types,
            integers,
            addresses,
            counts,
            types
        ));
        if code == 0 { convert_recipe::<I>(datatype, integers) } else { code }
    }
}

/// The integers of an array's recipe end with its order. Before that a distributed one has, for each
/// dimension, its distribution, that distribution's argument, and its number of processes.
unsafe fn convert_recipe<I: Interface>(datatype: c_int, integers: usize) -> c_int {
    let (mut count, mut unused, mut combiner) = (0_i64, 0_i64, 0);
    let (counted, unused) = (&raw mut count, &raw mut unused);
    // SAFETY: each pointer is to an integer of the width that is written.
    let code = unsafe {
        call!(MPI_Type_get_envelope_c(datatype, counted, unused, unused, unused, &raw mut combiner))
    };
    if ![SUBARRAY, DARRAY].contains(&combiner) {
        return code;
    }
    let start = ptr::with_exposed_provenance_mut::<c_int>(integers);
    // SAFETY: the library has just written that many there.
    let integers = unsafe { slice::from_raw_parts_mut(start, count as usize) };
    let (order, rest) = integers.split_last_mut().expect("it has an order");
    *order = I::Order::outward(*order);
    if combiner == DARRAY {
        let dimensions = rest[2] as usize;
        let mut lists = rest.rchunks_mut(dimensions).skip(1);
        lists.next().into_iter().flatten().for_each(|it| *it = I::Darg::outward(*it));
        lists.next().into_iter().flatten().for_each(|it| *it = I::Distribution::outward(*it));
    }
    0
}
