//! Which threads have an io_uring.
//!
//! A ring belongs to one thread, and any thread may drive the engine. The few that move most bulk
//! get a ring each. The rest make ordinary calls on the same socket.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use super::ring::Ring;

/// The progress thread and three callers. Each ring costs a descriptor and three pages.
pub const MAX_RINGS: usize = 4;

/// GSO batches that a thread moves before it gets a ring. They take about 1 ms, and opening a ring
/// about 0.1 ms, so threads that come and go lose a tenth at worst.
const BATCHES_BEFORE_RING: usize = 32;

thread_local! {
    // Unlike `std::thread::current`, these are cheap, and work while a thread exits.
    static THREAD: Cell<u64> = const { Cell::new(0) };
    static MOVED: Cell<usize> = const { Cell::new(0) };
}

fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    THREAD.get()
}

/// Rings and their threads, the one used last first. Empty when io_uring is not in use.
#[derive(Default)]
pub struct Rings(Vec<(u64, Ring)>);

impl Rings {
    /// Opens the calling thread's ring, which shows that io_uring is allowed and new enough.
    pub fn open() -> io::Result<Self> {
        Ok(Self(vec![(this_thread(), Ring::open()?)]))
    }

    pub fn in_use(&self) -> bool {
        !self.0.is_empty()
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The calling thread's ring.
    pub fn current(&mut self) -> Option<&mut Ring> {
        let thread = this_thread();
        let index = self.0.iter().position(|(owner, _)| *owner == thread)?;
        self.0[..=index].rotate_right(1);
        Some(&mut self.0[0].1)
    }

    /// Notes that the calling thread, which has no ring, moved some batches.
    pub fn note_batches(&mut self, batches: usize) {
        MOVED.set(MOVED.get() + batches);
        if self.in_use() && MOVED.get() >= BATCHES_BEFORE_RING {
            MOVED.set(0);
            match Ring::open() {
                Ok(ring) => {
                    self.0.truncate(MAX_RINGS - 1);
                    self.0.insert(0, (this_thread(), ring));
                }
                Err(error) => self.abandon(&error),
            }
        }
    }

    /// Gives up io_uring. What was under way in it is as good as lost, and is sent again.
    pub fn abandon(&mut self, error: &io::Error) {
        tracing::warn!(%error, "io_uring failed; UDP goes on with plain sockets");
        self.0.clear();
    }
}
