//! Each collective beside the result that one process would compute for it.

use rankwire::op::{Custom, Reduce, Sum};
use rankwire::{Communicator, Layout, Plan, Rank};

/// What an output holds where nothing must be written.
const UNTOUCHED: u64 = 0xdead;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Add,
    /// Doesn't commute.
    Compose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blocks {
    Equal,
    /// Some are empty, and they lie in reverse with gaps between them.
    Varied,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Broadcast,
    Reduce(Op),
    Allreduce(Op),
    Scan(Op),
    ExclusiveScan(Op),
    ReduceScatter(Op, Blocks),
    Gather(Blocks),
    Scatter(Blocks),
    Allgather(Blocks),
    Alltoall(Blocks),
}

pub fn all_cases() -> Vec<Case> {
    use Case::*;
    let mut cases = vec![Broadcast];
    for op in [Op::Add, Op::Compose] {
        cases.extend([Reduce(op), Allreduce(op), Scan(op), ExclusiveScan(op)]);
        cases.extend([ReduceScatter(op, Blocks::Equal), ReduceScatter(op, Blocks::Varied)]);
    }
    for blocks in [Blocks::Equal, Blocks::Varied] {
        cases.extend([Gather(blocks), Scatter(blocks), Allgather(blocks), Alltoall(blocks)]);
    }
    cases
}

/// Composes `x -> a x + b` modulo 2^32, with `a` in the low half.
pub fn compose(first: u64, then: u64) -> u64 {
    let [a, b, c, d] = [first, first >> 32, then, then >> 32].map(|half| half as u32);
    u64::from(c.wrapping_mul(a)) | u64::from(c.wrapping_mul(b).wrapping_add(d)) << 32
}

/// What one rank has for another. It is odd, so that composing loses nothing.
pub fn block(from: Rank, to: Rank, len: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed((from << 20 | to) as u64);
    (0..len).map(|_| random.u64(..) | 1).collect()
}

fn fold(op: Op, ranks: usize, to: Rank, len: usize) -> Option<Vec<u64>> {
    let op = if op == Op::Add { u64::wrapping_add } else { compose };
    (0..ranks).map(|from| block(from, to, len)).reduce(|mut sum, next| {
        sum.iter_mut().zip(next).for_each(|(sum, next)| *sum = op(*sum, next));
        sum
    })
}

/// One rank's side of one collective.
pub struct Trial {
    pub plan: Plan<u64>,
    pub input: Vec<u64>,
    pub expected: Vec<u64>,
    /// The buffer before and after.
    pub in_place: (Vec<u64>, Vec<u64>),
}

impl Trial {
    pub fn new(world: &Communicator, case: Case, root: Rank, len: usize) -> Self {
        match case {
            Case::Reduce(Op::Compose)
            | Case::Allreduce(Op::Compose)
            | Case::Scan(Op::Compose)
            | Case::ExclusiveScan(Op::Compose)
            | Case::ReduceScatter(Op::Compose, _) => {
                Self::with(world, case, root, len, Custom::new(compose))
            }
            _ => Self::with(world, case, root, len, Sum),
        }
    }

    pub fn blank_output(&self) -> Vec<u64> {
        vec![UNTOUCHED; self.expected.len()]
    }

    fn with(
        world: &Communicator,
        case: Case,
        root: Rank,
        len: usize,
        op: impl Reduce<u64>,
    ) -> Self {
        let (rank, size) = (world.rank(), world.size());
        // `None` where this rank gets no result.
        let whole = |plan, expected: Option<Vec<u64>>| {
            let input = block(rank, 0, len);
            let in_place = (input.clone(), expected.clone().unwrap_or(input.clone()));
            Self { plan, input, expected: expected.unwrap_or(vec![UNTOUCHED; len]), in_place }
        };
        let blocks = match case {
            Case::Broadcast => {
                return whole(Plan::broadcast(world, root), Some(block(root, 0, len)));
            }
            Case::Reduce(it) => {
                let expected = (rank == root).then(|| fold(it, size, 0, len)).flatten();
                return whole(Plan::reduce(world, root, op), expected);
            }
            Case::Allreduce(it) => {
                return whole(Plan::allreduce(world, op), fold(it, size, 0, len));
            }
            Case::Scan(it) => return whole(Plan::scan(world, op), fold(it, rank + 1, 0, len)),
            Case::ExclusiveScan(it) => {
                let identity = (it == Op::Add).then(|| vec![0; len]);
                return whole(Plan::exclusive_scan(world, op), fold(it, rank, 0, len).or(identity));
            }
            Case::ReduceScatter(_, blocks)
            | Case::Gather(blocks)
            | Case::Scatter(blocks)
            | Case::Allgather(blocks)
            | Case::Alltoall(blocks) => blocks,
        };
        let shift = if let Case::Alltoall(_) = case { rank } else { 0 };
        let (layout, total) = lay_out(blocks, size, len, shift);
        let spread = |block: &dyn Fn(Rank, usize) -> Vec<u64>| {
            let mut all = vec![UNTOUCHED; total];
            for (other, range) in layout.iter().enumerate() {
                all[range.clone()].copy_from_slice(&block(other, range.len()));
            }
            all
        };
        let with_own = |mut all: Vec<u64>, own: &[u64]| {
            all[layout[rank].clone()].copy_from_slice(own);
            all
        };
        let own_len = layout[rank].len();
        let plan = match (case, blocks) {
            (Case::ReduceScatter(..), Blocks::Equal) => Plan::reduce_scatter(world, op),
            (Case::ReduceScatter(..), _) => Plan::reduce_scatterv(world, &layout, op),
            (Case::Gather(_), Blocks::Equal) => Plan::gather(world, root),
            (Case::Gather(_), _) => Plan::gatherv(world, root, &layout),
            (Case::Scatter(_), Blocks::Equal) => Plan::scatter(world, root),
            (Case::Scatter(_), _) => Plan::scatterv(world, root, &layout),
            (Case::Allgather(_), Blocks::Equal) => Plan::allgather(world),
            (Case::Allgather(_), _) => Plan::allgatherv(world, &layout),
            (_, Blocks::Equal) => Plan::alltoall(world),
            (_, _) => Plan::alltoallv(world, &layout, &layout),
        };
        let outgoing = || spread(&|to, len| block(rank, to, len));
        let (input, expected, in_place) = match case {
            Case::Gather(_) if rank != root => {
                let own = block(rank, 0, own_len);
                (own.clone(), Vec::new(), (own.clone(), own))
            }
            Case::Gather(_) | Case::Allgather(_) => {
                let (own, all) =
                    (block(rank, 0, own_len), spread(&|from, len| block(from, 0, len)));
                (own.clone(), all.clone(), (with_own(vec![UNTOUCHED; total], &own), all))
            }
            Case::Scatter(_) if rank != root => {
                let own = block(root, rank, own_len);
                (Vec::new(), own.clone(), (vec![UNTOUCHED; own_len], own))
            }
            Case::Scatter(_) => (outgoing(), block(root, rank, own_len), (outgoing(), outgoing())),
            Case::ReduceScatter(it, _) => {
                let (all, own) = (outgoing(), fold(it, size, rank, own_len).unwrap());
                (all.clone(), own.clone(), (all.clone(), with_own(all, &own)))
            }
            _ => {
                let (sent, received) = (outgoing(), spread(&|from, len| block(from, rank, len)));
                (sent.clone(), received.clone(), (sent, received))
            }
        };
        Self { plan, input, expected, in_place }
    }
}

/// The layout, and the length of its buffer. Ranks `i` and `j` that shift by their own numbers
/// have equally long blocks for each other.
fn lay_out(blocks: Blocks, ranks: usize, len: usize, shift: usize) -> (Layout, usize) {
    let stride = len + 1;
    match blocks {
        Blocks::Equal => (Layout::from_counts(vec![len; ranks]), len * ranks),
        Blocks::Varied => {
            let ranges = (0..ranks).map(|rank| {
                let start = (ranks - 1 - rank) * stride;
                start..start + [len, 0, len / 2][(rank + shift) % 3]
            });
            (Layout::from_ranges(ranges), stride * ranks)
        }
    }
}
