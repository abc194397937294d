//! Recursive doubling: `log2 p` exchanges of the whole message. An allreduce takes two more hops
//! where `p` is not a power of two. Operands stay in rank order.

use crate::collective::{Builder, Place};

/// The powers of two below `size`.
pub(super) fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..).map(|round| 1 << round).take_while(move |&distance| distance < size)
}

/// Runs an allreduce that needs a power of two of ranks. The first ranks pair up, and the odd one
/// of each pair acts for both. `allreduce` is told where its operand is.
pub(super) fn folded(
    builder: &mut Builder,
    input: Place,
    output: Place,
    allreduce: impl FnOnce(&mut Builder, Place),
) {
    let (rank, size) = (builder.rank(), builder.size());
    let paired = 2 * (size - (1 << size.ilog2()));
    let acting: Vec<_> = (0..size).filter(|&rank| rank >= paired || rank % 2 == 1).collect();
    if size == 1 {
        builder.copy(input, output);
    } else if rank >= paired {
        builder.within(&acting, |builder| allreduce(builder, input));
    } else if rank % 2 == 0 {
        builder.send(rank + 1, input);
        builder.receive(rank + 1, output);
    } else {
        builder.receive_reduced(rank - 1, input, output, true);
        builder.within(&acting, |builder| allreduce(builder, output));
        builder.send(rank - 1, output);
    }
}

pub(super) fn allreduce(builder: &mut Builder, input: Place, output: Place) {
    folded(builder, input, output, |builder, mut ours| {
        let rank = builder.rank();
        for partner in distances(builder.size()).map(|distance| rank ^ distance) {
            builder.send(partner, ours);
            builder.receive_reduced(partner, ours, output, partner < rank);
            ours = output;
        }
    });
}

pub(super) fn scan(builder: &mut Builder, input: Place, output: Place, inclusive: bool) {
    let (rank, size) = (builder.rank(), builder.size());
    // Of this rank and those before it that it has heard of.
    let total = if inclusive { output } else { builder.scratch(input.len) };
    let theirs = builder.scratch(input.len);
    builder.copy(input, total);
    for distance in distances(size) {
        if rank + distance < size {
            builder.send(rank + distance, total);
        }
        let Some(source) = rank.checked_sub(distance) else { continue };
        builder.receive(source, theirs);
        builder.reduce(theirs, total, true);
        match (inclusive, distance) {
            (true, _) => {}
            (false, 1) => builder.copy(theirs, output),
            (false, _) => builder.reduce(theirs, output, true),
        }
    }
}
