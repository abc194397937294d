//! One rank's brick of the box, and its neighbours.
//!
//! Positions count from the brick's own corner. Handing one to the brick at some offset subtracts
//! that many widths, which also takes care of the periodic boundaries.

use std::array::from_fn;

use rankwire::{Grid, Neighbours};

pub type Vector = [f64; 3];
/// From one brick to another, in bricks.
pub type Offset = [isize; 3];

/// The edge of a face-centred cubic cell at the customary density, 0.8442.
pub const CELL: f64 = 1.679_596_191_382_507;
pub const CUTOFF: f64 = 2.5;
/// Pairs are listed out to this much beyond the cutoff, so that one list serves for many steps.
pub const SKIN: f64 = 0.5;
pub const REACH: f64 = CUTOFF + SKIN;

pub struct Brick {
    pub grid: Grid,
    pub width: Vector,
    /// All bricks within reach: the 26 that touch this one, or more if bricks are thin.
    pub offsets: Vec<Offset>,
    pub neighbours: Neighbours,
    layers: Offset,
}

impl Brick {
    /// Takes a periodic grid of three axes.
    pub fn new(grid: Grid, cells: [usize; 3]) -> Self {
        let width: Vector = from_fn(|axis| cells[axis] as f64 * CELL / grid.dims()[axis] as f64);
        let layers = width.map(|width| (REACH / width).ceil() as isize);
        let offsets: Vec<_> = between(layers.map(|layer| -layer), layers).collect();
        Self { neighbours: grid.neighbours(&offsets), grid, width, offsets, layers }
    }

    /// The neighbour that holds a position, by its index in `offsets`, unless this brick does.
    pub fn holder(&self, position: Vector) -> Option<usize> {
        let offset = self.offset_of(position);
        (offset != [0; 3]).then(|| self.index(offset))
    }

    /// The neighbours that need to see an atom at this position.
    pub fn watchers(&self, position: Vector) -> impl Iterator<Item = usize> {
        let [low, high] = [-REACH, REACH].map(|by| self.offset_of(position.map(|x| x + by)));
        between(low, high).map(|offset| self.index(offset))
    }

    /// A position as a neighbour counts it.
    pub fn seen_from(&self, neighbour: usize, position: Vector) -> Vector {
        from_fn(|axis| position[axis] - self.offsets[neighbour][axis] as f64 * self.width[axis])
    }

    fn offset_of(&self, position: Vector) -> Offset {
        from_fn(|axis| {
            let layers = self.layers[axis];
            ((position[axis] / self.width[axis]).floor() as isize).clamp(-layers, layers)
        })
    }

    fn index(&self, offset: Offset) -> usize {
        self.offsets.binary_search(&offset).expect("the offset is within reach")
    }
}

/// The offsets in a block, other than zero, in rising order.
fn between(low: Offset, high: Offset) -> impl Iterator<Item = Offset> {
    let along = move |axis: usize| low[axis]..=high[axis];
    let all =
        along(0).flat_map(move |x| along(1).flat_map(move |y| along(2).map(move |z| [x, y, z])));
    all.filter(|&offset| offset != [0; 3])
}
