//! Exchange in up to `p - 1` phases, each with one rank to send to and one to receive from. If all
//! sent to all at once, grants would pile up at some senders while other links stood idle.
//!
//! The ranks go host by host, so in one phase a host sends to at most two others where hosts are
//! alike. Short phases overlap, and blocks that stay within a host wait for none. A step waits only
//! for earlier phases, so ranks need not agree on what waits.

use crate::base::Rank;
use crate::collective::place::Area;
use crate::collective::schedule::StepId;
use crate::collective::{Builder, Place};

/// A phase starts once those still under way hold fewer bytes than this, at a gigabit. An
/// alltoall of 4 MiB a pair on 8 such hosts takes 258 ms one phase at a time, and 291 ms with two.
pub(super) const OVERLAP: usize = 64 << 10;

struct Phase {
    number: usize,
    last: StepId,
    bytes_before: usize,
}

/// What has crossed the network in one direction so far.
#[derive(Default)]
struct Phases {
    phases: Vec<Phase>,
    bytes: usize,
}

impl Phases {
    fn add(&mut self, number: usize, last: StepId, len: usize) {
        match self.phases.last_mut() {
            Some(phase) if phase.number == number => phase.last = last,
            _ => self.phases.push(Phase { number, last, bytes_before: self.bytes }),
        }
        self.bytes += len;
    }

    /// The step that the next phase waits for.
    fn gate(&self, overlap: usize) -> Option<StepId> {
        let far = self.phases.partition_point(|phase| self.bytes - phase.bytes_before >= overlap);
        Some(self.phases[far.checked_sub(1)?].last)
    }
}

/// Sends and receives the listed blocks. Those that this rank sends itself are as many as it
/// expects, and fit their places.
pub(in crate::collective) fn exchange(
    builder: &mut Builder,
    sent: &[(Rank, Place)],
    received: &[(Rank, Place)],
) {
    let (rank, size) = (builder.rank(), builder.size());
    let mut positions = vec![0; size];
    builder.team.by_host().into_iter().zip(0..).for_each(|(rank, at)| positions[rank] = at);
    let phase = |from: Rank, to: Rank| (positions[to] + size - positions[from]) % size;
    let sends = sent.iter().map(|&(to, block)| (phase(rank, to), true, to, block));
    let receives = received.iter().map(|&(from, block)| (phase(from, rank), false, from, block));
    let mut steps: Vec<_> = sends.chain(receives).filter(|step| step.0 > 0).collect();
    steps.sort_by_key(|step| step.0);

    let overlap = OVERLAP * builder.team.piece_scale();
    let (mut outgoing, mut incoming) = (Phases::default(), Phases::default());
    for phase in steps.chunk_by(|a, b| a.0 == b.0) {
        let (sent_gate, received_gate) = (outgoing.gate(overlap), incoming.gate(overlap));
        for &(number, is_send, partner, block) in phase {
            // A shorter block may come with its envelope, and would be copied if nothing awaited it.
            let (step, phases, gates) = match is_send {
                true => (builder.send(partner, block), &mut outgoing, [sent_gate, received_gate]),
                false => {
                    let gate = received_gate.filter(|_| block.len > overlap);
                    (builder.receive(partner, block), &mut incoming, [gate, None])
                }
            };
            if builder.team.host(partner) != builder.team.host(rank) {
                gates.into_iter().flatten().for_each(|gate| builder.order(gate, step));
                phases.add(number, step, block.len);
            }
        }
    }

    let is_own = |&&(partner, _): &&(Rank, Place)| partner == rank;
    for (&(_, from), &(_, into)) in sent.iter().filter(is_own).zip(received.iter().filter(is_own)) {
        if let Area::Found(_) = into.area {
            builder.send(rank, from);
            builder.receive(rank, into);
        } else {
            builder.copy(from, into);
        }
    }
}

pub(super) fn alltoall(builder: &mut Builder, sent: &[Place], received: &[Place]) {
    let listed = |blocks: &[Place]| blocks.iter().copied().enumerate().collect::<Vec<_>>();
    exchange(builder, &listed(sent), &listed(received));
}
