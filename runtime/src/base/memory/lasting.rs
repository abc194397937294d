//! The memory that Rankwire allocates itself, and so sees freed. A NIC can keep it registered from one
//! message to the next.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Nothing shorter is worth registering.
pub(super) const SHORTEST: usize = 32 << 10;

/// By their addresses.
static ALL: Mutex<BTreeMap<usize, Arc<Allocation>>> = Mutex::new(BTreeMap::new());

type Kept = Arc<dyn Any + Send + Sync>;

/// One allocation, and what transports keep with it until it is freed.
pub struct Allocation {
    extent: (usize, usize),
    kept: Mutex<BTreeMap<usize, Kept>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists an allocation.
///
/// # Safety
/// Its pages stay mapped and writable until [`remove`] is called.
pub unsafe fn add(start: *mut c_void, len: usize) {
    if len >= SHORTEST {
        let extent = (start.expose_provenance(), len);
        lock(&ALL).insert(extent.0, Arc::new(Allocation { extent, kept: Mutex::default() }));
    }
}

/// Says that an allocation is about to be freed, whether or not it is listed.
pub fn remove(start: *mut c_void) {
    let removed = lock(&ALL).remove(&start.addr());
    // Ending a registration takes time, so the lock is not held.
    drop(removed);
}

/// The allocation that holds all of these bytes.
pub fn find(address: usize, len: usize) -> Option<Arc<Allocation>> {
    let all = lock(&ALL);
    let (start, allocation) = all.range(..=address).next_back()?;
    (len <= allocation.extent.1.saturating_sub(address - start)).then(|| allocation.clone())
}

impl Allocation {
    /// Its address and its length.
    pub fn extent(&self) -> (usize, usize) {
        self.extent
    }

    /// What `keeper` has kept here.
    pub fn kept(&self, keeper: usize) -> Option<Kept> {
        lock(&self.kept).get(&keeper).cloned()
    }

    /// Replaces that.
    pub fn keep(&self, keeper: usize, new: Option<Kept>) {
        let old = lock(&self.kept).remove(&keeper);
        lock(&self.kept).extend(new.map(|new| (keeper, new)));
        drop(old);
    }
}
