//! Barrier in `ceil(log2 p)` rounds, each signalling twice as far as the last.

use super::doubling::distances;
use crate::collective::Builder;

pub(super) fn barrier(builder: &mut Builder) {
    for distance in distances(builder.size()) {
        let (to, from) = builder.ahead_and_behind(distance);
        builder.signal(to);
        builder.expect_signal(from);
    }
}
