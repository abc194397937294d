//! Accesses that go on while the program computes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::task::Waker;
use std::thread;

use rankwire::__files::spawn_masked;
use rankwire::{Communicator, CompletionQueue};

use crate::prelude::*;
use crate::request::{Completion, Effort, Running};

/// What is left for the program's own thread, since it may run the program's code.
pub type Finish = Box<dyn FnOnce() -> Completion + Send>;
type Job = (Box<dyn FnOnce() -> Finish + Send>, Arc<Progress>);

/// Runs jobs in order, on a thread that starts with the first and ends with the file.
#[derive(Default)]
pub struct Worker(Mutex<Option<(mpsc::Sender<Job>, Arc<Progress>)>>);

#[derive(Default)]
struct Progress {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    finish: Option<Finish>,
    waker: Option<Waker>,
    report: Option<(CompletionQueue, usize)>,
}

impl Worker {
    pub fn start(
        &self,
        wire: &Communicator,
        job: impl FnOnce() -> Finish + Send + 'static,
    ) -> Operation {
        let (mut latest, progress) = (lock(&self.0), Arc::<Progress>::default());
        let job: Job = (Box::new(job), progress.clone());
        let queue = latest.take().map(|(queue, _)| queue).or_else(|| {
            let (queue, jobs) = mpsc::channel();
            let thread = thread::Builder::new().name("rankwire-file".into());
            spawn_masked(thread, || jobs.into_iter().for_each(run)).ok().map(|_| queue)
        });
        match queue {
            Some(queue) => {
                queue.send(job).expect("the thread outlives its queue");
                *latest = Some((queue, progress.clone()));
            }
            // Other ranks may be waiting for this one's part.
            None => run(job),
        }
        Operation::running(Started { progress, wire: wire.clone() })
    }

    /// Waits for all jobs so far.
    pub fn drain(&self) {
        let latest = lock(&self.0).as_ref().map(|(_, progress)| progress.clone());
        latest.inspect(|progress| progress.wait());
    }
}

fn run((job, progress): Job) {
    let finish = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
        Box::new(|| Err(Error::new(MPI_ERR_INTERN, "Rankwire has a fault, printed above")).into())
    });
    let mut state = lock(&progress.state);
    (state.has_ended, state.finish) = (true, Some(finish));
    state.report.take().inspect(|(queue, key)| queue.push(*key));
    state.waker.take().inspect(|waker| waker.wake_by_ref());
    progress.ended.notify_all();
}

impl Progress {
    fn wait(&self) {
        let ended = self.ended.wait_while(lock(&self.state), |state| !state.has_ended);
        drop(ended.unwrap_or_else(PoisonError::into_inner));
    }
}

struct Started {
    progress: Arc<Progress>,
    wire: Communicator,
}

impl Running for Started {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        match effort {
            Effort::Check => {}
            // A test of one request polls the engine for all. The worker may need this core.
            Effort::Test if !lock(&self.progress.state).has_ended => {
                let _ = self.wire.try_probe(self.wire.rank(), 0);
                thread::yield_now();
            }
            Effort::Test => {}
            Effort::Poll(waker) => lock(&self.progress.state).waker = Some(waker.clone()),
            Effort::Wait => self.progress.wait(),
        }
        let finish = lock(&self.progress.state).finish.take()?;
        Some(finish())
    }

    fn report_to(&mut self, queue: &CompletionQueue, key: usize) {
        match &mut *lock(&self.progress.state) {
            State { has_ended: true, .. } => queue.push(key),
            state => state.report = Some((queue.clone(), key)),
        }
    }
}
