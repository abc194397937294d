//! Pipelined conjugate gradients (Ghysels and Vanroose) for Poisson's equation on a cube. Each
//! iteration has one allreduce, which travels while the matrix is applied.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example cg -- --size 96

#[path = "../common/mod.rs"]
mod common;
mod slab;

use clap::Parser;
use common::{Flags, Outcome, Stopwatch, verdict};
use rankwire::op::Sum;
use rankwire::{Communicator, Result};
use slab::Slab;

/// The residual that the iteration keeps, relative to the right-hand side, at which it stops.
const GOAL: f64 = 1e-8;
/// Rounding lets the true residual drift from that one.
const TOLERANCE: f64 = 10.0 * GOAL;

/// Solves Poisson's equation on a cube, and checks the true residual.
#[derive(Parser)]
pub(crate) struct Options {
    /// Unknowns along each edge
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=4096))]
    size: u16,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> Outcome {
    let options = Options::parse();
    run(rankwire::init().wait()?, options)
}

pub(crate) fn run(world: Communicator, Options { size, flags }: Options) -> Outcome {
    let mut slab = Slab::new(&world, size.into());
    let b = slab.right_hand_side();
    let mut watch = Stopwatch::start(&world, flags)?;
    // About three iterations for each point of an edge are needed.
    let most = 20 * usize::from(size);
    let (x, iterations) = solve(&world, &mut slab, &b, most, flags, &mut watch)?;
    watch.report(&world)?;

    let mut residual = vec![0.0; b.len()];
    slab.apply(&x, &mut residual, &mut Stopwatch::start(&world, flags)?)?;
    residual.iter_mut().zip(&b).for_each(|(ax, b)| *ax -= b);
    let [residual, b] = world.allreduce_scalar([dot(&residual, &residual), dot(&b, &b)], Sum)?;
    let relative = (residual / b).sqrt();
    let finding = format!("the relative residual is {relative:.1e} after {iterations} iterations");
    verdict(&world, relative < TOLERANCE, finding)?;
    Ok(world.shutdown().wait()?)
}

/// The names are the paper's: `w = Ar`, `q = Aw`, `s = Ap` and `z = As`.
fn solve(
    world: &Communicator,
    slab: &mut Slab,
    b: &[f64],
    most_iterations: usize,
    flags: Flags,
    watch: &mut Stopwatch,
) -> Result<(Vec<f64>, usize)> {
    let mut r = b.to_vec();
    let [mut x, mut w, mut q, mut p, mut s, mut z] = [(); 6].map(|()| vec![0.0; b.len()]);
    slab.apply(&r, &mut w, watch)?;
    if let Some(first) = w.first_mut().filter(|_| flags.spoil) {
        *first += 0.1;
    }
    let mut dots = watch.compute(|| vec![dot(&r, &r), dot(&w, &r)]);
    let (mut first_gamma, mut previous) = (None, None);
    for iteration in 0..most_iterations {
        let sums = watch.begin(|| world.allreduce(dots, Sum));
        slab.apply(&w, &mut q, watch)?;
        dots = watch.finish(sums)?;

        let (gamma, delta) = (dots[0], dots[1]);
        if gamma <= GOAL * GOAL * *first_gamma.get_or_insert(gamma) {
            return Ok((x, iteration));
        }
        let (alpha, beta) = previous.map_or((gamma / delta, 0.0), |(old_gamma, old_alpha)| {
            let beta: f64 = gamma / old_gamma;
            (gamma / (delta - beta * gamma / old_alpha), beta)
        });
        previous = Some((gamma, alpha));
        watch.compute(|| {
            let (mut gamma, mut delta) = (0.0, 0.0);
            for i in 0..b.len() {
                z[i] = q[i] + beta * z[i];
                s[i] = w[i] + beta * s[i];
                p[i] = r[i] + beta * p[i];
                x[i] += alpha * p[i];
                r[i] -= alpha * s[i];
                w[i] -= alpha * z[i];
                gamma += r[i] * r[i];
                delta += w[i] * r[i];
            }
            dots.copy_from_slice(&[gamma, delta]);
        });
    }
    Ok((x, most_iterations))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
