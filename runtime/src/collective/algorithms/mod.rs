//! The algorithms, one a file, and the choice among them.
//!
//! A choice uses only values that all ranks share, never a local measurement.

mod binomial;
mod chain;
mod direct;
mod dissemination;
mod doubling;
mod ring;

use super::{Builder, Place};
use crate::Rank;

/// From this size, the time on the wire outweighs the time of the extra rounds.
const LONG: usize = 64 << 10;

pub(crate) fn barrier(builder: &mut Builder<'_>) {
    dissemination::barrier(builder);
}

pub(crate) fn broadcast(builder: &mut Builder<'_>, root: Rank, data: Place) {
    if data.len >= LONG * builder.size() && builder.size() > 2 {
        chain::broadcast(builder, root, data);
    } else {
        binomial::broadcast(builder, root, data);
    }
}

/// `input` may be `output`.
pub(crate) fn allreduce(builder: &mut Builder<'_>, input: Place, output: Place, element: usize) {
    if output.len >= LONG && builder.size() > 1 {
        ring::allreduce(builder, input, output, element);
    } else {
        doubling::allreduce(builder, input, output);
    }
}

pub(crate) fn alltoall(builder: &mut Builder<'_>, input: Place, output: Place) {
    direct::alltoall(builder, input, output);
}
