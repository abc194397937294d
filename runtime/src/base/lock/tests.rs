#![cfg(target_os = "linux")]

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::*;

fn repeat_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline);
    }
}

fn owned_lock() -> BiasedLock<u64> {
    let lock = BiasedLock::new(0);
    repeat_until(|| lock.lock().turn.is_none());
    lock
}

#[test]
fn no_update_is_lost_while_guests_keep_closing_the_door() {
    const CLOSINGS: u64 = 300;
    let (lock, mut updates) = (owned_lock(), 0);
    let update = |mut guard: BiasedGuard<'_, u64>| *guard = black_box(*guard) + 1;
    thread::scope(|scope| {
        let guest = || {
            for _ in 0..CLOSINGS {
                repeat_until(|| {
                    thread::sleep(Duration::from_micros(50));
                    lock.door.is_open()
                });
                update(lock.lock());
            }
        };
        let guests = [scope.spawn(guest), scope.spawn(guest)];
        repeat_until(|| {
            (0..100).for_each(|_| update(lock.lock()));
            updates += 100;
            guests.iter().all(|guest| guest.is_finished())
        });
    });
    assert_eq!(*lock.lock(), updates + 2 * CLOSINGS);
}

#[test]
fn an_owner_that_is_inside_sees_that_a_guest_waits() {
    let lock = owned_lock();
    let mut guard = lock.lock();
    assert!(lock.is_held() && !lock.is_contended());
    thread::scope(|scope| {
        let guest = scope.spawn(|| *lock.lock_as_guest());
        repeat_until(|| lock.is_contended());
        *guard = 7;
        drop(guard);
        assert_eq!(guest.join().unwrap(), 7);
    });
    assert!(!lock.is_held());
}

#[test]
fn the_door_opens_to_no_second_thread_and_to_no_guest() {
    let (owned, free) = (owned_lock(), BiasedLock::new(0));
    thread::scope(|scope| {
        scope.spawn(|| assert!((0..3 * STREAK).all(|_| owned.lock().turn.is_some())));
    });
    assert!((0..3 * STREAK).all(|_| free.lock_as_guest().turn.is_some()));
}

#[test]
fn a_panic_poisons_it_whichever_way_the_holder_came() {
    for lock in [owned_lock(), BiasedLock::new(0)] {
        assert!(!lock.is_poisoned());
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            let _guard = lock.lock();
            panic!("inside");
        }));
        assert!(panicked.is_err() && lock.is_poisoned() && !lock.is_held());
    }
}
