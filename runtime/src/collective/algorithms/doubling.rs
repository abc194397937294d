//! Allreduce by recursive doubling: `log2 p` exchanges of the whole message, and two more steps
//! where `p` is not a power of two. Operands stay in rank order.

use crate::collective::{Builder, Place};

pub(super) fn allreduce(builder: &mut Builder<'_>, input: Place, output: Place) {
    let (rank, size) = (builder.rank(), builder.size());
    // The first ranks pair up, and the odd one of each pair acts for both.
    let pairs = size - (1 << size.ilog2());
    let paired = rank < 2 * pairs;
    if paired && rank % 2 == 0 {
        builder.send(rank + 1, input);
        builder.receive(rank + 1, output);
        return;
    }
    builder.copy(input, output);
    let theirs = builder.scratch(output.len);
    if paired {
        builder.receive(rank - 1, theirs);
        builder.reduce(theirs, output, true);
    }
    let position = if paired { rank / 2 } else { rank - pairs };
    for round in 0..size.ilog2() {
        let other = position ^ (1 << round);
        let partner = if other < pairs { 2 * other + 1 } else { other + pairs };
        builder.send(partner, output);
        builder.receive(partner, theirs);
        builder.reduce(theirs, output, partner < rank);
    }
    if paired {
        builder.send(rank - 1, output);
    }
}
