//! What surrounds a reduction: half floats are widened and rounded once, and a mean is divided.

use crate::collective::{Builder, Place};

/// Of each rank's share, in bytes. It is summed while the next arrives. Eager ones fill a link less well.
const PIECE: usize = 1 << 20;
/// Shorter shares cost less as `f32`s in fewer messages.
const SHORTEST_SHARE: usize = 8 << 10;

/// Runs any algorithm. `terms` counts the operands in this rank's result, if it has one.
pub(super) fn around(
    builder: &mut Builder,
    (inputs, output): (&[Place], Place),
    terms: Option<usize>,
    algorithm: impl FnOnce(&mut Builder, &[Place], Place),
) {
    if !builder.is_narrow {
        algorithm(builder, inputs, output);
        return terms.into_iter().for_each(|terms| builder.divide(output, terms));
    }
    let wide = Vec::from_iter(inputs.iter().map(|input| builder.scratch(2 * input.len)));
    inputs.iter().zip(&wide).for_each(|(&from, &into)| builder.widen(from, into));
    let result = wide[if wide.len() == 1 { 0 } else { builder.rank() }];
    builder.unit *= 2;
    algorithm(builder, &wide, result);
    if let Some(terms) = terms {
        builder.divide(result, terms);
        builder.narrow(result, output);
    }
}

/// With more than two ranks on a host, it would load the link more than `f32`s in a ring do.
pub(super) fn suits_direct(builder: &Builder, len: usize) -> bool {
    let team = &builder.team;
    builder.is_narrow
        && len >= SHORTEST_SHARE * team.size()
        && (team.crowd <= 2 || team.host_count == 1)
}

/// Each rank combines its share of all operands, so only narrow ones travel. An allgather of the shares
/// makes it an allreduce, for `2n` bytes from each rank.
pub(super) fn direct_reduce_scatter(builder: &mut Builder, shares: &[Place], own: Place) {
    let (rank, size, unit) = (builder.rank(), builder.size(), builder.unit);
    let rounds = shares[0].len.div_ceil(PIECE);
    let [sum, term] = [(); 2].map(|()| builder.scratch(2 * own.share(0, rounds, unit).len));
    for round in 0..rounds {
        let piece = |share: Place| share.share(round, rounds, unit);
        let [sum, term] = [sum, term].map(|place| place.part(0, 2 * piece(own).len));
        builder.widen(piece(shares[rank]), sum);
        for distance in 1..size {
            let ((to, from), theirs) =
                (builder.ahead_and_behind(distance), builder.scratch(piece(own).len));
            builder.send(to, piece(shares[to]));
            builder.receive(from, theirs);
            builder.widen(theirs, term);
            builder.reduce(term, sum, false);
        }
        builder.divide(sum, size);
        builder.narrow(sum, piece(own));
    }
}
