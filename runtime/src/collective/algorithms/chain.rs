//! A pipelined chain: the message's own time, plus one segment's for each further rank.

use crate::base::Rank;
use crate::collective::{Builder, Place};

/// Filling the pipeline then adds at most a sixteenth to the time.
const SEGMENTS_PER_HOP: usize = 16;
/// 130 us of a gigabit link, against about 10 us that a segment costs the ranks.
const SHORTEST_SEGMENT: usize = 16 << 10;
/// Longer ones wait for grants, which queue behind what their receiver is passing on: 4 MiB through
/// four gigabit hosts take 39 ms in segments of 128 KiB, and 35.6 ms in these.
const LONGEST_SEGMENT: usize = 64 << 10;
/// Keeps the schedule of a huge message small.
const MAX_SEGMENTS: usize = 1024;

/// The lengths above are for a gigabit link, and grow by `scale`.
pub(super) fn segments(len: usize, ranks: usize, scale: usize) -> usize {
    if ranks <= 2 {
        return 1;
    }
    let wanted = (SEGMENTS_PER_HOP * (ranks - 2)).max(len.div_ceil(LONGEST_SEGMENT * scale));
    wanted.min(len / (SHORTEST_SEGMENT * scale)).clamp(1, MAX_SEGMENTS)
}

/// Cuts a place into segments. Reducing takes time too, so even two ranks gain from them there.
fn cut(builder: &Builder, place: Place, reducing: bool) -> Vec<Place> {
    let ranks = builder.size() + usize::from(reducing);
    place.shares(segments(place.len, ranks, builder.team.piece_scale()), builder.unit)
}

/// The ranks before and after this one, if any.
fn links(builder: &Builder) -> (Option<Rank>, Option<Rank>) {
    let rank = builder.rank();
    (rank.checked_sub(1), Some(rank + 1).filter(|&next| next < builder.size()))
}

/// Visits the hosts one after another, so that the message enters and leaves each once.
pub(super) fn broadcast(builder: &mut Builder, root: Rank, data: Place) {
    let ranks = builder.team.by_host_from(root);
    builder.within(&ranks, |builder| {
        let (previous, next) = links(builder);
        for segment in cut(builder, data, false) {
            previous.map(|previous| builder.receive(previous, segment));
            next.map(|next| builder.send(next, segment));
        }
    });
}

/// If operands must stay in order, one chain runs to the root from each end.
pub(super) fn reduce(builder: &mut Builder, root: Rank, input: Place, output: Option<Place>) {
    if builder.commutes() {
        let ranks = builder.team.by_host_from(root);
        builder.within(&ranks, |builder| reduce_in_order(builder, 0, input, output));
    } else {
        reduce_in_order(builder, root, input, output);
    }
}

fn reduce_in_order(builder: &mut Builder, root: Rank, input: Place, output: Option<Place>) {
    let (rank, (previous, next)) = (builder.rank(), links(builder));
    let sources = [previous.filter(|_| rank <= root), next.filter(|_| rank >= root)];
    let onward = if rank < root { next } else { previous.filter(|_| rank > root) };
    let sums = match (output, sources) {
        (Some(output), _) => output,
        (None, [None, None]) => input,
        (None, _) => builder.scratch(input.len),
    };
    for (mut ours, sum) in cut(builder, input, true).into_iter().zip(cut(builder, sums, true)) {
        for source in sources.into_iter().flatten() {
            builder.receive_reduced(source, ours, sum, source < rank);
            ours = sum;
        }
        builder.copy(ours, sum);
        onward.map(|onward| builder.send(onward, sum));
    }
}

pub(super) fn scan(builder: &mut Builder, input: Place, output: Place, inclusive: bool) {
    let (previous, next) = links(builder);
    for (ours, result) in cut(builder, input, true).into_iter().zip(cut(builder, output, true)) {
        let mut total = ours;
        match previous {
            None if inclusive => builder.copy(ours, result),
            None => {}
            Some(previous) if inclusive => {
                builder.receive_reduced(previous, ours, result, true);
                total = result;
            }
            Some(previous) if next.is_none() => _ = builder.receive(previous, result),
            Some(previous) => {
                total = builder.scratch(ours.len);
                builder.copy(ours, total);
                builder.receive(previous, result);
                builder.reduce(result, total, true);
            }
        }
        next.map(|next| builder.send(next, total));
    }
}
