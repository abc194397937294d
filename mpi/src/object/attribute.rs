//! The calls on attributes and their keys.

use std::env;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering};

use super::with_common;
use crate::common::KIND;
use crate::common::attribute::{
    Copier, CopyProxy, DeleteProxy, Deleter, Form, create_key, free_key, key, set_proxies,
};
use crate::error::LAST_CLASS;
use crate::prelude::*;

/// The integer that a predefined key has on every communicator, or for C its address.
fn of_job(handle: c_int, form: Form) -> Result<Option<usize>> {
    static TAG_UB: AtomicI32 = AtomicI32::new(rankwire::MAX_TAG as c_int);
    static HOST: AtomicI32 = AtomicI32::new(MPI_PROC_NULL);
    static IO: AtomicI32 = AtomicI32::new(MPI_ANY_SOURCE);
    static ZERO: AtomicI32 = AtomicI32::new(0);
    static PROGRAM: LazyLock<AtomicI32> = LazyLock::new(|| {
        // From `rankwire run`, or from Open MPI's launcher.
        let text =
            ["RANKWIRE_PROGRAM", "OMPI_MCA_orte_app_num"].into_iter().flat_map(env::var).next();
        text.and_then(|text| text.parse().ok()).unwrap_or(0).into()
    });
    let integer = match handle {
        MPI_TAG_UB => &TAG_UB,
        MPI_HOST => &HOST,
        MPI_IO => &IO,
        MPI_WTIME_IS_GLOBAL => &ZERO,
        MPI_APPNUM => &PROGRAM,
        MPI_LASTUSEDCODE => &LAST_CLASS,
        MPI_UNIVERSE_SIZE => return Ok(None),
        _ => return key(handle, MPI_COMM_NULL.0).map(|_| None),
    };
    Ok(Some(match form {
        Form::POINTER => integer.as_ptr().expose_provenance(),
        _ => integer.load(Ordering::Relaxed) as usize,
    }))
}

fn set(object: c_int, handle: c_int, value: usize, form: Form) -> Result {
    with_common(object, |common| common.attributes.set(object, handle, form, value))
}

fn get(object: c_int, handle: c_int, value: Ptr<usize>, is_set: Ptr<c_int>, form: Form) -> Result {
    // Fortran's name for a predefined key is one more than C's, which is odd.
    let is_predefined = [MPI_TAG_UB, MPI_WIN_BASE].contains(&(handle & !0xf | 1));
    let handle = if is_predefined { (handle - 1) | 1 } else { handle };
    let found = match with_common(object, |common| Ok(common.attributes.value(handle, form)))? {
        Some(value) => Some(value),
        None if object & KIND == MPI_COMM_NULL.0 => of_job(handle, form)?,
        None => key(handle, object).map(|_| None)?,
    };
    is_set.set(found.is_some().into())?;
    found.map_or(Ok(()), |found| value.set(found))
}

fn delete(object: c_int, handle: c_int) -> Result {
    key(handle, object)?;
    with_common(object, |common| common.attributes.delete(object, handle))
}

export!(
    fn MPI_Comm_create_keyval(
        copy: Option<Copier>,
        delete: Option<Deleter>,
        key: Ptr<c_int>,
        state: usize,
    ) -> Result {
        create_key(MPI_COMM_NULL.0, (copy, delete), key, state)
    }

    fn MPI_Keyval_create(
        copy: Option<Copier>,
        delete: Option<Deleter>,
        key: Ptr<c_int>,
        state: usize,
    ) -> Result {
        create_key(MPI_COMM_NULL.0, (copy, delete), key, state)
    }

    fn MPI_Win_create_keyval(
        copy: Option<Copier>,
        delete: Option<Deleter>,
        key: Ptr<c_int>,
        state: usize,
    ) -> Result {
        create_key(MPI_WIN_NULL.0, (copy, delete), key, state)
    }

    fn MPI_Type_create_keyval(
        copy: Option<Copier>,
        delete: Option<Deleter>,
        key: Ptr<c_int>,
        state: usize,
    ) -> Result {
        create_key(MPI_DATATYPE_NULL.0, (copy, delete), key, state)
    }

    fn MPI_Comm_free_keyval(key: Ptr<c_int>) -> Result {
        free_key(MPI_COMM_NULL.0, key)
    }

    fn MPI_Win_free_keyval(key: Ptr<c_int>) -> Result {
        free_key(MPI_WIN_NULL.0, key)
    }

    fn MPI_Type_free_keyval(key: Ptr<c_int>) -> Result {
        free_key(MPI_DATATYPE_NULL.0, key)
    }

    fn MPI_Keyval_free(key: Ptr<c_int>) -> Result {
        free_key(MPI_COMM_NULL.0, key)
    }

    fn MPI_Comm_set_attr(object: MPI_Comm, key: c_int, value: usize) -> Result {
        set(object.0, key, value, Form::POINTER)
    }

    fn MPI_Win_set_attr(object: MPI_Win, key: c_int, value: usize) -> Result {
        set(object.0, key, value, Form::POINTER)
    }

    fn MPI_Type_set_attr(object: MPI_Datatype, key: c_int, value: usize) -> Result {
        set(object.0, key, value, Form::POINTER)
    }

    fn MPI_Attr_put(object: MPI_Comm, key: c_int, value: usize) -> Result {
        set(object.0, key, value, Form::POINTER)
    }

    fn MPI_Comm_get_attr(
        object: MPI_Comm,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set, Form::POINTER)
    }

    fn MPI_Win_get_attr(
        object: MPI_Win,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set, Form::POINTER)
    }

    fn MPI_Type_get_attr(
        object: MPI_Datatype,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set, Form::POINTER)
    }

    fn MPI_Attr_get(object: MPI_Comm, key: c_int, value: Ptr<usize>, is_set: Ptr<c_int>) -> Result {
        get(object.0, key, value, is_set, Form::POINTER)
    }

    fn MPI_Comm_delete_attr(object: MPI_Comm, key: c_int) -> Result {
        delete(object.0, key)
    }

    fn MPI_Win_delete_attr(object: MPI_Win, key: c_int) -> Result {
        delete(object.0, key)
    }

    fn MPI_Type_delete_attr(object: MPI_Datatype, key: c_int) -> Result {
        delete(object.0, key)
    }

    fn MPI_Attr_delete(object: MPI_Comm, key: c_int) -> Result {
        delete(object.0, key)
    }
);

// What MPICH's bindings for other languages call. A value is always as wide as a pointer.
export!(
    fn MPII_Keyval_set_proxy(key: c_int, copy: CopyProxy, delete: DeleteProxy) -> Result {
        set_proxies(key, (copy, delete))
    }

    fn MPII_Comm_set_attr(object: MPI_Comm, key: c_int, value: usize, form: Form) -> Result {
        set(object.0, key, value, form)
    }

    fn MPII_Comm_get_attr(
        object: MPI_Comm,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
        form: Form,
    ) -> Result {
        get(object.0, key, value, is_set, form)
    }

    fn MPII_Win_set_attr(object: MPI_Win, key: c_int, value: usize, form: Form) -> Result {
        set(object.0, key, value, form)
    }

    fn MPII_Win_get_attr(
        object: MPI_Win,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
        form: Form,
    ) -> Result {
        get(object.0, key, value, is_set, form)
    }

    fn MPII_Type_set_attr(object: MPI_Datatype, key: c_int, value: usize, form: Form) -> Result {
        set(object.0, key, value, form)
    }

    fn MPII_Type_get_attr(
        object: MPI_Datatype,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
        form: Form,
    ) -> Result {
        get(object.0, key, value, is_set, form)
    }
);
