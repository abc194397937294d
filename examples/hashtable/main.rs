//! A transposition table, as game-tree searches keep, spread over all ranks. Each rank computes,
//! probes the table with a blocking read, and stores what was missing. No rank ever stops to serve
//! another. With overlap off, all ranks stop computing for each round of probes.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example hashtable

#[path = "../common/mod.rs"]
mod common;
mod table;

use std::hint::black_box;
use std::time::{Duration, Instant};

use clap::Parser;
use common::{Flags, Outcome, Stopwatch, verdict};
use rankwire::op::Sum;
use rankwire::{Communicator, Result};
use table::{Found, Table, mix};

/// Probes a table that is spread over all ranks, and verifies every value that it reads.
#[derive(Parser)]
pub(crate) struct Options {
    /// Slots of 64 bytes on each rank
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    /// Probes by each rank
    #[arg(long, default_value_t = 5000)]
    probes: u32,
    /// Microseconds of computing before each probe
    #[arg(long, default_value_t = 200)]
    compute_us: u32,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> Outcome {
    let options = Options::parse();
    run(rankwire::init().wait()?, options)
}

pub(crate) fn run(
    world: Communicator,
    Options { slots, probes, compute_us, flags }: Options,
) -> Outcome {
    let table = Table::new(&world, slots as usize)?;
    // As many positions as slots, so that some probes hit, some miss and some collide.
    let positions = 1..=u64::from(slots) * world.size() as u64;
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    let effort = (steps_per_microsecond() * f64::from(compute_us)) as u64;
    let (mut hits, mut stored, mut wrong, mut latencies) = (0_u64, 0, 0, Vec::new());

    let mut watch = Stopwatch::start(&world, flags)?;
    let keep_in_step = |watch: &mut Stopwatch| match flags.no_overlap {
        true => watch.wait(|| world.barrier().wait()),
        false => Ok(()),
    };
    for _ in 0..probes {
        watch.compute(|| search(effort));
        let (key, began) = (random.u64(positions.clone()), Instant::now());
        keep_in_step(&mut watch)?;
        let found = watch.wait(|| table.probe(key))?;
        if table.owner(key) != world.rank() {
            latencies.push(began.elapsed().as_secs_f64() * 1e6);
        }
        match found {
            Found::Hit => hits += 1,
            Found::Empty => stored += u64::from(watch.wait(|| table.store(key, flags.spoil))?),
            Found::Taken => {}
            Found::Wrong => wrong += 1,
        }
        keep_in_step(&mut watch)?;
    }
    watch.report(&world)?;
    report_latency(&world, latencies)?;

    let (entries, broken) = table.audit()?;
    let [hits, stored, entries, wrong] =
        world.allreduce_scalar([hits, stored, entries, wrong + broken], Sum)?;
    let finding = format!(
        "{hits} probes hit, {entries} of {stored} stores are there, {wrong} values were wrong"
    );
    verdict(&world, wrong == 0 && entries == stored, finding)?;
    Ok(world.shutdown().wait()?)
}

/// Stands for the search between two probes: arithmetic that never calls the library.
fn search(steps: u64) {
    black_box((0..steps).fold(black_box(1), |state, _| mix(state)));
}

/// The best of a few tries, since another process may interrupt one.
fn steps_per_microsecond() -> f64 {
    const STEPS: u64 = 100_000;
    let time = |_| {
        let began = Instant::now();
        search(STEPS);
        began.elapsed()
    };
    STEPS as f64 / ((0..10).map(time).min().unwrap_or(Duration::MAX).as_secs_f64() * 1e6)
}

fn report_latency(world: &Communicator, own: Vec<f64>) -> Result<()> {
    let mut all = world.gatherv_alloc(0, own).wait()?.1.concat();
    all.sort_by(f64::total_cmp);
    if !all.is_empty() {
        let mean = all.iter().sum::<f64>() / all.len() as f64;
        let [p50, p99] = [50, 99].map(|percent| all[all.len() * percent / 100]);
        println!("remote probes: mean {mean:.1} us, p50 {p50:.1} us, p99 {p99:.1} us");
    }
    Ok(())
}
