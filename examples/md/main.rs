//! Molecular dynamics: a Lennard-Jones crystal melts in a periodic box that is cut into one brick
//! for each rank. In every step, the positions near a brick's faces travel to its neighbours while
//! it computes the forces among its own atoms.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example md -- --cells 20,20,20

mod brick;
#[path = "../common/mod.rs"]
mod common;
mod pairs;
mod system;

use clap::Parser;
use common::{Flags, Outcome, Stopwatch, verdict};
use rankwire::Communicator;
use system::{Energy, System};

/// Rounding differences grow exponentially, so runs are compared at this step at the latest.
const COMPARED_STEP: u32 = 60;
const ROUNDING: f64 = 1e-9;
/// The integrator's own error is about a tenth of this, in a box of a few hundred atoms or more.
const DRIFT_PER_ATOM: f64 = 5e-3;

/// Simulates a Lennard-Jones liquid. Checks that energy is conserved, and matches a one-rank run.
#[derive(Parser)]
pub(crate) struct Options {
    /// Crystal cells along each axis, with four atoms in each
    #[arg(long, default_value = "16,16,16", value_parser = parse_cells)]
    cells: [usize; 3],
    /// Time steps
    #[arg(long, default_value_t = 200)]
    steps: u32,
    #[command(flatten)]
    flags: Flags,
}

fn parse_cells(text: &str) -> Result<[usize; 3], &'static str> {
    let cells = text.split(',').map(|n| n.parse().ok().filter(|n| (2..=1000).contains(n)));
    let cells = cells.collect::<Option<Vec<_>>>().and_then(|cells| cells.try_into().ok());
    cells.ok_or("give three numbers from 2 to 1000, such as 16,16,16")
}

fn main() -> Outcome {
    let options = Options::parse();
    run(rankwire::init().wait()?, options)
}

pub(crate) fn run(world: Communicator, Options { cells, steps, flags }: Options) -> Outcome {
    let compared_step = steps.min(COMPARED_STEP);
    let mut system = System::new(&world, cells, flags)?;
    let first = system.energy()?;
    let mut watch = Stopwatch::start(&world, flags)?;
    system.advance(compared_step, &mut watch)?;
    let compared = watch.wait(|| system.energy())?;
    system.advance(steps - compared_step, &mut watch)?;
    watch.report(&world)?;
    let last = system.energy()?;

    let mut difference = 0.0;
    if let Some(alone) = world.split((world.rank() == 0).then_some(0), 0).wait()? {
        println!("atoms: {}\nrebuilds: {}", last.atoms, system.rebuilds);
        let flags = Flags { spoil: false, ..flags };
        let mut system = System::new(&alone, cells, flags)?;
        system.advance(compared_step, &mut Stopwatch::start(&alone, flags)?)?;
        let Energy { kinetic, potential, .. } = system.energy()?;
        difference = (kinetic - compared.kinetic).abs() + (potential - compared.potential).abs();
    }
    let drift = (last.kinetic + last.potential - first.kinetic - first.potential).abs();
    let lost = 4 * cells.iter().product::<usize>() as i64 - last.atoms as i64;
    let finding = format!(
        "{lost} atoms were lost, energy per atom drifted by {drift:.1e}, \
         and at step {compared_step} it was {difference:.1e} from the one-rank run's"
    );
    verdict(&world, lost == 0 && drift < DRIFT_PER_ATOM && difference < ROUNDING, finding)?;
    Ok(world.shutdown().wait()?)
}
