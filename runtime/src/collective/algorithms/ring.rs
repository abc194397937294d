//! Allreduce around a pipelined ring: each rank sends `2 (p - 1) / p` of the message.
//!
//! Each block is reduced on one trip round and handed out on a second, so all get the same bits.

use crate::collective::{Builder, Place};

/// Large, since each segment costs an announcement and so a wake-up.
const SEGMENT: usize = 512 << 10;
const MAX_SEGMENTS: usize = 16;

pub(super) fn allreduce(builder: &mut Builder<'_>, input: Place, output: Place, element: usize) {
    let (rank, size) = (builder.rank(), builder.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    let segments = (output.len / size / SEGMENT).clamp(2, MAX_SEGMENTS);
    let edge = |index: usize| {
        let elements = (output.len / element) as u128 * index as u128 / (size * segments) as u128;
        elements as usize * element
    };
    let part = |place: Place, blocks_back: usize, segment: usize| {
        let index = (rank + 2 * size - blocks_back) % size * segments + segment;
        place.part(edge(index), edge(index + 1) - edge(index))
    };
    let longest = (output.len / element).div_ceil(size * segments) * element;
    let in_place = input == output;
    let spare: Vec<_> =
        (0..segments).map(|_| builder.scratch(usize::from(in_place) * longest)).collect();

    for round in 0..2 * (size - 1) {
        for (segment, spare) in spare.iter().enumerate() {
            builder.send(next, part(if round == 0 { input } else { output }, round, segment));
            let into = part(output, round + 1, segment);
            if round >= size - 1 {
                builder.receive(previous, into);
            } else if in_place {
                builder.receive(previous, spare.part(0, into.len));
                builder.reduce(spare.part(0, into.len), into, true);
            } else {
                builder.receive(previous, into);
                builder.reduce(part(input, round + 1, segment), into, false);
            }
        }
    }
}
