//! What the applications share: their common flags, their timing, and how they divide work.
#![allow(dead_code, reason = "no application uses all of it")]

use std::ops::Range;
use std::time::{Duration, Instant};

use rankwire::op::{Max, Sum};
use rankwire::{Communicator, Request, Result};
use rustix::time::{ClockId, clock_gettime};

/// How an application ends. A wrong result is an error, so the exit status is not zero.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    /// Never compute while communicating
    #[arg(long)]
    pub no_overlap: bool,
    /// Spoil one value on the way, to see the self-check fail
    #[arg(long)]
    pub spoil: bool,
}

/// The `index`th of `parts` nearly equal stretches of `0..len`.
pub fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    index * len / parts..(index + 1) * len / parts
}

/// A number from -1 to 1 that depends only on the seed, so that any rank can make any input.
pub fn noise(seed: usize) -> f64 {
    2.0 * fastrand::Rng::with_seed(seed as u64).f64() - 1.0
}

/// Fails on every rank if the result is wrong on any, and otherwise has rank 0 say what was found.
pub fn verdict(world: &Communicator, is_right: bool, finding: String) -> Outcome {
    let is_wrong_anywhere = world.allreduce_scalar(u8::from(!is_right), Max)? > 0;
    if is_wrong_anywhere {
        let finding = if is_right { "see another rank" } else { &finding };
        return Err(format!("wrong result: {finding}").into());
    }
    if world.rank() == 0 {
        println!("checked: {finding}");
    }
    Ok(())
}

/// Sorts a rank's time into computing and waiting.
pub struct Stopwatch {
    overlap: bool,
    started: Instant,
    computing: Duration,
    waiting: Duration,
}

/// An operation that has been started, and with overlap off has also ended.
pub enum Started<T> {
    UnderWay(Request<T>),
    Ended(Result<T>),
}

impl Stopwatch {
    /// Starts on all ranks together.
    pub fn start(world: &Communicator, flags: Flags) -> Result<Self> {
        world.barrier().wait()?;
        let (computing, waiting) = Default::default();
        Ok(Self { overlap: !flags.no_overlap, started: Instant::now(), computing, waiting })
    }

    /// Counts this thread's CPU time, so that what the progress thread takes is not computing.
    pub fn compute<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let cpu_time = || {
            Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("it is not negative")
        };
        let before = cpu_time();
        let result = work();
        self.computing += cpu_time() - before;
        result
    }

    /// Counts a call into the library as waiting.
    pub fn wait<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let before = Instant::now();
        let result = call();
        self.waiting += before.elapsed();
        result
    }

    /// Starts an operation. With overlap off, also waits for it.
    pub fn begin<T>(&mut self, start: impl FnOnce() -> Request<T>) -> Started<T> {
        match self.overlap {
            true => Started::UnderWay(self.wait(start)),
            false => Started::Ended(self.wait(|| start().wait())),
        }
    }

    pub fn finish<T>(&mut self, started: Started<T>) -> Result<T> {
        match started {
            Started::UnderWay(request) => self.wait(|| request.wait()),
            Started::Ended(result) => result,
        }
    }

    /// Has rank 0 print the slowest rank's time, and the mean of all ranks' computing and waiting.
    pub fn report(self, world: &Communicator) -> Result<()> {
        let elapsed = world.allreduce_scalar(self.started.elapsed().as_secs_f64(), Max)?;
        let shares = [self.computing, self.waiting].map(|t| t.as_secs_f64() / world.size() as f64);
        let [compute, waiting] = world.allreduce_scalar(shares, Sum)?;
        if world.rank() == 0 {
            let overlap = if self.overlap { "on" } else { "off" };
            println!("ranks: {}\noverlap: {overlap}", world.size());
            println!("elapsed: {elapsed:.6} s\ncompute: {compute:.6} s\nwaiting: {waiting:.6} s");
            println!("efficiency: {:.1} %", 100.0 * compute / elapsed);
        }
        Ok(())
    }
}
