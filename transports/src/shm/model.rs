//! The rings and doorbells over `loom`'s atomics, which try every order a weak CPU may show.
//!
//! A missing fence shows as a stale value or a race, and a lost wake-up as a deadlock.

use std::io::IoSlice;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::Cell;
use loom::sync::atomic::{self, AtomicU64};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use super::doorbell::{Doorbell, Flag};
use super::memory::{Memory, WORD};
use super::ring::{Reader, RingGeometry, Writer};

/// Each word has a cell beside it that payload accesses touch, so that `loom` sees them race.
struct Words(Vec<AtomicU64>, Vec<Cell<()>>);

impl Words {
    fn new(count: usize) -> Self {
        let (words, cells) = (0..count).map(|_| (AtomicU64::new(0), Cell::new(()))).unzip();
        Self(words, cells)
    }
}

impl Memory for Words {
    const LINE: usize = 2 * WORD;

    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.0[offset / WORD].load(order)
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.0[offset / WORD].store(value, order);
    }

    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64 {
        self.0[offset / WORD].swap(value, order)
    }

    fn fetch_or(&self, offset: usize, bits: u64, order: Ordering) -> u64 {
        self.0[offset / WORD].fetch_or(bits, order)
    }

    fn fence(order: Ordering) {
        atomic::fence(order);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        for (index, word) in bytes.chunks(WORD).enumerate() {
            self.1[offset / WORD + index].set(());
            self.store(offset + index * WORD, bytemuck::pod_read_unaligned(word), Relaxed);
        }
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        for (index, word) in bytes.chunks_mut(WORD).enumerate() {
            self.1[offset / WORD + index].get();
            word.copy_from_slice(&self.load(offset + index * WORD, Relaxed).to_ne_bytes());
        }
    }
}

const WANTS_BYTES: Flag = Flag(0);
const WANTS_ROOM: Flag = Flag(WORD);
/// Two lines.
const RING: RingGeometry =
    RingGeometry { cursor: 2 * WORD, start: 3 * WORD, capacity: 32, record: 32 };

fn channel() -> Arc<Words> {
    Arc::new(Words::new(7))
}

/// A rank's doorbell, and a stand-in for the socket that wakes it.
struct Sleeper {
    doorbell: Doorbell<Words>,
    readable: Mutex<bool>,
    kernel: Condvar,
}

impl Sleeper {
    fn new() -> Arc<Self> {
        let doorbell = Doorbell(Words::new(3));
        Arc::new(Self { doorbell, readable: Mutex::new(false), kernel: Condvar::new() })
    }

    fn ring(&self, slot: usize) {
        if self.doorbell.ring(slot) {
            *self.readable.lock().unwrap() = true;
            self.kernel.notify_one();
        }
    }

    /// Sleeps until some slots have rung, and returns them.
    fn wait(&self) -> Vec<usize> {
        let mut slots = Vec::new();
        while slots.is_empty() {
            if self.doorbell.sleep() {
                let mut readable = self.readable.lock().unwrap();
                while !std::mem::take(&mut *readable) {
                    readable = self.kernel.wait(readable).unwrap();
                }
            }
            self.doorbell.answer(|slot| slots.push(slot));
        }
        slots
    }

    /// Returns once `is_ready` holds, having turned away from the ring whenever it did not.
    fn wait_until(&self, flag: Flag, memory: &Words, mut is_ready: impl FnMut() -> bool) {
        while !is_ready() {
            flag.raise(memory);
            if !is_ready() {
                self.wait();
            }
        }
    }
}

fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

/// Streams the messages through the ring. Each side sleeps whenever it has to wait.
fn stream(messages: &'static [&'static [u64]]) {
    let (memory, sender, receiver) = (channel(), Sleeper::new(), Sleeper::new());
    let shared = (memory.clone(), sender.clone(), receiver.clone());
    let writing = thread::spawn(move || {
        let (memory, sender, receiver) = shared;
        let mut writer = Writer::new(RING);
        for message in messages {
            let mut bytes: &[u8] = bytemuck::cast_slice(message);
            while !bytes.is_empty() {
                sender.wait_until(WANTS_ROOM, &memory, || writer.has_room(&*memory));
                bytes = &bytes[writer.write(&*memory, &[IoSlice::new(bytes)])..];
                if WANTS_BYTES.take(&*memory) {
                    receiver.ring(0);
                }
            }
        }
    });
    let mut reader = Reader::new(RING);
    for expected in messages.concat() {
        receiver.wait_until(WANTS_BYTES, &memory, || reader.has_bytes(&*memory));
        assert!(reader.available(&*memory).unwrap() > 0);
        let mut word = [0; WORD];
        assert_eq!(reader.read(&*memory, &mut word), WORD);
        assert_eq!(u64::from_ne_bytes(word), expected);
        if reader.take_made_room() && WANTS_ROOM.take(&*memory) {
            sender.ring(0);
        }
    }
    writing.join().unwrap();
    assert_eq!(reader.available(&*memory).unwrap(), 0);
}

#[test]
fn a_stream_wraps_intact_and_neither_side_oversleeps() {
    check(3, || stream(&[&[11], &[12], &[13]]));
}

#[test]
fn old_payload_that_looks_like_a_header_is_not_taken_for_one() {
    // The middle word lies where the second line's header will, and says "lap 1, 8 bytes".
    check(3, || stream(&[&[11, 1 << 32 | 8, 13], &[14]]));
}

#[test]
fn a_sleeper_hears_each_of_two_peers_and_sees_what_they_wrote() {
    for slots in [[0, 1], [0, 64]] {
        check(3, move || {
            let (memory, sleeper) = (channel(), Sleeper::new());
            for (index, slot) in slots.into_iter().enumerate() {
                let (memory, sleeper) = (memory.clone(), sleeper.clone());
                thread::spawn(move || {
                    memory.store(index * WORD, 7, Relaxed);
                    sleeper.ring(slot);
                });
            }
            let mut heard = Vec::new();
            while heard.len() < 2 {
                for slot in sleeper.wait() {
                    assert_eq!(memory.load(usize::from(slot > 0) * WORD, Relaxed), 7);
                    heard.push(slot);
                }
            }
            heard.sort_unstable();
            assert_eq!(heard, slots);
        });
    }
}
