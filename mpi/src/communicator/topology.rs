//! The topology that a communicator may have.

use std::ffi::c_int;

use rankwire::{Grid, Layout, Neighbours, Rank};

#[derive(Clone)]
pub struct Topology {
    pub kind: Kind,
    pub neighbours: Neighbours,
}

#[derive(Clone)]
pub enum Kind {
    Cartesian(Grid),
    Graph(Whole),
    /// The weights of the sources and of the destinations, if there are any.
    Distributed(Option<[Vec<c_int>; 2]>),
}

/// A graph that every rank knows whole.
#[derive(Clone)]
pub struct Whole {
    /// Where each rank's edges end.
    pub ends: Vec<usize>,
    pub edges: Vec<Rank>,
}

impl Topology {
    /// MPI has each axis's two blocks go to, and come from, the rank below and then the one above.
    /// What comes from below was sent upwards, so that is sent first: it tells the two apart where
    /// both neighbours are one rank.
    pub fn cartesian(grid: Grid) -> Self {
        let axes = grid.dims().len();
        let step =
            |axis, by| (0..axes).map(|it| if it == axis { by } else { 0 }).collect::<Vec<_>>();
        let neighbours =
            grid.neighbours((0..axes).flat_map(|axis| [step(axis, 1), step(axis, -1)]));
        Self { kind: Kind::Cartesian(grid), neighbours }
    }

    pub fn grid(&self) -> Option<&Grid> {
        match &self.kind {
            Kind::Cartesian(grid) => Some(grid),
            Kind::Graph(_) | Kind::Distributed(_) => None,
        }
    }

    pub fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }

    /// Puts the program's blocks in the order of the destinations.
    pub fn in_sending_order(&self, blocks: Layout) -> Layout {
        match self.grid() {
            Some(_) => Layout::from_ranges((0..blocks.len()).map(|at| blocks[at ^ 1].clone())),
            None => blocks,
        }
    }
}
