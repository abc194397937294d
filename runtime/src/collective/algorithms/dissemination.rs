//! Barrier in `ceil(log2 p)` rounds, each signalling twice as far as the last.

use crate::collective::{Builder, Place};

pub(super) fn barrier(builder: &mut Builder<'_>) {
    let (rank, size) = (builder.rank(), builder.size());
    let mut heard = Vec::new();
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
        let signal = builder.send((rank + distance) % size, Place::NOWHERE);
        for &earlier in &heard {
            builder.order(earlier, signal);
        }
        heard.push(builder.receive((rank + size - distance) % size, Place::NOWHERE));
    }
}
