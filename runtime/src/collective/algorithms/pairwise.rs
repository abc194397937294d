//! Alltoall in `p - 1` phases of one block each way, so that few messages are under way at once.
//!
//! The ranks go host by host, so in one phase a host sends to at most two others where hosts are
//! alike. Blocks that stay within a host wait for no phase.

use crate::collective::{Builder, Place};

/// One phase's bytes fill the link while the next is announced and granted.
const PHASES_AT_ONCE: usize = 2;

pub(super) fn alltoall(builder: &mut Builder, sent: &[Place], received: &[Place]) {
    let (rank, size, ranks) = (builder.rank(), builder.size(), builder.team.by_host());
    let position = ranks.iter().position(|&other| other == rank).expect("a rank is in its team");
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for phase in 1..size {
        let (to, from) =
            (ranks[(position + phase) % size], ranks[(position + size - phase) % size]);
        let mut pace = |builder: &mut Builder, other, step, is_send| {
            let steps: &mut Vec<_> = if is_send { &mut sends } else { &mut receives };
            if builder.team.host(other) != builder.team.host(rank) {
                if let Some(earlier) = steps.len().checked_sub(PHASES_AT_ONCE) {
                    builder.order(steps[earlier], step);
                }
                steps.push(step);
            }
        };
        let receive = builder.receive(from, received[from]);
        pace(builder, from, receive, false);
        let send = builder.send(to, sent[to]);
        pace(builder, to, send, true);
    }
    builder.copy(sent[rank], received[rank]);
}
