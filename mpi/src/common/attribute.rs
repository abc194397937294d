//! Values that programs cache on communicators, windows and datatypes.
//!
//! The program's callbacks may call MPI, so none runs under a lock.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::KIND;
use crate::prelude::*;

pub type Copier = unsafe extern "C" fn(c_int, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
pub type Deleter = unsafe extern "C" fn(c_int, c_int, usize, usize) -> c_int;

pub struct Key {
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

    pub fn set(&self, object: c_int, handle: c_int, value: usize) -> Result {
        let key = Some(key(handle, object)?);
        self.delete(object, handle)?;
        lock(&self.0).push(Attribute { handle, key, value });
        Ok(())
    }

    pub fn value(&self, handle: c_int) -> Option<usize> {
        self.find(handle).map(|attribute| attribute.value)
    }

    fn find(&self, handle: c_int) -> Option<Attribute> {
        lock(&self.0).iter().find(|attribute| attribute.handle == handle).cloned()
    }

    pub fn delete(&self, object: c_int, handle: c_int) -> Result {
        self.find(handle).map_or(Ok(()), |attribute| attribute.delete(object))?;
        lock(&self.0).retain(|attribute| attribute.handle != handle);
        release_if_unused(handle);
        Ok(())
    }
}

pub fn key(handle: c_int, object: c_int) -> Result<Ref<Key>> {
    KEYS.get(handle).filter(|key| key.kind == object & KIND).ok_or_else(|| {
        Error::bad_handle(
            MPI_ERR_KEYVAL,
            "one of the program's keys for this kind of object",
            handle,
        )
    })
}

pub fn create_key(
    kind: c_int,
    (copy, delete): (Option<Copier>, Option<Deleter>),
    handle: Ptr<c_int>,
    state: usize,
) -> Result {
    handle.set(KEYS.insert(Key { kind, copy, delete, state, is_freed: false.into() })?)
}

pub fn free_key(kind: c_int, handle: Ptr<c_int>) -> Result {
    key(handle.get()?, kind)?.is_freed.store(true, Ordering::Relaxed);
    release_if_unused(handle.get()?);
    handle.set(MPI_KEYVAL_INVALID)
}
