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
    /// The later half of the offsets. Of two neighbours, one lies onward from the other.
    pub onward: Neighbours,
    /// The way back from each of those.
    pub back: Neighbours,
    layers: Offset,
}

impl Brick {
    /// Takes a periodic grid of three axes.
    pub fn new(grid: Grid, cells: [usize; 3]) -> Self {
        let width: Vector = from_fn(|axis| cells[axis] as f64 * CELL / grid.dims()[axis] as f64);
        let layers = width.map(|width| (REACH / width).ceil() as isize);
        let offsets: Vec<_> = between(layers.map(|layer| -layer), layers).collect();
        let later = &offsets[offsets.len() / 2..];
        let (onward, back) = (
            grid.neighbours(later),
            grid.neighbours(later.iter().map(|offset| offset.map(|step| -step))),
        );
        Self { neighbours: grid.neighbours(&offsets), onward, back, grid, width, offsets, layers }
    }

    pub fn onward_offsets(&self) -> &[Offset] {
        &self.offsets[self.offsets.len() / 2..]
    }

    /// The neighbour that holds a position, by its index in `offsets`, unless this brick does.
    pub fn holder(&self, position: Vector) -> Option<usize> {
        let offset = self.offset_of(position);
        (offset != [0; 3]).then(|| self.index(offset))
    }

    /// The onward neighbours that need to see an atom here, by their index in `onward_offsets`.
    pub fn watchers(&self, position: Vector) -> impl Iterator<Item = usize> {
        let [low, high] = [-REACH, REACH].map(|by| self.offset_of(position.map(|x| x + by)));
        between(low, high)
            .filter_map(|offset| self.index(offset).checked_sub(self.offsets.len() / 2))
    }

    /// A position as the brick at this offset counts it.
    pub fn seen_from(&self, offset: Offset, position: Vector) -> Vector {
        from_fn(|axis| position[axis] - offset[axis] as f64 * self.width[axis])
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
