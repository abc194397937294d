//! Runs each application's messages through the real engine on a simulated gigabit switch, with one
//! rank on each host. Computing is a pause, scaled from the one-rank run. Messages cost no CPU time.

use std::array::from_fn;
use std::time::Duration;

use rankwire::op::Max;
use rankwire::{Communicator, Layout, Request, Result};
use rankwire_transports::sim::{Clock, Conditions, Simulation};

use crate::Problem;
use crate::brick::{Brick, CELL, Offset, REACH, Vector};
use crate::measure::Run;
use crate::pencil::Pencil;

/// The TCP payload that a gigabit link carries in a second, in frames of 1,500 bytes.
const PAYLOAD_RATE: u64 = 119_500_000;
/// Long enough for every rank to be ready, so that all start together with no barrier.
const START: Duration = Duration::from_secs(1);

struct Rank {
    world: Communicator,
    clock: Clock,
    alone: Run,
    overlap: bool,
}

/// The seconds that one time step or one transform takes.
pub fn round(problem: Problem, alone: Run, ranks: usize, overlap: bool) -> f64 {
    let mut conditions = Conditions::gigabit();
    conditions.bandwidth = PAYLOAD_RATE;
    let outcome = Simulation::new(0, ranks).conditions(conditions).run(async |world, clock| {
        let rank = Rank { world, clock, alone, overlap };
        let seconds = match problem {
            Problem::Md { cells } => rank.md(cells).await,
            Problem::Fft { size } => rank.fft(size).await,
        };
        // A rank that left would only slow the simulation down with its goodbyes.
        (seconds.expect("nothing fails in this network"), rank.world)
    });
    outcome.results.into_iter().flatten().map(|(seconds, _)| seconds).fold(0.0, f64::max)
}

impl Rank {
    async fn md(&self, cells: [usize; 3]) -> Result<f64> {
        let brick = Brick::new(self.world.grid(&[0; 3], &[true; 3]).await?, cells);
        let (world, neighbours) = (brick.grid.communicator(), &brick.neighbours);
        let watched_from = |offset: &Offset| {
            let within_reach = |axis: usize| {
                let (width, gap) = (brick.width[axis], offset[axis].abs() as f64 - 1.0);
                (REACH - gap * width).min(width)
            };
            (4.0 / CELL.powi(3) * (0..3).map(within_reach).product::<f64>()).round() as usize
        };
        let ghosts = Layout::from_counts(brick.onward_offsets().iter().map(watched_from));
        let (work, interior) =
            (self.alone.compute / world.size() as f64, interior_share(brick.width));

        self.clock.sleep_until(START).await;
        let strayed = self.begin(world.allreduce(vec![0.0], Max)).await?;
        for (way, then) in [(&brick.onward, 1.0 - interior), (&brick.back, 0.0)] {
            let (outgoing, incoming) = (room::<Vector>(&ghosts), room(&ghosts));
            let halo =
                self.begin(world.exchange(way, outgoing, &ghosts, incoming, &ghosts)).await?;
            self.compute(work * interior / 2.0).await;
            finish(halo).await?;
            self.compute(work * then).await;
        }
        finish(strayed).await?;
        let step = self.clock.now() - START;

        // About one atom leaves for every twenty ghosts. Its velocity goes with it.
        let leaving = Layout::from_counts(brick.offsets.iter().map(|to| watched_from(to) / 20));
        self.clock.sleep_until(2 * START).await;
        world.exchange_alloc(neighbours, room::<[Vector; 2]>(&leaving), &leaving).await?;
        let migration = self.clock.now() - 2 * START;
        Ok(step.as_secs_f64() + self.alone.rebuilds * migration.as_secs_f64())
    }

    async fn fft(&self, size: usize) -> Result<f64> {
        let grid = self.world.grid(&[0; 2], &[false; 2]).await?;
        let (row, column) =
            (grid.sub_grid(&[false, true]).await?, grid.sub_grid(&[true, false]).await?);
        let pencil = Pencil::of(&grid, self.world.rank(), size);
        // The time to transform one of its planes along one axis.
        let plane = self.alone.compute / (3 * size * size) as f64 * pencil.by_column.len() as f64;
        let transpose = |ranks: &Communicator, (sent, received): (Layout, Layout)| {
            self.begin(ranks.alltoallv(room::<[f32; 2]>(&sent), &sent, room(&received), &received))
        };

        self.clock.sleep_until(START).await;
        let (mut in_row, mut in_column) = (None, Vec::new());
        for batch in 0..=pencil.batches() {
            let mut next = None;
            if batch < pencil.batches() {
                self.compute(plane * pencil.planes(batch).len() as f64).await;
                let layouts = (pencil.row_layout(batch), pencil.row_layout(batch));
                next = Some((batch, transpose(row.communicator(), layouts).await?));
            }
            if let Some((batch, started)) = std::mem::replace(&mut in_row, next) {
                finish(started).await?;
                self.compute(plane * pencil.planes(batch).len() as f64).await;
                in_column
                    .push(transpose(column.communicator(), pencil.column_layouts(batch)).await?);
            }
        }
        for started in in_column {
            finish(started).await?;
        }
        self.compute(plane * pencil.by_row.len() as f64).await;
        Ok((self.clock.now() - START).as_secs_f64())
    }

    async fn compute(&self, seconds: f64) {
        self.clock.sleep(Duration::from_secs_f64(seconds)).await;
    }

    /// With overlap off, waits for the operation. Otherwise returns it.
    async fn begin<T>(&self, request: Request<T>) -> Result<Option<Request<T>>> {
        if self.overlap { Ok(Some(request)) } else { request.await.map(|_| None) }
    }
}

async fn finish<T>(started: Option<Request<T>>) -> Result<()> {
    match started {
        Some(request) => request.await.map(drop),
        None => Ok(()),
    }
}

fn room<T: Clone + Default>(layout: &Layout) -> Vec<T> {
    vec![T::default(); layout.iter().map(|block| block.len()).sum()]
}

/// The chance that an atom's partner is in the same brick, as a mean over points within reach.
fn interior_share(width: Vector) -> f64 {
    const STEPS: usize = 16;
    let along = |step: usize| (step as f64 + 0.5) / STEPS as f64 * REACH;
    let octant =
        (0..STEPS.pow(3)).map(|at| from_fn(|axis| along(at / STEPS.pow(axis as u32) % STEPS)));
    let chances = Vec::from_iter(
        octant
            .filter(|apart: &Vector| apart.iter().map(|x| x * x).sum::<f64>() < REACH * REACH)
            .map(|apart| {
                (0..3).map(|axis| (1.0 - apart[axis] / width[axis]).max(0.0)).product::<f64>()
            }),
    );
    chances.iter().sum::<f64>() / chances.len() as f64
}
