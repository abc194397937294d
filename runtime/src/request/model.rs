//! Collecting without the lock, under loom.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, Mutex, atomic};
use loom::thread;

#[allow(clippy::duplicate_mod)]
#[path = "completion.rs"]
mod completion;

use completion::{Completion, FreeList, NONE, Received};

const RECEIVED: Received = Received { peer: 1, tag: 2, bytes: 3 };

/// Loom fails any two accesses to a buffer that nothing orders.
struct Slot {
    completion: Completion,
    buffer: UnsafeCell<()>,
}

struct Engine {
    slots: [Slot; 2],
    free: FreeList,
    /// Whether the first slot has ended, and whether a waker waits for that.
    locked: Mutex<(bool, bool)>,
}

fn engine() -> Arc<Engine> {
    let slot = |index| {
        let completion = Completion::default();
        completion.assign(index);
        Slot { completion, buffer: UnsafeCell::new(()) }
    };
    Arc::new(Engine { slots: [0, 1].map(slot), free: FreeList::new(), locked: Mutex::default() })
}

impl Engine {
    /// Returns whether it woke a waker.
    fn end(&self, index: usize) -> bool {
        let mut locked = self.locked.lock().unwrap();
        self.slots[index].buffer.with_mut(|_| ());
        let woke = std::mem::replace(&mut *locked, (true, false)).1;
        self.slots[index].completion.publish(Some(RECEIVED));
        woke
    }

    fn collect(&self, index: usize) -> bool {
        let outcome = self.slots[index].completion.collect(&self.free, |found| found);
        outcome.inspect(|&found| assert_eq!(found, Some(RECEIVED))).is_some_and(|_| {
            self.slots[index].buffer.with_mut(|_| ());
            true
        })
    }

    /// Starts every free slot again, and returns which they were.
    fn reuse(&self) -> Vec<u32> {
        let _locked = self.locked.lock().unwrap();
        let (mut next, mut reused) = (self.free.take(), Vec::new());
        while next != NONE {
            reused.push(next);
            let completion = &self.slots[next as usize].completion;
            next = completion.start();
            completion.publish(Some(Received { bytes: 9, ..RECEIVED }));
        }
        reused
    }
}

#[test]
fn a_request_either_collects_or_is_woken() {
    loom::model(|| {
        let (engine, ending) =
            (engine(), |engine: Arc<Engine>| thread::spawn(move || engine.end(0)));
        let ender = ending(engine.clone());
        let has_result = engine.collect(0) || {
            // Watching and dropping take the lock, and look again.
            let mut locked = engine.locked.lock().unwrap();
            locked.1 = !locked.0;
            locked.0.then(|| engine.slots[0].buffer.with_mut(|_| ())).is_some()
        };
        assert_ne!(has_result, ender.join().unwrap());
    });
}

#[test]
fn slots_that_are_collected_at_once_are_each_reused_once_and_not_too_soon() {
    loom::model(|| {
        let engine = engine();
        engine.end(0);
        engine.end(1);
        let collectors = [0, 1].map(|index| {
            let engine = engine.clone();
            thread::spawn(move || assert!(engine.collect(index)))
        });
        let mut reused = engine.reuse();
        collectors.into_iter().for_each(|collector| collector.join().unwrap());
        reused.extend(engine.reuse());
        reused.sort_unstable();
        assert_eq!(reused, [0, 1]);
    });
}
