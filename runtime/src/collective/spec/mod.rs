//! What a caller asks for, checked against the buffers and compiled into a schedule.
//!
//! Everything that a user can get wrong is refused here, so the algorithms may assume it right.

mod between;

use std::sync::Arc;

use super::algorithms;
use super::place::Area;
use super::{Builder, Layout, Neighbours, Place, Schedule, Team};
use crate::base::{Element, ElementType, Fault, Rank, Shape};
use crate::op::Reduction;
use crate::wire::{Algorithm, Kind, Operator, Signature, digest};

/// A collective's arguments, other than its buffers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub kind: Kind,
    pub element: ElementType,
    element_size: usize,
    root: Option<Rank>,
    /// With the size of its operands.
    operator: Option<(Operator, usize)>,
    is_narrow: bool,
    input: Option<Layout>,
    output: Option<Layout>,
    neighbours: Option<Neighbours>,
    /// For a collective between two groups, the rank that starts the second.
    pub boundary: Option<Rank>,
    pub digest: u32,
    pub forced: Option<Algorithm>,
}

/// The buffers' lengths in elements. A collective that works in place has no input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Lengths {
    pub input: Option<usize>,
    pub output: usize,
}

impl Spec {
    #[inline]
    pub fn of<T: Element>(kind: Kind) -> Self {
        Self {
            kind,
            element: ElementType::of::<T>(),
            element_size: Shape::of::<T>().size,
            root: None,
            operator: None,
            is_narrow: false,
            input: None,
            output: None,
            neighbours: None,
            boundary: None,
            digest: 0,
            forced: None,
        }
    }

    #[inline]
    pub fn root(self, root: Rank) -> Self {
        Self { root: Some(root), ..self }
    }

    #[inline]
    pub fn reducing(self, reduction: &Reduction) -> Self {
        let is_narrow = reduction.extras.wide.is_some();
        Self { operator: Some((reduction.operator, reduction.unit)), is_narrow, ..self }
    }

    pub fn input(self, layout: &Layout) -> Self {
        Self { input: Some(layout.clone()), ..self }
    }

    pub fn output(self, layout: &Layout) -> Self {
        Self { output: Some(layout.clone()), ..self }
    }

    pub fn neighbours(self, neighbours: &Neighbours) -> Self {
        Self { neighbours: Some(neighbours.clone()), ..self }
    }

    /// The signature, less what depends on the buffers.
    pub fn signature(&self) -> Signature {
        Signature {
            is_retry: false,
            kind: self.kind,
            // The others in a root's group don't know which of them it is.
            root: self.root.filter(|_| self.boundary.is_none()).map(|root| root as u32),
            element: self.element,
            operator: self.operator.map(|(operator, _)| operator),
            bytes: None,
            digest: self.digest,
            forced: self.forced,
        }
    }

    /// The algorithms that can be forced.
    pub fn algorithms(&self, team: &Team) -> Vec<Algorithm> {
        let commutes = self.operator.is_none_or(|(operator, _)| operator.commutes());
        algorithms::available(team, self.kind, commutes)
    }

    pub fn compile(&self, team: &Arc<Team>, lengths: Lengths) -> Result<Schedule, Fault> {
        let listed = self.neighbours.iter().flat_map(|all| [all.sources(), all.destinations()]);
        let mut ranks = self.root.iter().chain(listed.flatten().flatten());
        if let Some(rank) = ranks.find(|&&rank| rank >= team.size()) {
            let last = team.size() - 1;
            return refuse(format_args!("there is no rank {rank}: ranks go from 0 to {last}"));
        }
        let output = Place::whole(Area::Output, lengths.output * self.element_size);
        let input = lengths.input.map(|len| Place::whole(Area::Input, len * self.element_size));
        let unit = self.operator.map_or(1, |(_, unit)| unit);
        whole(&[input.unwrap_or(output)], unit)?;
        let mut builder = Builder::new(team.clone(), self.signature(), unit);
        builder.is_narrow = self.is_narrow;
        match self.boundary {
            None => self.build(&mut builder, input.unwrap_or(output), output)?,
            Some(at) => self.build_between(&mut builder, at, input.unwrap_or(output), output)?,
        }
        Ok(builder.schedule)
    }

    /// In place, `input` is `output`.
    fn build(&self, builder: &mut Builder, input: Place, output: Place) -> Result<(), Fault> {
        use Kind::*;
        let (rank, size, team) = (builder.rank(), builder.size(), &builder.team);
        let can_run = |algorithm: &Algorithm| self.algorithms(team).contains(algorithm);
        let forced = self.forced.or_else(|| team.planning.forced.of(self.kind).filter(can_run));
        let (root, in_place) = (self.root.unwrap_or(rank), input == output);
        // Blocks that only the root has are empty lists elsewhere.
        let inputs = || if rank == root { self.inputs(input, size) } else { Ok(Vec::new()) };
        let outputs = || if rank == root { self.outputs(output, size) } else { Ok(Vec::new()) };
        let own = |blocks: &[Place], given: Place| match blocks.get(rank) {
            Some(&block) if in_place => Ok(block),
            Some(&block) => self.fills_block(given, block, size).map(|()| given),
            None => Ok(given),
        };
        let agree_on = |builder: &mut Builder, block: Place, blocks: &[Place]| {
            let signature = &mut builder.schedule.signature;
            match self.kind {
                Gatherv | Scatterv | Alltoallv => {}
                Allgatherv | ReduceScatterv => {
                    signature.digest = digest(blocks.iter().map(|block| block.len));
                }
                _ => signature.bytes = Some(block.len as u64),
            }
        };
        match self.kind {
            Barrier => algorithms::barrier(builder, forced),
            Broadcast => {
                agree_on(builder, output, &[]);
                if rank == root {
                    self.as_long(input, output)?;
                    builder.copy(input, output);
                }
                algorithms::broadcast(builder, forced, root, output);
            }
            Reduce => {
                agree_on(builder, input, &[]);
                if rank == root {
                    self.as_long(input, output)?;
                }
                algorithms::reduce(builder, forced, root, input, output);
            }
            Allreduce | Duplicate | SplitByHost | Grid | SubGrid => {
                agree_on(builder, input, &[]);
                self.as_long(input, output)?;
                algorithms::allreduce(builder, forced, input, output);
            }
            Scan | ExclusiveScan => {
                agree_on(builder, input, &[]);
                self.as_long(input, output)?;
                algorithms::scan(builder, forced, input, output, self.kind == Scan);
            }
            ReduceScatter | ReduceScatterv => {
                let blocks = inputs()?;
                whole(&blocks, builder.unit)?;
                let own = own(&blocks, output)?;
                agree_on(builder, own, &blocks);
                if in_place {
                    self.disjoint(&blocks)?;
                }
                algorithms::reduce_scatter(builder, forced, &blocks, own);
            }
            Gather | Gatherv => {
                let blocks = outputs()?;
                let own = own(&blocks, input)?;
                agree_on(builder, own, &blocks);
                algorithms::gather(builder, forced, root, own, &blocks, self.kind == Gather);
            }
            Scatter | Scatterv => {
                let blocks = inputs()?;
                let own = own(&blocks, output)?;
                agree_on(builder, own, &blocks);
                algorithms::scatter(builder, forced, root, &blocks, own, self.kind == Scatter);
            }
            Allgather | Allgatherv | Split => {
                let blocks = outputs()?;
                let own = own(&blocks, input)?;
                agree_on(builder, own, &blocks);
                algorithms::allgather(builder, forced, own, &blocks);
            }
            Alltoall | Alltoallv => {
                let (sent, received) = (inputs()?, outputs()?);
                match self.kind {
                    Alltoall => self.as_long(input, output)?,
                    _ => self.check_own_blocks(&[sent[rank]], &[received[rank]])?,
                }
                agree_on(builder, sent[rank], &sent);
                let sent = if in_place { set_aside(builder, &sent) } else { sent };
                algorithms::alltoall(builder, forced, &sent, &received, self.kind == Alltoall);
            }
            Exchange => self.build_exchange(builder, input, output)?,
            _ => self.build_finding(builder, input)?,
        }
        Ok(())
    }

    fn build_exchange(
        &self,
        builder: &mut Builder,
        input: Place,
        output: Place,
    ) -> Result<(), Fault> {
        let neighbours = self.neighbours.as_ref().expect("an exchange has neighbours");
        let (sources, destinations) = (neighbours.sources(), neighbours.destinations());
        let mut sent = self.inputs(input, destinations.len())?;
        let received = self.outputs(output, sources.len())?;
        if input == output && self.disjoint(&[&sent[..], &received].concat()).is_err() {
            sent = set_aside(builder, &sent);
        }
        let (sent, received) = (paired(destinations, &sent), paired(sources, &received));
        let own = |blocks: &[(Rank, Place)]| -> Vec<_> {
            blocks.iter().filter(|block| block.0 == builder.rank()).map(|block| block.1).collect()
        };
        self.check_own_blocks(&own(&sent), &own(&received))?;
        algorithms::exchange(builder, &sent, &received);
        Ok(())
    }

    /// The collectives whose receivers find out how much comes.
    fn build_finding(&self, builder: &mut Builder, input: Place) -> Result<(), Fault> {
        use Kind::*;
        let (rank, size) = (builder.rank(), builder.size());
        let root = self.root.unwrap_or(rank);
        let all: Vec<_> = (0..size).map(Some).collect();
        let (sent, sources) = match (self.kind, &self.neighbours) {
            (BroadcastValue, _) => {
                algorithms::broadcast_finding(builder, root, input);
                return Ok(());
            }
            (_, Some(neighbours)) => {
                let blocks = self.inputs(input, neighbours.destinations().len())?;
                (paired(neighbours.destinations(), &blocks), neighbours.sources())
            }
            (GathervAlloc | GatherValue, _) => {
                (vec![(root, input)], if rank == root { &all[..] } else { &[] })
            }
            (ScattervAlloc, _) if rank != root => (Vec::new(), &all[root..=root]),
            (ScattervAlloc, _) => (paired(&all, &self.inputs(input, size)?), &all[root..=root]),
            (AlltoallvAlloc, _) => (paired(&all, &self.inputs(input, size)?), &all[..]),
            _ => (paired(&all, &vec![input; size]), &all[..]),
        };
        let sends = sent.iter().filter(|&&(to, _)| to == rank).count();
        let expects = sources.iter().filter(|&&from| from == Some(rank)).count();
        if sends != expects {
            return refuse(format_args!(
                "this rank sends itself {sends} blocks, but expects {expects}"
            ));
        }
        let found: Vec<_> = sources.iter().map(|_| builder.found()).collect();
        algorithms::exchange(builder, &sent, &paired(sources, &found));
        Ok(())
    }

    fn inputs(&self, input: Place, count: usize) -> Result<Vec<Place>, Fault> {
        self.cut("input", input, self.input.as_ref(), count)
    }

    fn outputs(&self, output: Place, count: usize) -> Result<Vec<Place>, Fault> {
        let blocks = self.cut("output", output, self.output.as_ref(), count)?;
        self.disjoint(&blocks).map(|()| blocks)
    }

    fn cut(
        &self,
        side: &str,
        buffer: Place,
        layout: Option<&Layout>,
        count: usize,
    ) -> Result<Vec<Place>, Fault> {
        let (size, len) = (self.element_size, buffer.len / self.element_size);
        match layout {
            None if len % count == 0 => Ok(buffer.shares(count, size)),
            None => {
                refuse(format_args!("the {side}'s {len} elements don't divide among {count} ranks"))
            }
            Some(layout) if layout.len() != count => refuse(format_args!(
                "the {side}'s layout has {} blocks where {count} are needed",
                layout.len()
            )),
            Some(layout) => (layout.iter().enumerate())
                .map(|(index, range)| match range {
                    _ if range.start == range.end => {
                        Ok(buffer.part(range.start.min(len) * size, 0))
                    }
                    _ if range.start < range.end && range.end <= len => {
                        Ok(buffer.part(range.start * size, range.len() * size))
                    }
                    _ => refuse(format_args!(
                        "block {index}, {range:?}, is not within the {side}'s {len} elements"
                    )),
                })
                .collect(),
        }
    }

    fn disjoint(&self, blocks: &[Place]) -> Result<(), Fault> {
        let mut sorted: Vec<_> =
            blocks.iter().zip(0..).filter(|(block, _)| block.len > 0).collect();
        sorted.sort_by_key(|(block, _)| block.offset);
        match sorted.windows(2).find(|pair| pair[0].0.overlaps(*pair[1].0)) {
            Some([(_, first), (block, second)]) => refuse(format_args!(
                "the output's blocks {first} and {second} overlap at element {}",
                block.offset / self.element_size
            )),
            _ => Ok(()),
        }
    }

    fn count(&self, place: Place) -> usize {
        place.len / self.element_size
    }

    /// An empty buffer is the likelier mistake, so it is named first.
    fn as_long(&self, input: Place, output: Place) -> Result<(), Fault> {
        match (self.count(input), self.count(output)) {
            (input, output) if input == output => Ok(()),
            (input, 0) => {
                refuse(format_args!("the output has 0 elements, but needs the input's {input}"))
            }
            (input, output) => {
                refuse(format_args!("the input has {input} elements where the output has {output}"))
            }
        }
    }

    /// Compares the buffer that is this rank's block alone with that block among those of all ranks.
    fn fills_block(&self, alone: Place, block: Place, ranks: usize) -> Result<(), Fault> {
        let (one, all) = (side(alone), side(block));
        let has_layout = self.input.is_some() || self.output.is_some();
        match (self.count(alone), self.count(block)) {
            (alone, block) if alone == block => Ok(()),
            (alone, block) if alone == 0 || has_layout => refuse(format_args!(
                "the {one} has {alone} elements where this rank's block of the {all} has {block}"
            )),
            (alone, block) => refuse(format_args!(
                "the {all} has {} elements, but needs {}: the {one}'s {alone} for each of {ranks} \
                 ranks",
                block * ranks,
                alone.saturating_mul(ranks)
            )),
        }
    }

    fn check_own_blocks(&self, sent: &[Place], received: &[Place]) -> Result<(), Fault> {
        let counts = |blocks: &[Place]| Vec::from_iter(blocks.iter().map(|&it| self.count(it)));
        match (counts(sent), counts(received)) {
            (sends, expects) if sends == expects => Ok(()),
            (sends, expects) => refuse(format_args!(
                "this rank sends itself blocks of {sends:?} elements, but expects {expects:?} in \
                 the output"
            )),
        }
    }
}

fn side(place: Place) -> &'static str {
    if place.area == Area::Input { "input" } else { "output" }
}

/// Operands that are given as bytes may end in the middle of an element.
fn whole(operands: &[Place], unit: usize) -> Result<(), Fault> {
    match operands.iter().find(|operand| operand.len % unit != 0) {
        Some(Place { len, .. }) => {
            refuse(format_args!("{len} bytes are not a whole number of {unit}-byte elements"))
        }
        None => Ok(()),
    }
}

/// Copies blocks that are still to be sent out of the way of those that arrive.
fn set_aside(builder: &mut Builder, blocks: &[Place]) -> Vec<Place> {
    let copies = builder.scratch_like(blocks);
    builder.copy_blocks(blocks, &copies);
    copies
}

fn paired(ranks: &[Option<Rank>], blocks: &[Place]) -> Vec<(Rank, Place)> {
    ranks.iter().zip(blocks).filter_map(|(&rank, &block)| Some((rank?, block))).collect()
}

fn refuse<T>(cause: std::fmt::Arguments<'_>) -> Result<T, Fault> {
    Err(Fault::invalid(cause))
}
