//! From the integers that programs hold to the objects behind them.
//!
//! As in MPICH, a handle's top two bits say that the program made the object, the next four give its
//! kind, and the rest number it. So a handle of another kind is never mistaken for a valid one.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;

use rankwire::__lock::BiasedLock;
use slab::Slab;

use crate::abi::*;
use crate::error::{Result, fail};

const MADE: c_int = 0xc000_0000_u32.cast_signed();
const NUMBERS: c_int = 1 << 26;

/// Values by handle, for use under a lock.
pub struct Slots<T> {
    kind: c_int,
    values: Slab<T>,
}

impl<T> Slots<T> {
    /// `null` is the kind's null handle.
    pub const fn new(null: c_int) -> Self {
        Self { kind: MADE | null, values: Slab::new() }
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Result<c_int> {
        if self.values.len() >= NUMBERS as usize {
            fail!(MPI_ERR_NO_MEM, "{NUMBERS} objects of this kind exist already; free some");
        }
        Ok(self.kind | self.values.insert(value) as c_int)
    }

    #[inline]
    pub fn get_mut(&mut self, handle: c_int) -> Option<&mut T> {
        self.values.get_mut((handle ^ self.kind) as u32 as usize)
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: c_int) -> Option<T> {
        self.values.try_remove((handle ^ self.kind) as u32 as usize)
    }

    pub fn take_all(&mut self) -> Slab<T> {
        std::mem::take(&mut self.values)
    }
}

/// Shared objects by handle. One that is removed lives on while an operation uses it.
pub struct Table<T>(BiasedLock<Slots<Arc<T>>>);

impl<T> Table<T> {
    /// `null` is the kind's null handle.
    pub const fn new(null: c_int) -> Self {
        Self(BiasedLock::new(Slots::new(null)))
    }

    pub fn insert(&self, value: impl Into<Arc<T>>) -> Result<c_int> {
        self.0.lock().insert(value.into())
    }

    #[inline]
    pub fn get(&self, handle: c_int) -> Option<Ref<T>> {
        self.0.lock().get_mut(handle).map(|value| Ref::Shared(value.clone()))
    }

    /// Spares `get`'s atomic operations. The table is locked meanwhile, so `visit` must not block.
    #[inline(always)]
    pub fn with<R>(&self, handle: c_int, visit: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.lock().get_mut(handle).map(|value| visit(value))
    }

    pub fn remove(&self, handle: c_int) -> Option<Arc<T>> {
        self.0.lock().remove(handle)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values.iter().map(|(_, value)| value.clone()).collect()
    }
}

/// An object in use. A predefined one costs no atomic operation.
pub enum Ref<T: 'static> {
    Static(&'static T),
    Shared(Arc<T>),
}

impl<T> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Static(value) => Self::Static(value),
            Self::Shared(value) => Self::Shared(value.clone()),
        }
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Static(value) => value,
            Self::Shared(value) => value,
        }
    }
}
