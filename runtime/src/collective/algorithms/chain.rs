//! Broadcast along a pipelined chain: the message's own time, plus one segment's for each rank.

use crate::Rank;
use crate::collective::{Builder, Place};

const SEGMENT: usize = 64 << 10;
/// Keeps the schedule of a huge message small.
const MAX_SEGMENTS: usize = 256;

pub(super) fn broadcast(builder: &mut Builder<'_>, root: Rank, data: Place) {
    let (rank, size) = (builder.rank(), builder.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    let segment = SEGMENT.max(data.len.div_ceil(MAX_SEGMENTS));
    for offset in (0..data.len).step_by(segment) {
        let part = data.part(offset, segment.min(data.len - offset));
        if rank != root {
            builder.receive(previous, part);
        }
        if next != root {
            builder.send(next, part);
        }
    }
}
