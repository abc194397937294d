//! Values that programs cache on communicators, windows and datatypes.
//!
//! The program's callbacks may call MPI, so none runs under a lock.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::KIND;
use crate::prelude::*;

pub type Copier = unsafe extern "C" fn(c_int, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
pub type Deleter = unsafe extern "C" fn(c_int, c_int, usize, usize) -> c_int;

/// What another language's bindings give, to call that language's callbacks. The callback comes first.
pub type CopyProxy =
    unsafe extern "C" fn(Copier, c_int, c_int, usize, Form, usize, *mut usize, *mut c_int) -> c_int;
pub type DeleteProxy = unsafe extern "C" fn(Deleter, c_int, c_int, Form, usize, usize) -> c_int;

/// How a value is set or asked for. The numbers are those that MPICH's bindings pass.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Form(c_int);

impl Form {
    /// From C.
    pub const POINTER: Self = Self(0);
    /// Fortran's `INTEGER(KIND=MPI_ADDRESS_KIND)`.
    pub const ADDRESS: Self = Self(1);
    /// Fortran's default `INTEGER`.
    pub const INTEGER: Self = Self(3);

    fn fit(self, value: usize) -> usize {
        if self == Self::INTEGER { value as c_int as usize } else { value }
    }
}

pub struct Key {
    /// The null handle of the objects that it is for.
    kind: c_int,
    copy: Option<Copier>,
    delete: Option<Deleter>,
    state: usize,
    proxies: OnceLock<(CopyProxy, DeleteProxy)>,
    is_freed: AtomicBool,
}

static KEYS: Table<Key> = Table::new(MPI_KEYVAL_INVALID);

#[derive(Clone)]
struct Attribute {
    handle: c_int,
    /// None for a predefined attribute.
    key: Option<Ref<Key>>,
    form: Form,
    /// It has an address of its own, since C gets a pointer to an integer that Fortran has set.
    value: Arc<usize>,
}

impl Attribute {
    fn new(handle: c_int, key: Option<Ref<Key>>, form: Form, value: usize) -> Self {
        Self { handle, key, form, value: form.fit(value).into() }
    }

    fn seen_as(&self, form: Form) -> usize {
        if form != Form::POINTER || self.form == Form::POINTER {
            return form.fit(*self.value);
        }
        let is_low_half_last = cfg!(target_endian = "big") && self.form == Form::INTEGER;
        Arc::as_ptr(&self.value).expose_provenance() + if is_low_half_last { 4 } else { 0 }
    }

    fn delete(&self, object: c_int) -> Result {
        let Some(Key { delete: Some(delete), state, proxies, .. }) = self.key.as_deref() else {
            return Ok(());
        };
        // SAFETY: the program gave these functions for this purpose.
        let code = unsafe {
            match proxies.get() {
                Some((_, proxy)) => {
                    proxy(*delete, object, self.handle, self.form, *self.value, *state)
                }
                None => delete(object, self.handle, self.seen_as(Form::POINTER), *state),
            }
        };
        Error::of_callback(code, "delete")
    }

    fn copy(&self, object: c_int) -> Result<Option<Self>> {
        let Some(Key { copy: Some(copy), state, proxies, .. }) = self.key.as_deref() else {
            return Ok(None);
        };
        let (handle, form, pointer) = (self.handle, self.form, self.seen_as(Form::POINTER));
        let (mut new, mut is_copied) = (0, 0);
        // SAFETY: as above.
        let code = unsafe {
            match proxies.get() {
                Some((proxy, _)) => proxy(
                    *copy,
                    object,
                    handle,
                    *state,
                    form,
                    *self.value,
                    &mut new,
                    &mut is_copied,
                ),
                None => copy(object, handle, *state, pointer, &mut new, &mut is_copied),
            }
        };
        Error::of_callback(code, "copy")?;
        Ok((is_copied != 0).then(|| match proxies.get() {
            Some(_) => Self::new(handle, self.key.clone(), form, new),
            None if new == pointer => self.clone(),
            None => Self::new(handle, self.key.clone(), Form::POINTER, new),
        }))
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
    pub fn preset(&self, handle: c_int, form: Form, value: usize) {
        lock(&self.0).push(Attribute::new(handle, None, form, value));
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

    pub fn set(&self, object: c_int, handle: c_int, form: Form, value: usize) -> Result {
        let key = Some(key(handle, object)?);
        self.delete(object, handle)?;
        lock(&self.0).push(Attribute::new(handle, key, form, value));
        Ok(())
    }

    pub fn value(&self, handle: c_int, form: Form) -> Option<usize> {
        self.find(handle).map(|attribute| attribute.seen_as(form))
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
    handle.set(KEYS.insert(Key {
        kind,
        copy,
        delete,
        state,
        proxies: OnceLock::new(),
        is_freed: false.into(),
    })?)
}

pub fn set_proxies(handle: c_int, proxies: (CopyProxy, DeleteProxy)) -> Result {
    let key = KEYS.get(handle).ok_or_else(|| Error::bad_handle(MPI_ERR_KEYVAL, "a key", handle))?;
    key.proxies.get_or_init(|| proxies);
    Ok(())
}

pub fn free_key(kind: c_int, handle: Ptr<c_int>) -> Result {
    key(handle.get()?, kind)?.is_freed.store(true, Ordering::Relaxed);
    release_if_unused(handle.get()?);
    handle.set(MPI_KEYVAL_INVALID)
}
