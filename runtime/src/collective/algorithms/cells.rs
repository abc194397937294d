//! Within a host, through cells on each rank's board. A block for many ranks is written once, and
//! each rank reduces its own slice. Long messages go round by round through a few cells, which stay
//! in the cache.
//!
//! Operands stay in rank order, and each slice is reduced on one rank, so all get the same bits.

use crate::base::Rank;
use crate::collective::{Builder, Place};
use crate::transport::BOARD_BYTES;

/// The rounds that may be under way at once.
const CELLS: usize = 4;
/// A little under a cell's share of the board, since rounds are cut between operands.
const ROUND: usize = BOARD_BYTES / CELLS / 64 * 63;

/// Cuts messages of up to `len` bytes into rounds. Returns how many.
fn rounds(len: usize) -> usize {
    len.div_ceil(ROUND).max(1)
}

/// The cells that the rounds of this message take in turn.
fn cells(builder: &mut Builder, message: Place, rounds: usize) -> Vec<Place> {
    let longest = message.share(0, rounds, builder.unit).len;
    (0..rounds.min(CELLS)).map(|_| builder.board(longest)).collect()
}

fn others(builder: &Builder) -> Vec<Rank> {
    (1..builder.size()).map(|distance| builder.ahead_and_behind(distance).0).collect()
}

pub(super) fn broadcast(builder: &mut Builder, root: Rank, data: Place) {
    let mut blocks = vec![Place::NOWHERE; builder.size()];
    blocks[root] = data;
    allgather(builder, blocks[builder.rank()], &blocks);
}

pub(super) fn allgather(builder: &mut Builder, own: Place, blocks: &[Place]) {
    let count = rounds(blocks.iter().map(|block| block.len).max().unwrap_or(0));
    let (unit, others, cells) = (builder.unit, others(builder), cells(builder, own, count));
    for round in 0..count {
        let ours = own.share(round, count, unit);
        let cell = cells[round % CELLS].part(0, ours.len);
        builder.copy(ours, cell);
        for &other in &others {
            let theirs = blocks[other].share(round, count, unit);
            (cell.len > 0).then(|| builder.send(other, cell));
            (theirs.len > 0).then(|| builder.receive(other, theirs));
        }
    }
    builder.copy(own, blocks[builder.rank()]);
}

/// The result goes to `root`, or else to all. Only those ranks have an `output`.
pub(super) fn reduce(
    builder: &mut Builder,
    root: Option<Rank>,
    input: Place,
    output: Option<Place>,
) {
    let (rank, size, unit, count) =
        (builder.rank(), builder.size(), builder.unit, rounds(input.len));
    let (others, cells) = (others(builder), cells(builder, input, count));
    let spare = builder.scratch(if size > 2 { cells[0].share(0, size, unit).len } else { 0 });
    for round in 0..count {
        let operand = input.share(round, count, unit);
        let ours = operand.shares(size, unit);
        let cell = cells[round % CELLS].part(0, operand.len).shares(size, unit);
        for &other in &others {
            builder.copy(ours[other], cell[other]);
            builder.send(other, cell[other]);
        }
        let (sum, mut sources) = (cell[rank], (0..rank).rev().chain(rank + 1..size));
        let first = sources.next().expect("there are two ranks");
        builder.receive_reduced(first, ours[rank], sum, first < rank);
        for source in sources {
            builder.receive(source, spare.part(0, sum.len));
            builder.reduce(spare.part(0, sum.len), sum, source < rank);
        }
        for &other in others.iter().filter(|&&other| root.is_none_or(|root| root == other)) {
            builder.send(other, sum);
        }
        if let Some(output) = output {
            let results = output.share(round, count, unit).shares(size, unit);
            builder.copy(sum, results[rank]);
            others.iter().for_each(|&other| _ = builder.receive(other, results[other]));
        }
    }
}
