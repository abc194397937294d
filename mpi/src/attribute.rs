//! Values that programs cache on communicators, windows and datatypes.
//!
//! The program's callbacks may call MPI, so none runs under a lock.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use crate::common::{KIND, with_common};
use crate::error::LAST_CLASS;
use crate::prelude::*;

type Copier = unsafe extern "C" fn(c_int, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
type Deleter = unsafe extern "C" fn(c_int, c_int, usize, usize) -> c_int;

struct Key {
    /// The null handle of the objects that it is for.
    kind: c_int,
    copy: Option<Copier>,
    delete: Option<Deleter>,
    state: usize,
    is_freed: AtomicBool,
}

static KEYS: Table<Key> = Table::new(MPI_KEYVAL_INVALID);

#[derive(Clone)]
struct Attribute {
    handle: c_int,
    /// None for a predefined attribute.
    key: Option<Ref<Key>>,
    value: usize,
}

impl Attribute {
    fn delete(&self, object: c_int) -> Result {
        let Some(&Key { delete: Some(delete), state, .. }) = self.key.as_deref() else {
            return Ok(());
        };
        // SAFETY: the program gave this function for this purpose.
        Error::of_callback(unsafe { delete(object, self.handle, self.value, state) }, "delete")
    }

    fn copy(&self, object: c_int) -> Result<Option<Self>> {
        let Some(&Key { copy: Some(copy), state, .. }) = self.key.as_deref() else {
            return Ok(None);
        };
        let (mut value, mut is_copied) = (0, 0);
        // SAFETY: as above.
        let code =
            unsafe { copy(object, self.handle, state, self.value, &mut value, &mut is_copied) };
        Error::of_callback(code, "copy")?;
        Ok((is_copied != 0).then(|| Self { value, ..self.clone() }))
    }
}

/// A freed key keeps its handle for as long as an attribute has it.
fn release_if_unused(handle: c_int) {
    // The table and this call hold one reference each.
    if let Some(Ref::Shared(key)) = KEYS.get(handle)
        && key.is_freed.load(Ordering::Relaxed)
        && Arc::strong_count(&key) == 2
        && key.is_freed.swap(false, Ordering::Relaxed)
    {
        KEYS.remove(handle);
    }
}

/// One object's attributes, oldest first.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<Attribute>>);

impl Attributes {
    /// Sets a predefined attribute, which the program can only read.
    pub fn preset(&self, handle: c_int, value: usize) {
        lock(&self.0).push(Attribute { handle, key: None, value });
    }

    /// Gives a duplicate of `object` what the copy callbacks say. If one fails, it gets nothing.
    pub fn copy_to(&self, object: c_int, duplicate: &Self, its_handle: c_int) -> Result {
        let attributes = lock(&self.0).clone();
        for attribute in attributes {
            let copy = attribute.copy(object).inspect_err(|_| _ = duplicate.clear(its_handle))?;
            lock(&duplicate.0).extend(copy);
        }
        Ok(())
    }

    /// Deletes them all, newest first. `object` must still be valid, for the callbacks.
    pub fn clear(&self, object: c_int) -> Result {
        loop {
            let Some(handle) = lock(&self.0).last().map(|last| last.handle) else { return Ok(()) };
            self.delete(object, handle)?;
        }
    }

    fn find(&self, handle: c_int) -> Option<Attribute> {
        lock(&self.0).iter().find(|attribute| attribute.handle == handle).cloned()
    }

    fn delete(&self, object: c_int, handle: c_int) -> Result {
        self.find(handle).map_or(Ok(()), |attribute| attribute.delete(object))?;
        lock(&self.0).retain(|attribute| attribute.handle != handle);
        release_if_unused(handle);
        Ok(())
    }
}

/// The address of the integer that a predefined key has on every communicator.
fn of_job(handle: c_int) -> Result<Option<usize>> {
    static TAG_UB: AtomicI32 = AtomicI32::new(rankwire::MAX_TAG as c_int);
    static HOST: AtomicI32 = AtomicI32::new(MPI_PROC_NULL);
    static IO: AtomicI32 = AtomicI32::new(MPI_ANY_SOURCE);
    static ZERO: AtomicI32 = AtomicI32::new(0);
    let integer = match handle {
        MPI_TAG_UB => &TAG_UB,
        MPI_HOST => &HOST,
        MPI_IO => &IO,
        MPI_WTIME_IS_GLOBAL | MPI_APPNUM => &ZERO,
        MPI_LASTUSEDCODE => &LAST_CLASS,
        MPI_UNIVERSE_SIZE => return Ok(None),
        _ => return key(handle, MPI_COMM_NULL.0).map(|_| None),
    };
    Ok(Some(integer.as_ptr().expose_provenance()))
}

fn key(handle: c_int, object: c_int) -> Result<Ref<Key>> {
    KEYS.get(handle).filter(|key| key.kind == object & KIND).ok_or_else(|| {
        Error::bad_handle(
            MPI_ERR_KEYVAL,
            "one of the program's keys for this kind of object",
            handle,
        )
    })
}

fn create_key(
    kind: c_int,
    (copy, delete): (Option<Copier>, Option<Deleter>),
    handle: Ptr<c_int>,
    state: usize,
) -> Result {
    handle.set(KEYS.insert(Key { kind, copy, delete, state, is_freed: false.into() })?)
}

fn free_key(kind: c_int, handle: Ptr<c_int>) -> Result {
    key(handle.get()?, kind)?.is_freed.store(true, Ordering::Relaxed);
    release_if_unused(handle.get()?);
    handle.set(MPI_KEYVAL_INVALID)
}

fn set(object: c_int, handle: c_int, value: usize) -> Result {
    with_common(object, |Common { attributes, .. }| {
        let key = Some(key(handle, object)?);
        attributes.delete(object, handle)?;
        lock(&attributes.0).push(Attribute { handle, key, value });
        Ok(())
    })
}

fn get(object: c_int, handle: c_int, value: Ptr<usize>, is_set: Ptr<c_int>) -> Result {
    let found = match with_common(object, |common| Ok(common.attributes.find(handle)))? {
        Some(attribute) => Some(attribute.value),
        None if object & KIND == MPI_COMM_NULL.0 => of_job(handle)?,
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
        set(object.0, key, value)
    }

    fn MPI_Win_set_attr(object: MPI_Win, key: c_int, value: usize) -> Result {
        set(object.0, key, value)
    }

    fn MPI_Type_set_attr(object: MPI_Datatype, key: c_int, value: usize) -> Result {
        set(object.0, key, value)
    }

    fn MPI_Attr_put(object: MPI_Comm, key: c_int, value: usize) -> Result {
        set(object.0, key, value)
    }

    fn MPI_Comm_get_attr(
        object: MPI_Comm,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set)
    }

    fn MPI_Win_get_attr(
        object: MPI_Win,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set)
    }

    fn MPI_Type_get_attr(
        object: MPI_Datatype,
        key: c_int,
        value: Ptr<usize>,
        is_set: Ptr<c_int>,
    ) -> Result {
        get(object.0, key, value, is_set)
    }

    fn MPI_Attr_get(object: MPI_Comm, key: c_int, value: Ptr<usize>, is_set: Ptr<c_int>) -> Result {
        get(object.0, key, value, is_set)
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
