//! Ranks arranged in a Cartesian grid.

use std::cmp::Reverse;

use crate::api::{Communicator, Request};
use crate::base::{Fault, Rank, Result};
use crate::collective::Neighbours;
use crate::wire::{Kind, digest};

/// A communicator whose ranks form a grid, numbered so that the last axis varies fastest.
#[derive(Clone, Debug)]
pub struct Grid {
    communicator: Communicator,
    dims: Vec<usize>,
    periodic: Vec<bool>,
}

impl Communicator {
    /// Arranges all ranks in a grid, on a duplicate of this communicator. It is a collective.
    ///
    /// `dims` has each axis's length, and `periodic` whether it wraps round. Lengths of zero are
    /// chosen, as nearly equal as can be and the longest first.
    pub fn grid(&self, dims: &[usize], periodic: &[bool]) -> Request<Grid> {
        let dims = one_for_each_axis(periodic, dims).and_then(|()| complete(dims, self.size()));
        let axes = dims.clone().map(|dims| digest(dims.into_iter().chain(as_numbers(periodic))));
        let (dims, periodic) = (dims.unwrap_or_default(), periodic.to_vec());
        self.derive(Kind::Grid, axes, None, |communicator| Grid { communicator, dims, periodic })
    }
}

impl Grid {
    /// The lengths that [`Communicator::grid`] would give the axes for this many ranks.
    pub fn choose_dims(ranks: usize, dims: &[usize]) -> Result<Vec<usize>> {
        complete(dims, ranks).map_err(|fault| fault.during("choose_dims"))
    }

    /// The grid's own communicator.
    pub fn communicator(&self) -> &Communicator {
        &self.communicator
    }

    /// The length of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each axis wraps round.
    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    /// Where a rank lies.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn coords(&self, rank: Rank) -> Vec<usize> {
        let mut stride = self.communicator.size();
        assert!(rank < stride, "there is no rank {rank} in a grid of {stride}");
        let along = |&len: &usize| {
            stride /= len;
            rank / stride % len
        };
        self.dims.iter().map(along).collect()
    }

    /// The rank at a position, unless that lies off the end of an axis that doesn't wrap.
    ///
    /// # Panics
    /// Unless there is one coordinate for each axis.
    #[track_caller]
    pub fn rank_at(&self, coords: &[isize]) -> Option<Rank> {
        self.moved(0, coords, 1)
    }

    /// The source and the destination of this rank when all ranks send `by` steps along an axis.
    ///
    /// # Panics
    /// If there is no such axis.
    #[track_caller]
    pub fn shift(&self, axis: usize, by: isize) -> (Option<Rank>, Option<Rank>) {
        let (rank, mut offset) = (self.communicator.rank(), vec![0; self.dims.len()]);
        assert!(axis < offset.len(), "there is no axis {axis} in a grid of {} axes", offset.len());
        offset[axis] = by;
        (self.moved(rank, &offset, -1), self.moved(rank, &offset, 1))
    }

    /// The neighbours for an [`exchange`](Communicator::exchange) in which block `i` of every rank
    /// moves by offset `i`: it is sent to the rank at `+offset`, and received from the one at
    /// `-offset`. That holds even where a rank is a neighbour twice, or its own.
    ///
    /// # Panics
    /// Unless each offset has one step for each axis.
    #[track_caller]
    pub fn neighbours(&self, offsets: impl IntoIterator<Item: AsRef<[isize]>>) -> Neighbours {
        let (rank, mut sources, mut destinations) = (self.communicator.rank(), vec![], vec![]);
        // In a closure, the panic would lose the caller's line.
        for offset in offsets {
            sources.push(self.moved(rank, offset.as_ref(), -1));
            destinations.push(self.moved(rank, offset.as_ref(), 1));
        }
        Neighbours::new(sources, destinations)
    }

    /// The grid through this rank along the axes to `keep`, such as its row. It is a collective.
    pub fn sub_grid(&self, keep: &[bool]) -> Request<Self> {
        let axes = one_for_each_axis(keep, &self.dims).map(|()| digest(as_numbers(keep)));
        let here = self.coords(self.communicator.rank());
        let (mut ranks, mut dims, mut periodic) = (vec![0], Vec::new(), Vec::new());
        for (axis, (&len, &kept)) in self.dims.iter().zip(keep).enumerate() {
            let along = if kept { 0..len } else { here[axis]..here[axis] + 1 };
            ranks = ranks
                .iter()
                .flat_map(|rank| along.clone().map(move |at| rank * len + at))
                .collect();
            dims.extend(kept.then_some(len));
            periodic.extend(kept.then_some(self.periodic[axis]));
        }
        let grid = |communicator| Self { communicator, dims, periodic };
        self.communicator.derive(Kind::SubGrid, axes, Some(ranks), grid)
    }

    #[track_caller]
    fn moved(&self, from: Rank, offset: &[isize], sign: i128) -> Option<Rank> {
        let axes = self.dims.len();
        assert!(offset.len() == axes, "{offset:?} is no position in a grid of {axes} axes");
        self.coords(from).into_iter().enumerate().try_fold(0, |rank, (axis, start)| {
            let (len, at) = (self.dims[axis] as i128, start as i128 + sign * offset[axis] as i128);
            let inside = self.periodic[axis] || (0..len).contains(&at);
            inside.then(|| rank * self.dims[axis] + at.rem_euclid(len) as usize)
        })
    }
}

fn as_numbers(flags: &[bool]) -> impl Iterator<Item = usize> {
    flags.iter().map(|&flag| flag.into())
}

fn one_for_each_axis(flags: &[bool], dims: &[usize]) -> Result<(), Fault> {
    match (flags.len(), dims.len()) {
        (flags, axes) if flags == axes => Ok(()),
        (flags, axes) => {
            Err(Fault::invalid(format_args!("{flags} flags were given for {axes} axes")))
        }
    }
}

/// Chooses the lengths that are zero, so that the grid has `ranks` places.
fn complete(dims: &[usize], ranks: usize) -> Result<Vec<usize>, Fault> {
    let mut given = dims.iter().filter(|&&len| len > 0);
    let left = given.try_fold(ranks, |left, &len| (left % len == 0).then_some(left / len));
    let free = dims.iter().filter(|&&len| len == 0).count();
    let Some(mut chosen) = left.and_then(|left| factors(left, free)) else {
        return Err(Fault::invalid(format_args!("{ranks} ranks don't fill a grid of {dims:?}")));
    };
    Ok(dims.iter().map(|&len| if len > 0 { len } else { chosen.pop().unwrap_or(1) }).collect())
}

/// At most `count` factors of `product`, in rising order, which ones make up to that count. The greatest is as
/// close to the least as can be, and among equals the lesser ones are as great as can be, as in MPICH.
fn factors(product: usize, count: usize) -> Option<Vec<usize>> {
    let low = Vec::from_iter((1..=product.isqrt()).filter(|&it| product.is_multiple_of(it)));
    let high = low.iter().rev().map(|low| product / low);
    let mut divisors = Vec::from_iter(low.iter().copied().chain(high).skip(1));
    divisors.dedup();
    let mut search = Search { count, chosen: Vec::new(), best: None };
    search.extend(product, &divisors);
    search.best.map(|(_, Reverse((_, factors)))| factors)
}

/// The spread, and then how many factors there are, and those in rising order. The least is best.
type Choice = (usize, Reverse<(usize, Vec<usize>)>);

struct Search {
    count: usize,
    /// In falling order.
    chosen: Vec<usize>,
    best: Option<Choice>,
}

impl Search {
    /// Tries all ways to make `rest` of these divisors, but for those that can't be best.
    fn extend(&mut self, rest: usize, divisors: &[usize]) {
        let left = self.count - self.chosen.len();
        if rest == 1 {
            let least = self.chosen.last().filter(|_| left == 0).unwrap_or(&1);
            let spread = self.chosen.first().map_or(0, |greatest| greatest - least);
            let rising = Vec::from_iter(self.chosen.iter().rev().copied());
            let found = (spread, Reverse((rising.len(), rising)));
            self.best = self.best.take().into_iter().chain([found]).min();
            return;
        }
        let power = |base: usize, exponent: usize| base.saturating_pow(exponent.min(64) as u32);
        for (index, &factor) in divisors.iter().enumerate() {
            if power(factor, left) < rest || !rest.is_multiple_of(factor) {
                continue;
            }
            let greatest = *self.chosen.first().unwrap_or(&factor);
            let least = self.best.as_ref().map_or(0, |best| greatest.saturating_sub(best.0));
            if power(least, left - 1) > rest / factor {
                return;
            }
            self.chosen.push(factor);
            self.extend(rest / factor, &divisors[..=index]);
            self.chosen.pop();
        }
    }
}
