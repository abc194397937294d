//! Finding the pairs of atoms that are close, and the forces between them. Nothing here communicates.

use std::array::from_fn;
use std::ops::Range;

use super::brick::{CUTOFF, REACH, Vector};

/// Smaller bins hug the sphere of reach more closely, but there are more of them to visit.
const BIN: f64 = REACH / 2.0;

/// A brick's atoms, sorted by the small cube that they lie in.
pub struct Bins {
    counts: [usize; 3],
    /// Where each bin's atoms start, and then where the last one's end.
    starts: Vec<usize>,
}

impl Bins {
    /// Sorts the atoms, which also puts those that are close in space close in memory.
    pub fn sort<A>(width: Vector, atoms: &mut [A], position: impl Fn(&A) -> Vector) -> Self {
        let counts = width.map(|width| (width / BIN).ceil() as usize);
        let mut bins = Self { counts, starts: vec![0; counts.iter().product::<usize>() + 1] };
        atoms.sort_by_cached_key(|atom| bins.index(bins.bin_of(position(atom))));
        for atom in atoms {
            let bin = bins.index(bins.bin_of(position(atom)));
            bins.starts[bin + 1] += 1;
        }
        for bin in 1..bins.starts.len() {
            bins.starts[bin] += bins.starts[bin - 1];
        }
        bins
    }

    /// Stretches of atoms that hold all those within reach of a point.
    fn around(&self, point: Vector) -> impl Iterator<Item = Range<usize>> {
        let [low, high] = [-REACH, REACH].map(|by| self.bin_of(point.map(|x| x + by)));
        let rows = (low[0]..=high[0]).flat_map(move |x| (low[1]..=high[1]).map(move |y| (x, y)));
        rows.map(move |(x, y)| {
            self.starts[self.index([x, y, low[2]])]..self.starts[self.index([x, y, high[2]]) + 1]
        })
    }

    fn bin_of(&self, point: Vector) -> [usize; 3] {
        from_fn(|axis| ((point[axis] / BIN) as usize).min(self.counts[axis] - 1))
    }

    fn index(&self, [x, y, z]: [usize; 3]) -> usize {
        (x * self.counts[1] + y) * self.counts[2] + z
    }
}

/// For each of some centres, the brick's atoms that are within reach of it.
#[derive(Default)]
pub struct Pairs {
    ends: Vec<usize>,
    partners: Vec<u32>,
}

impl Pairs {
    /// Lists the partners of centre `i` from atom `first(i)` on.
    pub fn list(
        &mut self,
        centres: &[Vector],
        atoms: &[Vector],
        bins: &Bins,
        first: impl Fn(usize) -> usize,
    ) {
        self.ends.clear();
        let mut end = 0;
        for (index, &centre) in centres.iter().enumerate() {
            bins.around(centre).for_each(|stretch| {
                if self.partners.len() < end + stretch.len() {
                    self.partners.resize(2 * (end + stretch.len()), 0);
                }
                let start = first(index).clamp(stretch.start, stretch.end);
                for (&atom, partner) in atoms[start..stretch.end].iter().zip(start..) {
                    // A branch here would be mispredicted all the time.
                    self.partners[end] = partner as u32;
                    end += usize::from(square(minus(atom, centre)) < REACH * REACH);
                }
            });
            self.ends.push(end);
        }
    }

    /// Adds the forces of one centre's pairs to its partners. Returns the force on the centre, and
    /// the pairs' potential energy.
    pub fn push(
        &self,
        index: usize,
        centre: Vector,
        atoms: &[Vector],
        forces: &mut [Vector],
    ) -> (Vector, f64) {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        let at_cutoff = lennard_jones(CUTOFF * CUTOFF).0;
        let (mut reaction, mut energy) = ([0.0; 3], 0.0);
        for &partner in &self.partners[start..self.ends[index]] {
            let apart = minus(atoms[partner as usize], centre);
            let (potential, force) = lennard_jones(square(apart));
            let counts = f64::from(square(apart) < CUTOFF * CUTOFF);
            energy += counts * (potential - at_cutoff);
            add(&mut forces[partner as usize], counts * force, apart);
            add(&mut reaction, -counts * force, apart);
        }
        (reaction, energy)
    }
}

/// The potential, and the force divided by the distance, at a squared distance.
fn lennard_jones(square: f64) -> (f64, f64) {
    let inverse = 1.0 / square;
    let sixth = inverse * inverse * inverse;
    (4.0 * sixth * (sixth - 1.0), 48.0 * sixth * (sixth - 0.5) * inverse)
}

pub fn minus(a: Vector, b: Vector) -> Vector {
    from_fn(|axis| a[axis] - b[axis])
}

pub fn square([x, y, z]: Vector) -> f64 {
    x * x + y * y + z * z
}

pub fn add(sum: &mut Vector, factor: f64, term: Vector) {
    *sum = from_fn(|axis| sum[axis] + factor * term[axis]);
}
