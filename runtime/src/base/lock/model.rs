//! The door under loom, with full fences for the pair. A lost wake-up shows as a deadlock.

use loom::cell::UnsafeCell;
use loom::sync::{self, Arc, Condvar, Mutex};
use loom::thread;

#[allow(clippy::duplicate_mod)]
#[path = "door.rs"]
mod door;

mod fence {
    pub use heavy as light;

    pub fn heavy() {
        loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use door::{Door, NOBODY};

const OWNER: usize = 1;

/// Loom fails any two accesses to the value that nothing orders.
struct Lock {
    door: Door,
    mutex: Mutex<()>,
    value: UnsafeCell<()>,
}

impl Lock {
    /// The owner opens the door whenever it finds it closed.
    fn visit(&self, thread: usize) {
        if !self.door.enter(thread) {
            let _turn = self.mutex.lock().unwrap();
            if self.door.is_open() {
                self.door.close();
            }
            if thread != OWNER {
                return self.value.with_mut(|_| ());
            }
            self.door.open(thread);
        }
        self.value.with_mut(|_| ());
        self.door.leave();
    }
}

#[test]
fn the_owner_and_a_guest_are_never_both_inside_and_both_get_in() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let door = Door {
            open_to: NOBODY.into(),
            is_inside: false.into(),
            waiting: Mutex::new(()),
            has_left: Condvar::new(),
        };
        let lock = Arc::new(Lock { door, mutex: Mutex::new(()), value: UnsafeCell::new(()) });
        lock.visit(OWNER);
        let shared = lock.clone();
        let guest = thread::spawn(move || (0..2).for_each(|_| shared.visit(2)));
        (0..2).for_each(|_| lock.visit(OWNER));
        guest.join().unwrap();
    });
}
