//! Data-parallel training of a linear model. Each bucket of gradients is averaged as `bf16` while the
//! backward pass computes the next.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example train

use rankwire::op::{Max, Mean, Min};
use rankwire::{Communicator, Result, bf16, wait_all};

const INPUTS: usize = 32;
const OUTPUTS: usize = 512;
/// In weights.
const BUCKET: usize = 128 * INPUTS;
const BATCH: usize = 32;
const STEPS: usize = 60;
const RATE: f32 = 1.0;

fn main() -> Result<()> {
    run(rankwire::init().wait()?)
}

pub(crate) fn run(world: Communicator) -> Result<()> {
    let noise = |random: &mut fastrand::Rng| 2.0 * random.f32() - 1.0;
    let (mut shared, mut own) =
        (fastrand::Rng::with_seed(0), fastrand::Rng::with_seed(1 + world.rank() as u64));
    let truth = Vec::from_iter((0..OUTPUTS * INPUTS).map(|_| noise(&mut shared)));
    let mut weights = vec![0.0_f32; truth.len()];

    for _ in 0..STEPS {
        let batch: [[f32; INPUTS]; BATCH] =
            std::array::from_fn(|_| std::array::from_fn(|_| noise(&mut own)));
        let backward = world.region("backward");
        let mut buckets = Vec::new();
        for (weights, truth) in weights.chunks(BUCKET).zip(truth.chunks(BUCKET)).rev() {
            let rows = weights.chunks(INPUTS).zip(truth.chunks(INPUTS));
            let bucket = Vec::from_iter(rows.flat_map(|(row, truth)| gradient(row, truth, &batch)));
            buckets.push(world.allreduce(bucket, Mean));
        }
        drop(backward);
        let _update = world.region("update");
        for (weight, gradient) in weights.iter_mut().zip(wait_all(buckets)?.iter().rev().flatten())
        {
            *weight -= RATE * gradient.to_f32();
        }
    }

    let errors = weights.iter().zip(&truth).map(|(weight, truth)| (weight - truth).powi(2));
    let error = (errors.sum::<f32>() / truth.len() as f32).sqrt();
    assert!(error < 1e-3, "wrong result: the weights are off by {error}");
    let (least, most) = (world.allreduce(weights.clone(), Min), world.allreduce(weights, Max));
    assert!(least.wait()? == most.wait()?, "wrong result: the ranks' weights differ");
    if world.rank() == 0 {
        println!("checked: all ranks have the same weights, within {error:.1e} of the truth");
    }
    world.shutdown().wait()
}

/// Of one output's mean squared error.
fn gradient(row: &[f32], truth: &[f32], batch: &[[f32; INPUTS]]) -> [bf16; INPUTS] {
    let mut sums = [0.0; INPUTS];
    for sample in batch {
        let error: f32 = (0..INPUTS).map(|input| (row[input] - truth[input]) * sample[input]).sum();
        sums.iter_mut().zip(sample).for_each(|(sum, input)| *sum += error * input);
    }
    sums.map(|sum| bf16::from_f32(sum / BATCH as f32))
}
