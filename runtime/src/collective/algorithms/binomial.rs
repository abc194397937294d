//! Broadcast down a binomial tree: `ceil(log2 p)` rounds of the whole message.

use crate::Rank;
use crate::collective::{Builder, Place};

pub(super) fn broadcast(builder: &mut Builder<'_>, root: Rank, data: Place) {
    let size = builder.size();
    let position = (builder.rank() + size - root) % size;
    let mut reach = size.next_power_of_two();
    if position > 0 {
        reach = 1 << position.trailing_zeros();
        builder.receive((position - reach + root) % size, data);
    }
    for round in (0..reach.ilog2()).rev() {
        let child = position + (1 << round);
        if child < size {
            builder.send((child + root) % size, data);
        }
    }
}
