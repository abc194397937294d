//! Error codes.
//!
//! Programs compare Open MPI's codes with classes, and the standard's have 14 bits. So a program
//! gets only the class of the library's code, and that class stands for its latest error's message.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::conversion::{Conversion, Interface};

/// The library's `MPI_ERR_OTHER`.
pub const OTHER_CLASS: c_int = 15;
/// The library's `MPI_ERR_LASTCODE`. The program's own classes and codes follow it.
const LAST_CODE: c_int = 0x3fff_ffff;
/// A code's low bits are its class.
const CLASSES: usize = 1 << 7;

static LATEST: [AtomicI32; CLASSES] = [const { AtomicI32::new(0) }; CLASSES];

/// Converts codes and classes.
pub struct ErrorCode<I>(PhantomData<I>);

impl<I: Interface> Conversion for ErrorCode<I> {
    type Foreign = c_int;
    type Own = c_int;

    fn inward(code: c_int) -> c_int {
        if code >= I::LAST_CODE {
            return LAST_CODE.saturating_add(code - I::LAST_CODE);
        }
        let class = I::Class::inward(code);
        let latest = LATEST.get(class as usize).map_or(0, |it| it.load(Ordering::Relaxed));
        if latest == 0 { class } else { latest }
    }

    #[inline(always)]
    fn outward(code: c_int) -> c_int {
        if code == 0 { 0 } else { failure::<I>(code) }
    }
}

#[cold]
fn failure<I: Interface>(code: c_int) -> c_int {
    match code {
        ..0 => code,
        LAST_CODE.. => code - LAST_CODE + I::LAST_CODE,
        _ => {
            let class = code as usize % CLASSES;
            if code as usize != class {
                LATEST[class].store(code, Ordering::Relaxed);
            }
            I::Class::outward(class as c_int)
        }
    }
}

/// The library's class for one of the program's, without a message.
pub(crate) fn bare_class(code: c_int) -> c_int {
    if (0..LAST_CODE).contains(&code) { code % CLASSES as c_int } else { code }
}
