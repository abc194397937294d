//! Alltoall with every message posted at once: `p - 1` each way, paced by the receivers' grants.

use crate::collective::{Builder, Place};

pub(super) fn alltoall(builder: &mut Builder<'_>, input: Place, output: Place) {
    let (rank, size) = (builder.rank(), builder.size());
    let len = input.len / size;
    let block = |place: Place, rank: usize| place.part(rank * len, len);
    for distance in 1..size {
        let (from, to) = ((rank + size - distance) % size, (rank + distance) % size);
        builder.receive(from, block(output, from));
        builder.send(to, block(input, to));
    }
    builder.copy(block(input, rank), block(output, rank));
}
