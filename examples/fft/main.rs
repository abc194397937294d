//! A three-dimensional Fourier transform of a cube that is cut into pencils, one for each rank.
//! The planes go through in batches, so that one batch travels while the next is transformed.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example fft -- --size 128

#[path = "../common/mod.rs"]
mod common;
mod pencil;
mod transform;

use clap::Parser;
use common::{Flags, Outcome, Stopwatch, noise, verdict};
use pencil::Pencil;
use rankwire::{Communicator, Complex};
use rustfft::FftPlanner;
use transform::{Point, Transform};

/// Relative to a typical coefficient. Single precision gives about a tenth of this.
const TOLERANCE: f64 = 5e-5;

/// Transforms a cube of single-precision complex numbers, and checks it against a serial transform.
#[derive(Parser)]
pub(crate) struct Options {
    /// Points along each edge
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..=4096))]
    size: u16,
    /// How many transforms are timed
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Transpose from and into a GPU's memory. The arithmetic stays on the CPU
    #[arg(long)]
    device: bool,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> Outcome {
    let options = Options::parse();
    run(rankwire::init().wait()?, options)
}

pub(crate) fn run(
    world: Communicator,
    Options { size, repeats, device, flags }: Options,
) -> Outcome {
    let size = usize::from(size);
    let grid = world.grid(&[0; 2], &[false; 2]).wait()?;
    let pencil = Pencil::of(&grid, world.rank(), size);
    let input: Vec<_> =
        pencil.points().map(|[x, y, z]| signal((x * size + y) * size + z)).collect();
    let device = device.then(|| world.rank() % rankwire::device_count().max(1));
    let mut transform = Transform::new(&grid, pencil, device, flags)?;

    // The first run opens connections and touches memory. No two runs in a row have the same
    // input, so that what one leaves in a buffer can't pass for the next one's result.
    let gain = |runs_left: u32| if runs_left.is_multiple_of(2) { 1.0 } else { -1.0 };
    transform.run(&input, gain(repeats), &mut Stopwatch::start(&world, flags)?)?;
    let mut watch = Stopwatch::start(&world, flags)?;
    for runs_left in (0..repeats).rev() {
        transform.run(&input, gain(runs_left), &mut watch)?;
    }
    watch.report(&world)?;

    let (_, spectra) = world.gatherv_alloc(0, transform.spectrum).wait()?;
    let (mut worst, mut compared) = (0.0, 0);
    if world.rank() == 0 {
        let expected = serial_transform(size);
        for (rank, spectrum) in spectra.iter().enumerate() {
            for ([y, z, x], &found) in Pencil::of(&grid, rank, size).points().zip(spectrum) {
                let error = (widen(found) - expected[(x * size + y) * size + z]).norm();
                worst = std::cmp::max_by(worst, error / (size as f64).powf(1.5), f64::total_cmp);
                compared += 1;
            }
        }
    }
    let is_right = world.rank() > 0 || (compared == size.pow(3) && worst < TOLERANCE);
    let finding = format!("{compared} coefficients are within {worst:.1e} of a serial transform's");
    verdict(&world, is_right, finding)?;
    Ok(world.shutdown().wait()?)
}

fn signal(index: usize) -> Point {
    Point::new(noise(2 * index) as f32, noise(2 * index + 1) as f32)
}

fn widen(point: Point) -> Complex<f64> {
    Complex::new(point.re.into(), point.im.into())
}

/// In double precision, one axis after another.
fn serial_transform(size: usize) -> Vec<Complex<f64>> {
    let fft = FftPlanner::new().plan_fft_forward(size);
    let mut cube: Vec<_> = (0..size.pow(3)).map(signal).map(widen).collect();
    for _ in 0..3 {
        fft.process(&mut cube);
        // The last axis becomes the first.
        cube = (0..size).flat_map(|last| cube[last..].iter().step_by(size)).copied().collect();
    }
    cube
}
