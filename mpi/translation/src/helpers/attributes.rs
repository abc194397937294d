//! Attributes and their keys. `H` converts the object, and `V` the values.
//!
//! A value that Fortran set is an integer, and C sees a pointer to it. The library keeps which
//! language set each, through the functions that MPICH's Fortran bindings call.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

use super::call_back;
use super::callbacks::{COMM, WIN};
use crate::arguments::{read, write};
use crate::call;
use crate::codes::ErrorCode;
use crate::conversion::{Conversion, Foreign, Handle, Interface, Word};

/// What the library calls a value that is set as a pointer, an address-sized integer, or an `INTEGER`.
const POINTER: c_int = 0;
const ADDRESS: c_int = 1;
const INTEGER: c_int = 3;

/// The standard interface's `MPI_COMM_DUP_FN` and its like.
const DUPLICATE: usize = 1;

const HOST: c_int = 0x6440_0003;
const IO: c_int = 0x6440_0005;
const LAST_USED_CODE: c_int = 0x6440_000b;
const BASE: c_int = 0x6600_0001;
const SIZE: c_int = 0x6600_0003;
const FLAVOR: c_int = 0x6600_0007;
const MODEL: c_int = 0x6600_0009;

fn is_predefined(key: c_int) -> bool {
    [HOST, BASE].iter().any(|known| key & !0xf == known & !0xf)
}

fn language<I: Interface, V: Conversion>() -> c_int {
    match size_of::<V::Foreign>() {
        _ if !I::IS_FORTRAN => POINTER,
        4 => INTEGER,
        _ => ADDRESS,
    }
}

/// What a callback is given for a value that `set_by` set.
fn as_seen<I: Interface, V: Conversion<Own = isize>>(
    value: isize,
    set_by: c_int,
    narrow: &c_int,
) -> V::Foreign {
    let is_pointed_to = !I::IS_FORTRAN && set_by == INTEGER;
    V::outward(if is_pointed_to {
        (&raw const *narrow).expose_provenance() as isize
    } else {
        value
    })
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn copy<I: Interface, H: Handle, V: Conversion<Own = isize>>(
    function: usize,
    object: H::Own,
    key: c_int,
    state: isize,
    set_by: c_int,
    value: isize,
    copied: &mut isize,
    is_copied: &mut c_int,
) -> c_int {
    if function == DUPLICATE {
        (*copied, *is_copied) = (value, 1);
        return 0;
    }
    let (object, state, narrow) = (H::outward(object), V::outward(state), value as c_int);
    let (seen, mut result) = (as_seen::<I, V>(value, set_by, &narrow), V::outward(0));
    let (place, flag) = (&raw mut result, &raw mut *is_copied);
    // SAFETY: the program gave this function for this purpose.
    let code = unsafe {
        call_back!(
            function,
            (object, key, state, seen, place, flag),
            (&raw const object, &raw const key, &raw const state, &raw const seen, place, flag)
        )
    };
    *copied = if result == seen { value } else { V::inward(result) };
    code
}

unsafe extern "C" fn delete<I: Interface, H: Handle, V: Conversion<Own = isize>>(
    function: usize,
    object: H::Own,
    key: c_int,
    set_by: c_int,
    value: isize,
    state: isize,
) -> c_int {
    let (object, state, narrow) = (H::outward(object), V::outward(state), value as c_int);
    let seen: Foreign<V> = as_seen::<I, V>(value, set_by, &narrow);
    // SAFETY: the program gave this function for this purpose.
    unsafe {
        call_back!(
            function,
            (object, key, seen, state),
            (&raw const object, &raw const key, &raw const seen, &raw const state)
        )
    }
}

/// `MPI_Comm_create_keyval` and its like.
pub unsafe fn create_key<I: Interface, H: Handle, V: Conversion<Own = isize>>(
    copier: usize,
    deleter: usize,
    key: *mut c_int,
    state: isize,
) -> c_int {
    // SAFETY: the caller's promise. The library calls the program's functions only through ours.
    unsafe {
        let code = match H::NULL {
            COMM => call!(MPI_Comm_create_keyval(copier, deleter, key, state)),
            WIN => call!(MPI_Win_create_keyval(copier, deleter, key, state)),
            _ => call!(MPI_Type_create_keyval(copier, deleter, key, state)),
        };
        if code == 0 {
            let ours = (copy::<I, H, V> as *const (), delete::<I, H, V> as *const ());
            call!(MPII_Keyval_set_proxy(*key, ours.0, ours.1) -> ());
        }
        code
    }
}

/// `MPI_Comm_set_attr` and its like.
pub unsafe fn set_attribute<I: Interface, H: Handle, V: Conversion>(
    object: c_int,
    key: c_int,
    value: isize,
) -> c_int {
    let language = language::<I, V>();
    // SAFETY: none of the arguments is read as a pointer.
    unsafe {
        match H::NULL {
            COMM => call!(MPII_Comm_set_attr(object, key, value, language)),
            WIN => call!(MPII_Win_set_attr(object, key, value, language)),
            _ => call!(MPII_Type_set_attr(object, key, value, language)),
        }
    }
}

/// `MPI_Comm_get_attr` and its like.
pub unsafe fn get_attribute<I: Interface, H: Handle, V: Conversion>(
    object: c_int,
    key: c_int,
    value: *mut isize,
    is_set: usize,
) -> c_int {
    let language = if is_predefined(key) { POINTER } else { language::<I, V>() };
    // SAFETY: the caller's promise. A predefined attribute points to an integer, but for the base.
    unsafe {
        let code = match H::NULL {
            COMM => call!(MPII_Comm_get_attr(object, key, value, is_set, language)),
            WIN => call!(MPII_Win_get_attr(object, key, value, is_set, language)),
            _ => call!(MPII_Type_get_attr(object, key, value, is_set, language)),
        };
        if code == 0 && !value.is_null() && *value != Word::UNSET && is_predefined(key) {
            write(value.expose_provenance(), predefined::<I>(key, *value as usize));
        }
        code
    }
}

/// A predefined attribute in the program's terms, from the pointer that the library gave.
unsafe fn predefined<I: Interface>(key: c_int, pointer: usize) -> isize {
    // SAFETY: the caller's promise.
    let integer = || unsafe { read::<c_int>(pointer) };
    let converted = match key {
        HOST | IO => I::Rank::outward(integer()),
        LAST_USED_CODE => ErrorCode::<I>::outward(integer()),
        FLAVOR => I::Flavor::outward(integer()),
        MODEL => I::Model::outward(integer()),
        _ if key == BASE || !I::IS_FORTRAN => return pointer as isize,
        // SAFETY: the caller's promise.
        SIZE => return unsafe { read(pointer) },
        _ => integer(),
    };
    if I::IS_FORTRAN { converted as isize } else { lasting(converted) }
}

/// The address of an integer that stays for the life of the process.
fn lasting(value: c_int) -> isize {
    static KEPT: Mutex<BTreeMap<c_int, Box<c_int>>> = Mutex::new(BTreeMap::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    (&raw const **kept.entry(value).or_insert_with(|| value.into())).expose_provenance() as isize
}
