//! Operations whose requests were freed. They must not be cancelled, and may need unpacking.
//!
//! The engine says which have ended, so those that have not cost no call anything.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use rankwire::CompletionQueue;
use slab::Slab;

use super::operation::{Effort, Rest};
use crate::prelude::*;

/// Held while unpacking, so that no thread's call returns before the data is in place.
static ORPHANS: Mutex<Slab<Operation>> = Mutex::new(Slab::new());
static ENDED: LazyLock<CompletionQueue> = LazyLock::new(CompletionQueue::default);
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

pub fn adopt(mut operation: Operation) {
    if operation.rest() != Rest::Nothing {
        let mut orphans = lock(&ORPHANS);
        HAS_ORPHANS.store(true, Ordering::Relaxed);
        operation.report_to(&ENDED, orphans.vacant_key());
        orphans.insert(operation);
    }
}

/// Follows every call, since any may be the one that tells the program that a message is there.
#[inline]
pub fn finish_orphans() {
    if HAS_ORPHANS.load(Ordering::Relaxed) {
        finish_ended();
    }
}

#[inline(never)]
fn finish_ended() {
    let (mut orphans, mut others) = (lock(&ORPHANS), Vec::new());
    for key in ENDED.take() {
        match orphans.try_remove(key) {
            Some(receive) if receive.rest() == Rest::Unpacking => _ = receive.complete(),
            other => others.extend(other),
        }
    }
    HAS_ORPHANS.store(!orphans.is_empty(), Ordering::Relaxed);
    drop(orphans);
    // These may run the program's code, which may call MPI.
    for mut other in others {
        other.advance(Effort::Check);
        adopt(other);
    }
}

pub(super) fn cancel_all() {
    let orphans = mem::take(&mut *lock(&ORPHANS));
    for (_, mut orphan) in orphans {
        orphan.cancel();
        orphan.complete();
    }
}
