//! The loop that repeats a round for a given time, its samples, and arithmetic of a known length.

use std::hint::black_box;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::Result;
use super::comm::Comm;
use super::payload::WORD;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Collective {
    Allreduce,
    Broadcast,
    Allgather,
    Alltoall,
    Gatherv,
    Scatter,
    Gather,
    Barrier,
}

/// One measurement.
pub struct Plan {
    pub of: Option<Collective>,
    pub size: usize,
    pub seconds: f64,
    pub rounds: usize,
    pub period: Duration,
    pub progress: ProgressBar,
}

impl Plan {
    pub fn words(&self) -> usize {
        self.size / WORD
    }

    /// Draws the progress bar, so it is never called while a clock runs.
    pub fn show_progress(&self, share: f64) {
        self.progress.set_position((100.0 * share) as u64);
    }

    /// Warms up for a tenth of the time, then samples `round`, which takes its number and gives its time in seconds.
    /// Each sample is the largest that any rank gave for that round.
    pub async fn measure(
        &self,
        comm: &Comm,
        mut round: impl AsyncFnMut(usize) -> Result<f64>,
    ) -> Result<Samples> {
        let mut number = 0;
        let mut samples = Vec::new();
        let warm_up = (self.seconds / 10.0, 1, self.rounds / 10 + 1);
        for (seconds, least, most) in [warm_up, (self.seconds, self.rounds.min(3), self.rounds)] {
            samples.clear();
            let start = Instant::now();
            let mut batch = least;
            // Ranks agree on when to stop between batches, which at most double, so a slow network overruns little.
            while batch > 0 {
                for _ in 0..batch {
                    samples.push(round(number).await?);
                    number += 1;
                }
                let spent = start.elapsed().as_secs_f64();
                self.show_progress(spent / self.seconds);
                let fitting = ((seconds - spent) / spent * samples.len() as f64).round() as usize;
                let next = if comm.rank == 0 {
                    fitting.min(2 * batch).min(most - samples.len())
                } else {
                    0
                };
                batch = comm.largest(vec![next as f64]).await?[0] as usize;
            }
        }
        Ok(Samples::new(comm.largest(samples).await?))
    }
}

/// Times in seconds, ascending.
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn new(mut seconds: Vec<f64>) -> Samples {
        seconds.sort_by(f64::total_cmp);
        Samples(seconds)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let index = (share * self.count() as f64) as usize;
        self.0.get(index).or(self.0.last()).copied().unwrap_or(f64::NAN)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.count() as f64
    }
}

/// A fixed amount of work that touches no memory and never calls the library.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    steps: u64,
}

impl Arithmetic {
    pub const NONE: Arithmetic = Arithmetic { steps: 0 };

    /// As much as this rank does in `seconds`, while all other ranks compute too.
    pub async fn lasting(comm: &Comm, seconds: f64) -> Result<Arithmetic> {
        let trial = Arithmetic { steps: 500_000 };
        comm.barrier().await?;
        let runs = (0..9).map(|_| {
            let start = Instant::now();
            trial.run();
            start.elapsed().as_secs_f64()
        });
        Ok(Arithmetic {
            steps: (seconds / Samples::new(runs.collect()).quantile(0.5) * trial.steps as f64)
                as u64,
        })
    }

    #[inline(never)]
    pub fn run(self) {
        black_box((0..self.steps).fold(black_box(0.5_f64), |value, _| value * 0.999999 + 1e-6));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_samples_whatever_their_order() {
        let samples = Samples::new((0..200).rev().map(f64::from).collect());
        assert_eq!([0.5, 0.99, 1.0].map(|share| samples.quantile(share)), [100.0, 198.0, 199.0]);
        assert_eq!(samples.mean(), 99.5);
    }
}
