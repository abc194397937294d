//! Heat spreads through a box that wraps round, with one block of it on each rank. The six faces go straight
//! from and to the array, while the block's interior is computed.
//!
//!     RANKWIRE_RANKS=4 cargo run --release --example stencil

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array3, ArrayView3, Axis, s};
use rankwire::op::Max;
use rankwire::{Communicator, Result};

/// Cells along a block's edge. Its array has one more at each end, for the neighbours' faces.
const EDGE: usize = 48;
const INTERIOR: Range<usize> = 1..EDGE - 1;
const STEPS: i32 = 20;

fn main() -> Result<()> {
    run(rankwire::init().wait()?)
}

pub(crate) fn run(world: Communicator) -> Result<()> {
    let grid = world.grid(&[0; 3], &[true; 3]).wait()?;
    let place = grid.coords(world.rank());
    // One wave along each axis keeps its shape, and fades by a known factor in each step.
    let turn = |axis: usize| TAU / (grid.dims()[axis] * EDGE) as f64;
    let wave = |axis: usize, index: usize| (turn(axis) * (place[axis] * EDGE + index) as f64).sin();
    let start =
        Array3::from_shape_fn([EDGE + 2; 3], |(x, y, z)| wave(0, x) * wave(1, y) * wave(2, z));
    let fading = (1.0 + 2.0 * (0..3).map(|axis| turn(axis).cos()).sum::<f64>()) / 7.0;

    let (mut heat, mut next) = (start.clone(), start.clone());
    for _ in 0..STEPS {
        let _step = world.region("step");
        let (all, own, last) = (.., 1..=EDGE, EDGE + 1);
        let (x_ends, middle) = heat
            .multi_slice_mut((s![..;last, own.clone(), own.clone()], s![own.clone(), all, all]));
        let (y_ends, middle) =
            middle.multi_slice_move((s![all, ..;last, own.clone()], s![all, own.clone(), all]));
        let (z_ends, block) = middle.multi_slice_move((s![all, all, ..;last], s![all, all, own]));
        world.scope(|scope| {
            for (axis, ends) in [x_ends, y_ends, z_ends].into_iter().enumerate() {
                let (below, above) = grid.shift(axis, 1);
                let (below, above) = below.zip(above).expect("the grid wraps round");
                let ((low, high), up, down) =
                    (ends.split_at(Axis(axis), 1), 2 * axis as u32, 2 * axis as u32 + 1);
                scope.recv_into(below, up, low);
                scope.recv_into(above, down, high);
                scope.send(above, up, block.index_axis(Axis(axis), EDGE - 1));
                scope.send(below, down, block.index_axis(Axis(axis), 0));
            }
            for (x, y, z) in ndarray::indices([EDGE - 2; 3]).into_iter() {
                next[[x + 2, y + 2, z + 2]] = mean(block.view(), [x + 1, y + 1, z + 1]);
            }
            Result::Ok(())
        })?;
        let _faces = world.region("faces");
        for (x, y, z) in ndarray::indices([EDGE; 3]).into_iter() {
            if [x, y, z].iter().any(|index| !INTERIOR.contains(index)) {
                next[[x + 1, y + 1, z + 1]] = mean(heat.view(), [x + 1, y + 1, z + 1]);
            }
        }
        std::mem::swap(&mut heat, &mut next);
    }

    let errors = heat - start * fading.powi(STEPS);
    let worst = errors
        .slice(s![1..=EDGE, 1..=EDGE, 1..=EDGE])
        .fold(0.0, |worst: f64, error| worst.max(error.abs()));
    let worst = world.allreduce_scalar(worst, Max)?;
    assert!(worst < 1e-12, "wrong result: off by {worst}");
    if world.rank() == 0 {
        println!("checked: {:?} blocks are within {worst:.1e} of the exact solution", grid.dims());
    }
    world.shutdown().wait()
}

/// Of a cell and its six neighbours.
fn mean(heat: ArrayView3<'_, f64>, [x, y, z]: [usize; 3]) -> f64 {
    let cells = [
        [x, y, z],
        [x - 1, y, z],
        [x + 1, y, z],
        [x, y - 1, z],
        [x, y + 1, z],
        [x, y, z - 1],
        [x, y, z + 1],
    ];
    cells.iter().map(|&cell| heat[cell]).sum::<f64>() / 7.0
}
