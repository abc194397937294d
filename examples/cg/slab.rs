//! One rank's planes of the cube, and the seven-point Laplacian on them. Outside the cube all is zero.

use std::mem::take;
use std::ops::Range;

use rankwire::{Communicator, Layout, Neighbours, Result};

use super::common::{Stopwatch, noise, share};

pub struct Slab {
    world: Communicator,
    size: usize,
    /// Empty on the ranks for which no plane is left.
    planes: Range<usize>,
    neighbours: Neighbours,
    layout: Layout,
    /// Its last plane and its first.
    edges: Vec<f64>,
    /// The plane before its first, and the one after its last.
    halo: Vec<f64>,
}

impl Slab {
    pub fn new(world: &Communicator, size: usize) -> Self {
        let (rank, busy) = (world.rank(), world.size().min(size));
        let before = rank.checked_sub(1).filter(|_| rank < busy);
        let after = Some(rank + 1).filter(|&after| after < busy);
        Self {
            world: world.clone(),
            size,
            planes: if rank < busy { share(size, busy, rank) } else { 0..0 },
            neighbours: Neighbours::new([before, after], [after, before]),
            layout: Layout::from_counts([size * size; 2]),
            edges: vec![0.0; 2 * size * size],
            halo: vec![0.0; 2 * size * size],
        }
    }

    pub fn right_hand_side(&self) -> Vec<f64> {
        let area = self.size * self.size;
        (self.planes.start * area..self.planes.end * area).map(|index| 1.0 + noise(index)).collect()
    }

    /// Computes the inner planes while the outer ones travel to the neighbours.
    pub fn apply(
        &mut self,
        input: &[f64],
        output: &mut [f64],
        watch: &mut Stopwatch,
    ) -> Result<()> {
        let (size, area, count) = (self.size, self.size * self.size, self.planes.len());
        let plane = |index: usize| &input[index * area..][..area];
        if count > 0 {
            self.edges[..area].copy_from_slice(plane(count - 1));
            self.edges[area..].copy_from_slice(plane(0));
        }
        let (edges, halo, layout) = (take(&mut self.edges), take(&mut self.halo), &self.layout);
        let exchange =
            watch.begin(|| self.world.exchange(&self.neighbours, edges, layout, halo, layout));
        watch.compute(|| {
            for index in 1..count.saturating_sub(1) {
                let around = [plane(index - 1), plane(index), plane(index + 1)];
                laplacian(size, around, &mut output[index * area..][..area]);
            }
        });
        (self.edges, self.halo) = watch.finish(exchange)?;
        watch.compute(|| {
            for index in (0..count).filter(|&index| index == 0 || index == count - 1) {
                let before = if index > 0 { plane(index - 1) } else { &self.halo[..area] };
                let after = if index + 1 < count { plane(index + 1) } else { &self.halo[area..] };
                laplacian(size, [before, plane(index), after], &mut output[index * area..][..area]);
            }
        });
        Ok(())
    }
}

fn laplacian(size: usize, [before, plane, after]: [&[f64]; 3], output: &mut [f64]) {
    let subtract = |from: &mut [f64], terms: &[f64]| {
        from.iter_mut().zip(terms).for_each(|(from, term)| *from -= term)
    };
    output.iter_mut().zip(plane).for_each(|(output, own)| *output = 6.0 * own);
    subtract(output, before);
    subtract(output, after);
    subtract(output, &plane[size..]);
    subtract(&mut output[size..], plane);
    for (output, line) in output.chunks_exact_mut(size).zip(plane.chunks_exact(size)) {
        subtract(output, &line[1..]);
        subtract(&mut output[1..], line);
    }
}
