//! The time step, and all that it communicates.
//!
//! A *ghost* is a copy of a neighbour's atom that is within reach of this brick. Ghosts go only
//! onward, so that each pair is computed once, and the forces on them come back.

use std::array::from_fn;
use std::mem::take;
use std::ops::Range;

use rankwire::op::{Max, Sum};
use rankwire::{Communicator, Layout, Result};

use super::brick::{Brick, CELL, SKIN, Vector};
use super::common::{Flags, Stopwatch, noise};
use super::pairs::{Bins, Pairs, add, minus, square};

const TIME_STEP: f64 = 0.004;
/// The greatest starting speed along an axis. It gives a temperature of 1.44, which melts the crystal.
const SPEED: f64 = 2.078;

/// A position and a velocity.
type Atom = [Vector; 2];

/// Of the whole box. Energies are per atom.
pub struct Energy {
    pub atoms: usize,
    pub kinetic: f64,
    pub potential: f64,
}

pub struct System {
    brick: Brick,
    own: Atoms,
    halo: Halo,
    /// Whether the next step may take an atom too far for the listed pairs.
    is_stale: bool,
    pub rebuilds: usize,
    spoil: bool,
}

#[derive(Default)]
struct Atoms {
    positions: Vec<Vector>,
    velocities: Vec<Vector>,
    forces: Vec<Vector>,
    /// Where they were when the pairs were listed.
    listed_at: Vec<Vector>,
    among_themselves: Pairs,
    with_ghosts: Pairs,
    potential: f64,
}

struct Halo {
    /// For each onward neighbour, the atoms that it has ghosts of.
    watched: Vec<Vec<usize>>,
    /// Their positions, and later in a step the forces on them.
    outgoing: Vec<Vector>,
    outgoing_layout: Layout,
    ghosts: Vec<Vector>,
    ghost_layout: Layout,
}

impl System {
    pub fn new(world: &Communicator, cells: [usize; 3], flags: Flags) -> Result<Self> {
        let brick = Brick::new(world.grid(&[0; 3], &[true; 3]).wait()?, cells);
        let (positions, velocities) = crystal(&brick, cells).map(|[x, v]| (x, v)).unzip();
        let own = Atoms { positions, velocities, ..Atoms::default() };
        let halo = Halo::around(&brick, &[]);
        let mut system = Self { brick, own, halo, is_stale: true, rebuilds: 0, spoil: flags.spoil };
        system.rebuild(&mut Stopwatch::start(world, flags)?)?;
        Ok(system)
    }

    /// Velocity Verlet.
    pub fn advance(&mut self, steps: u32, watch: &mut Stopwatch) -> Result<()> {
        let world = self.brick.grid.communicator().clone();
        for _ in 0..steps {
            let strayed = watch.compute(|| self.own.kick_and_drift(self.is_stale));
            let strayed = watch.begin(|| world.allreduce(vec![strayed], Max));
            if self.is_stale {
                self.rebuild(watch)?
            } else {
                self.refresh(watch)?
            }
            watch.compute(|| self.own.kick());
            self.is_stale = watch.finish(strayed)?[0] > SKIN / 2.0;
        }
        Ok(())
    }

    pub fn energy(&self) -> Result<Energy> {
        let Atoms { velocities, potential, .. } = &self.own;
        let kinetic = velocities.iter().map(|&velocity| square(velocity) / 2.0).sum();
        let own = [velocities.len() as f64, kinetic, *potential];
        let [atoms, kinetic, potential] =
            self.brick.grid.communicator().allreduce_scalar(own, Sum)?;
        Ok(Energy { atoms: atoms as usize, kinetic: kinetic / atoms, potential: potential / atoms })
    }

    /// Computes half of the interior forces while the ghosts travel, and then the rest.
    fn refresh(&mut self, watch: &mut Stopwatch) -> Result<()> {
        let Self { brick, own, halo, .. } = self;
        watch.compute(|| halo.pack(brick, &own.positions));
        let exchange = watch.begin(|| {
            let (outgoing, ghosts) = (take(&mut halo.outgoing), take(&mut halo.ghosts));
            let (from, into) = (&halo.outgoing_layout, &halo.ghost_layout);
            brick.grid.communicator().exchange(&brick.onward, outgoing, from, ghosts, into)
        });
        let half = own.positions.len() / 2;
        watch.compute(|| {
            own.clear_forces();
            own.add_interior_forces(0..half);
        });
        (halo.outgoing, halo.ghosts) = watch.finish(exchange)?;
        if take(&mut self.spoil) {
            halo.ghosts.iter_mut().for_each(|ghost| ghost[0] += 0.01);
        }
        self.finish_forces(half, watch)
    }

    /// Computes the ghosts' forces, and while they travel back, the interior's from atom `first` on.
    fn finish_forces(&mut self, first: usize, watch: &mut Stopwatch) -> Result<()> {
        let Self { brick, own, halo, .. } = self;
        watch.compute(|| own.turn_ghosts_into_forces(&mut halo.ghosts));
        let exchange = watch.begin(|| {
            let (forces, room) = (take(&mut halo.ghosts), take(&mut halo.outgoing));
            let (from, into) = (&halo.ghost_layout, &halo.outgoing_layout);
            brick.grid.communicator().exchange(&brick.back, forces, from, room, into)
        });
        watch.compute(|| own.add_interior_forces(first..own.positions.len()));
        (halo.ghosts, halo.outgoing) = watch.finish(exchange)?;
        watch.compute(|| {
            for (&atom, &force) in halo.watched.iter().flatten().zip(&halo.outgoing) {
                add(&mut own.forces[atom], 1.0, force);
            }
        });
        Ok(())
    }

    /// Hands over the atoms that have left the brick, and finds ghosts, pairs and forces afresh.
    fn rebuild(&mut self, watch: &mut Stopwatch) -> Result<()> {
        let Self { brick, own, halo, .. } = self;
        let (world, neighbours) = (brick.grid.communicator(), &brick.neighbours);
        let (mut atoms, leaving) = watch.compute(|| own.sort_out(brick));
        let layout = Layout::from_counts(leaving.iter().map(Vec::len));
        let (_, arrived) =
            watch.wait(|| world.exchange_alloc(neighbours, leaving.concat(), &layout).wait())?;
        let bins = watch.compute(|| {
            atoms.extend(arrived.concat());
            let bins = Bins::sort(brick.width, &mut atoms, |&[position, _]| position);
            (own.positions, own.velocities) = atoms.iter().map(|&[x, v]| (x, v)).unzip();
            own.listed_at.clone_from(&own.positions);
            *halo = Halo::around(brick, &own.positions);
            bins
        });

        let exchange = watch.begin(|| {
            world.exchange_alloc(&brick.onward, take(&mut halo.outgoing), &halo.outgoing_layout)
        });
        watch.compute(|| {
            own.among_themselves.list(&own.positions, &own.positions, &bins, |atom| atom + 1);
            own.clear_forces();
        });
        let (outgoing, ghosts) = watch.finish(exchange)?;
        watch.compute(|| {
            halo.ghost_layout = Layout::from_counts(ghosts.iter().map(Vec::len));
            (halo.outgoing, halo.ghosts) = (outgoing, ghosts.concat());
            own.with_ghosts.list(&halo.ghosts, &own.positions, &bins, |_| 0);
        });
        self.is_stale = false;
        self.rebuilds += 1;
        self.finish_forces(0, watch)
    }
}

impl Atoms {
    fn kick(&mut self) {
        for (velocity, &force) in self.velocities.iter_mut().zip(&self.forces) {
            add(velocity, TIME_STEP / 2.0, force);
        }
    }

    /// Returns how far an atom may be, after the next step, from where its pairs were listed.
    /// Looking one step ahead lets the ranks agree on that while they compute.
    fn kick_and_drift(&mut self, will_be_listed: bool) -> f64 {
        self.kick();
        let mut furthest: f64 = 0.0;
        for (index, (position, &velocity)) in
            self.positions.iter_mut().zip(&self.velocities).enumerate()
        {
            add(position, TIME_STEP, velocity);
            let mut ahead =
                if will_be_listed { [0.0; 3] } else { minus(*position, self.listed_at[index]) };
            add(&mut ahead, 1.5 * TIME_STEP, velocity);
            furthest = furthest.max(square(ahead));
        }
        furthest.sqrt()
    }

    fn clear_forces(&mut self) {
        self.forces.clear();
        self.forces.resize(self.positions.len(), [0.0; 3]);
        self.potential = 0.0;
    }

    fn add_interior_forces(&mut self, atoms: Range<usize>) {
        let Self { positions, forces, among_themselves, potential, .. } = self;
        for atom in atoms {
            let (force, energy) = among_themselves.push(atom, positions[atom], positions, forces);
            add(&mut forces[atom], 1.0, force);
            *potential += energy;
        }
    }

    /// Adds the ghosts' forces on the atoms, and replaces each ghost with the force on it.
    fn turn_ghosts_into_forces(&mut self, ghosts: &mut [Vector]) {
        let Self { positions, forces, with_ghosts, potential, .. } = self;
        for (index, ghost) in ghosts.iter_mut().enumerate() {
            let (force, energy) = with_ghosts.push(index, *ghost, positions, forces);
            *ghost = force;
            *potential += energy;
        }
    }

    /// The atoms that stay, and those for each neighbour.
    fn sort_out(&self, brick: &Brick) -> (Vec<Atom>, Vec<Vec<Atom>>) {
        let mut staying = Vec::with_capacity(self.positions.len());
        let mut leaving = vec![Vec::new(); brick.offsets.len()];
        for (&position, &velocity) in self.positions.iter().zip(&self.velocities) {
            match brick.holder(position) {
                None => staying.push([position, velocity]),
                Some(to) => {
                    leaving[to].push([brick.seen_from(brick.offsets[to], position), velocity])
                }
            }
        }
        (staying, leaving)
    }
}

impl Halo {
    /// Chooses and packs what the neighbours need. It has no ghosts yet.
    fn around(brick: &Brick, positions: &[Vector]) -> Self {
        let mut watched = vec![Vec::new(); brick.onward_offsets().len()];
        for (atom, &position) in positions.iter().enumerate() {
            brick.watchers(position).for_each(|neighbour| watched[neighbour].push(atom));
        }
        let mut halo = Self {
            outgoing_layout: Layout::from_counts(watched.iter().map(Vec::len)),
            ghost_layout: Layout::from_counts([]),
            outgoing: Vec::new(),
            ghosts: Vec::new(),
            watched,
        };
        halo.pack(brick, positions);
        halo
    }

    fn pack(&mut self, brick: &Brick, positions: &[Vector]) {
        self.outgoing.clear();
        for (&offset, atoms) in brick.onward_offsets().iter().zip(&self.watched) {
            self.outgoing
                .extend(atoms.iter().map(|&atom| brick.seen_from(offset, positions[atom])));
        }
    }
}

/// The brick's share of a face-centred cubic crystal, which is the same however the box is cut.
fn crystal(brick: &Brick, cells: [usize; 3]) -> impl Iterator<Item = Atom> {
    let (grid, sites) = (&brick.grid, cells.map(|cells| 2 * cells));
    let here = grid.coords(grid.communicator().rank());
    let [xs, ys, zs] = from_fn(|axis| {
        let first = |brick: usize| (brick * sites[axis]).div_ceil(grid.dims()[axis]);
        first(here[axis])..first(here[axis] + 1)
    });
    let rows = xs.flat_map(move |x| ys.clone().map(move |y| (x, y)));
    let all = rows.flat_map(move |(x, y)| zs.clone().map(move |z| [x, y, z]));
    all.filter(|[x, y, z]| (x + y + z) % 2 == 0).map(move |site| {
        let id = (site[0] * sites[1] + site[1]) * sites[2] + site[2];
        let along =
            |axis: usize| site[axis] as f64 * CELL / 2.0 - here[axis] as f64 * brick.width[axis];
        [from_fn(along), from_fn(|axis| SPEED * noise(3 * id + axis))]
    })
}
