//! Threads for the library's slow calls, which must not hold up the engine: making and connecting
//! queue pairs, and pinning much memory. They exist only while there is such work.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

use rankwire_runtime::os::spawn_masked;
use rustix::event::{EventfdFlags, eventfd};

/// A thread without work ends after this long.
const IDLE: Duration = Duration::from_secs(2);
const STACK: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

/// Starts jobs in the order given, on at most `most` threads.
pub(super) struct Workers {
    most: usize,
    queue: Mutex<Queue>,
    has_jobs: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

/// Where jobs leave their results. Its descriptor is readable while there are any.
pub(super) struct Mailbox<T> {
    items: Mutex<Vec<T>>,
    has_items: AtomicBool,
    bell: OwnedFd,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workers {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, queue: Mutex::default(), has_jobs: Condvar::new() })
    }

    pub fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(Box::new(job));
        if queue.jobs.len() > queue.idle && queue.threads < self.most {
            let thread = thread::Builder::new().name("rankwire-rdma".into()).stack_size(STACK);
            let this = self.clone();
            queue.threads += usize::from(spawn_masked(thread, move || this.work()).is_ok());
        }
        // A process that can't have another thread is better slow than stuck.
        let orphan = (queue.threads == 0).then(|| queue.jobs.pop_back()).flatten();
        drop(queue);
        match orphan {
            Some(job) => job(),
            None => self.has_jobs.notify_one(),
        }
    }

    fn work(&self) {
        loop {
            let mut queue = lock(&self.queue);
            queue.idle += 1;
            let waited = self.has_jobs.wait_timeout_while(queue, IDLE, |it| it.jobs.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            queue.idle -= 1;
            let Some(job) = queue.jobs.pop_front() else { return queue.threads -= 1 };
            drop(queue);
            job();
        }
    }
}

impl<T> Mailbox<T> {
    pub fn new() -> io::Result<Arc<Self>> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { items: Mutex::default(), has_items: false.into(), bell }))
    }

    pub fn post(&self, item: T) {
        let mut items = lock(&self.items);
        items.push(item);
        // It fails only when the count is full, and it is readable then.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        self.has_items.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn has_items(&self) -> bool {
        self.has_items.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<T> {
        let mut items = lock(&self.items);
        self.has_items.store(false, Ordering::Relaxed);
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        mem::take(&mut items)
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
