//! Allreduce by recursive halving and then doubling: `2 log2 p` exchanges that move `2 n` in all,
//! and two more hops of `n` where `p` is not a power of two.
//!
//! The nearest ranks exchange first. That keeps operands in rank order, and the largest messages
//! within a host.

use super::doubling::{distances, folded};
use crate::collective::{Builder, Place};

pub(super) fn allreduce(builder: &mut Builder, input: Place, output: Place) {
    folded(builder, input, output, |builder, mut ours| {
        let (rank, unit) = (builder.rank(), builder.unit);
        let (mut sum, mut rounds) = (output, Vec::new());
        for partner in distances(builder.size()).map(|distance| rank ^ distance) {
            let kept = usize::from(partner < rank);
            let half = |place: Place, index| place.share(index, 2, unit);
            builder.send(partner, half(ours, 1 - kept));
            builder.receive_reduced(partner, half(ours, kept), half(sum, kept), partner < rank);
            rounds.push((partner, half(sum, kept), half(sum, 1 - kept)));
            sum = half(sum, kept);
            ours = sum;
        }
        for (partner, kept, given) in rounds.into_iter().rev() {
            builder.send(partner, kept);
            builder.receive(partner, given);
        }
    });
}
