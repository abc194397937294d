//! The calls that look up error codes, and add the program's own.

use std::sync::atomic::Ordering;

use crate::error::{LAST_CLASS, add, added, class_of, remove, text_of};
use crate::prelude::*;

fn unknown(code: c_int) -> Error {
    Error::new(MPI_ERR_ARG, format_args!("{code} is not an error code that this call accepts"))
}

fn remove_added(code: c_int, is_class: bool) -> Result {
    added(code, |entry| entry.class)
        .filter(|&class| (class == code) == is_class)
        .ok_or_else(|| unknown(code))?;
    remove(code)
}

fn remove_text(code: c_int) -> Result {
    added(code, |entry| entry.text.clear()).ok_or_else(|| unknown(code))
}

export!(
    fn MPI_Error_class(code: c_int, class: Ptr<c_int>) -> Result {
        class.set(class_of(code).ok_or_else(|| unknown(code))?)
    }

    fn MPI_Error_string(code: c_int, text: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        len.set(int(text.put_text(text_of(code), MPI_MAX_ERROR_STRING as usize)?)?)
    }

    fn MPI_Add_error_class(class: Ptr<c_int>) -> Result {
        let added = add(None);
        LAST_CLASS.fetch_max(added, Ordering::Relaxed);
        class.set(added)
    }

    fn MPI_Add_error_code(class: c_int, code: Ptr<c_int>) -> Result {
        class_of(class).filter(|&own| own == class).ok_or_else(|| unknown(class))?;
        code.set(add(Some(class)))
    }

    fn MPI_Add_error_string(code: c_int, text: Ptr<c_char>) -> Result {
        let text = text.bytes()?.to_vec();
        added(code, |entry| entry.text = text).ok_or_else(|| unknown(code))
    }

    fn MPI_Remove_error_class(class: c_int) -> Result {
        remove_added(class, true)
    }

    fn MPI_Remove_error_code(code: c_int) -> Result {
        remove_added(code, false)
    }

    fn MPI_Remove_error_string(code: c_int) -> Result {
        remove_text(code)
    }

    fn MPIX_Delete_error_class(class: c_int) -> Result {
        remove_added(class, true)
    }

    fn MPIX_Delete_error_code(code: c_int) -> Result {
        remove_added(code, false)
    }

    fn MPIX_Delete_error_string(code: c_int) -> Result {
        remove_text(code)
    }
);
